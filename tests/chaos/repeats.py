"""The table under "Repeats" in docs/reference/guarantees.md, worked out again from outside.

Who asked, in which conversation and after which message, comes from the callers. What took effect
comes from the tools. From the API comes only how and when each call ended: never what the ledger
took it to be a repeat of, nor the conversation that it found for a request.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum

from toolrelay.records import Call, ToolSpec

from .evidence import Effect
from .plots import WAYS_WITH_USER

_PAUSE_WITHOUT_USER = 5 * 60
_DOUBT_ELSEWHERE = 10 * 60
_CUT_OFF = ("lost", "timed_out", "cancelled")
# How long an orchestrator may take to find that the database or the store is back.
_RECONNECT_SECONDS = 15


class Due(StrEnum):
    """What the table says of a call."""

    NEW = "new"
    AFTER_SUCCESS = "asked again after a success"
    FOR_OTHERS = "the same as another conversation's or customer's"
    AFTER_USER = "asked again after a failure and the user's next message"
    RETRY = "asked again after an idempotent tool failed"
    FAILED = "repeats of a failure after the effect"
    DOUBT = "repeats of a call in doubt"
    DOUBT_ELSEWHERE = "repeats of a doubt in another conversation"
    DONE = "repeats of a success with dedupe"
    EITHER = "too close to an equal call, or to a time limit, to say"


MUST_RUN = (Due.NEW, Due.AFTER_SUCCESS, Due.FOR_OTHERS, Due.AFTER_USER, Due.RETRY)
MUST_NOT_RUN = (Due.FAILED, Due.DOUBT, Due.DOUBT_ELSEWHERE, Due.DONE)


@dataclass(eq=False)
class Case:
    call: Call
    tool: ToolSpec
    effects: list[Effect]
    way: str | None
    """None outside an errand."""
    person: tuple
    """A customer and a context."""
    talk: object
    message: object = None
    """Changes when the user writes again. None where there is no user."""
    unplaced: bool = False
    """The archive was away, so its history could not be looked up. Only `dedupe` then holds."""
    due: Due = Due.NEW
    because: "Case | None" = None
    key_of: "Case | None" = None
    """The call whose idempotency key it must have: itself, if a new one. None if any will do."""

    @property
    def began(self):
        return self.call.created_at.timestamp()

    @property
    def ended(self):
        return self.call.ended_at.timestamp() if self.call.ended else math.inf

    @property
    def ran(self):
        """A worker may die before the tool has written its line."""
        return bool(self.effects or self.call.attempts)

    @property
    def succeeded(self):
        return bool(self.effects) and self.call.status == "succeeded"

    @property
    def is_doubt(self):
        may_have_happened = self.effects or (self.ran and self.call.in_doubt)
        return not self.tool.idempotent and self.call.status in _CUT_OFF and may_have_happened

    @property
    def is_failure(self):
        return bool(self.effects) and not (self.succeeded or self.is_doubt)


def cases_in(evidence):
    """Every call but those to sub-agents and cached tools, with what is due to it."""
    alike = defaultdict(list)
    for case in sorted(_unjudged(evidence), key=lambda case: case.began):
        alike[case.call.tool, case.call.arguments["label"]].append(case)
    for cases in alike.values():
        persons = defaultdict(list)
        for case in cases:
            persons[case.person].append(case)
        first = next((case for case in cases if case.effects), None)
        for own in persons.values():
            for case in own:
                _judge(case, [other for other in own if other is not case])
                if case.due == Due.NEW and first and first.began < case.began:
                    case.due = Due.FOR_OTHERS if first.talk != case.talk else case.due
        yield from cases


def _judge(case, others):
    """`others` are the equal calls of the same person, oldest first."""
    earlier = [other for other in others if other.ended <= case.began]
    here = [other for other in earlier if other.talk == case.talk]
    case.due, case.because = _due(case, earlier, here)
    last = next((other for other in reversed(here) if other.effects), None)
    case.key_of = last.key_of if last and not last.succeeded else case

    # Runs of one conversation may race, and so may an MCP caller's tries. Either could be first.
    rivals = [o for o in others if o.talk == case.talk and o.ran and o.began <= case.ended]
    if case.tool.dedupe:
        racing = [o for o in rivals if o not in here and (o.effects or o.is_doubt)]
        if racing and case.due in MUST_RUN:
            first = next((o for o in racing if _first_effect(o) < _first_effect(case)), None)
            case.due, case.because = Due.DONE if case.effects and first else Due.EITHER, first
    elif any(_overlap(a, b) for a in rivals for b in [case, *rivals] if a is not b):
        case.key_of = None
        if case.due != Due.DOUBT:
            case.due = Due.EITHER


def _first_effect(case):
    return min((effect.at for effect in case.effects), default=math.inf)


def _overlap(a, b):
    return a.began < b.ended and b.began < a.ended


def _due(case, earlier, here):
    dedupe = case.tool.dedupe
    for other in here:
        if other.is_doubt:
            return Due.DOUBT, other
        if dedupe and other.effects:
            return Due.DONE if other.succeeded else Due.FAILED, other
    for other in earlier:
        if other.is_doubt:
            holds = dedupe or case.tool.approval or case.ended < other.ended + _DOUBT_ELSEWHERE
            return Due.DOUBT_ELSEWHERE if holds else Due.EITHER, other
    last = next((other for other in reversed(here) if other.effects), None)
    if last is None:
        return Due.NEW, None
    if last.succeeded:
        return Due.AFTER_SUCCESS, last
    if case.tool.idempotent:
        return Due.RETRY, last
    if case.message is None:
        return Due.FAILED if case.ended < last.ended + _PAUSE_WITHOUT_USER else Due.EITHER, last
    return Due.FAILED if case.message == last.message else Due.AFTER_USER, last


def _unjudged(evidence):
    effects = defaultdict(list)
    for effect in evidence.effects:
        effects[effect.call_id].append(effect)
    requests = evidence.requests_by_run()
    for run in evidence.runs:
        if request := requests.get(run.id):
            asker = {"way": request.way, "person": (request.customer, None), "talk": request.talk}
            if request.way in WAYS_WITH_USER:
                asker["message"] = request.step
                # The one use of the ledger's choice: in an outage, either choice is right.
                if request.step and run.conversation_id == run.id and _in_outage(run, evidence):
                    asker["unplaced"] = True
                    if not any(evidence.tools[call.tool].dedupe for call in run.calls):
                        asker["talk"] = run.id
        else:
            talk = run.conversation_id  # Its caller named it, and made it the context too.
            asker = {"way": None, "person": (run.customer, talk), "talk": talk, "message": run.id}
        for call in run.calls:
            if not (evidence.tools[call.tool].agent or evidence.tools[call.tool].cache):
                yield Case(call, evidence.tools[call.tool], effects[call.id], **asker)


def _in_outage(run, evidence):
    at = run.created_at.timestamp()
    return any(s.start < at < s.end + _RECONNECT_SECONDS for s in evidence.storage_outages)

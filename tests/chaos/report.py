"""What happened in a chaos run, in figures."""

import sys
import textwrap
from collections import Counter, defaultdict

from . import chats
from .checker import late_asks
from .plots import WAYS, WAYS_WITH_USER
from .repeats import Due, cases_in
from .sessions import is_loss

_EXAMPLES = 3


def bites(evidence):
    """The marks that the faults and the mix of tools must leave, or the checks prove nothing."""
    calls = evidence.calls
    events = [(run_id, event) for run_id, trace in evidence.traces.items() for event in trace]
    requests = Counter((id, e.iteration) for id, e in events if e.type == "model.requested")
    retried = Counter(e.error_type for _, e in events if e.type == "model.retrying")
    doubted = {call.id for call in calls if call.in_doubt and not call.duplicate_of}
    made = Counter(effect.call_id for effect in evidence.effects)
    outlived = [
        attempt
        for call in calls
        for attempt in call.attempts
        for outage in evidence.outages
        if attempt.outcome == "succeeded"
        and attempt.started_at.timestamp() < outage.start < attempt.ended_at.timestamp()
    ]
    large = [effect for effect in evidence.effects if effect.size > 500_000]
    succeeded = {call.id: call.attempts[-1] for call in calls if call.result and call.attempts}
    throttled = [
        attempt
        for attempt in filter(None, (succeeded.get(effect.call_id) for effect in large))
        for span in evidence.throttles.get(attempt.worker, ())
        if span.overlap(attempt.started_at.timestamp(), attempt.ended_at.timestamp()) > 0
    ]
    computed = [
        effect
        for effect in evidence.effects
        if effect.tool == "crunch"
        and effect.call_id in succeeded
        and (effect.until or 0) - effect.at > evidence.lease
    ]
    archived = {}
    if evidence.in_redis is not None:
        moved = [run for run in evidence.told if run.id not in evidence.in_redis]
        archived["runs read by a caller, and later from the archive"] = len(moved)
    jobs = [call for call in calls if call.tool == "job"]
    waited = {e.call_id for _, e in events if e.type == "call.deferred"}
    late = {e.call_id for _, e in events if e.type == "call.late_result"}
    children = Counter(run.status for run in evidence.runs if run.parent_run_id)
    in_session = Counter(effect.session for effect in evidence.effects if effect.session)
    return archived | {
        "sessions that served several calls": sum(count > 1 for count in in_session.values()),
        "calls told that their session had gone": sum(map(is_loss, calls)),
        "calls that ran in a batch with others": sum(
            any((attempt.batch_size or 0) > 1 for attempt in call.attempts) for call in calls
        ),
        "jobs that reported early": sum(bool(c.result) and c.id not in waited for c in jobs),
        "jobs that reported twice": sum(c.arguments["report"] == "twice" for c in jobs),
        "jobs that reported late": sum(c.id in late for c in jobs),
        "sub-agents that answered": children["completed"],
        "sub-agents cancelled with their top run": children["cancelled"],
        "results over 500 kB stored through a throttled link": len(throttled),
        "calls that computed for over a lease, and succeeded": len(computed),
        "calls in doubt": len(doubted),
        "of them, with an effect": len(doubted & made.keys()),
        "idempotent calls run again": sum(count > 1 for count in made.values()),
        "model turns taken over": sum(count > 1 for count in requests.values()),
        "model requests retried after a 429": retried["model_rate_limited"],
        "model requests retried after a 500": retried["model_server_error"],
        "calls that outlived an outage of three leases": len(outlived),
        "repeats answered without running": sum(bool(call.duplicate_of) for call in calls),
        "calls answered from the cache": sum(call.cached for call in calls),
        "calls tried again after Retry": sum(
            any(attempt.error_type == "Retry" for attempt in call.attempts) for call in calls
        ),
        **chats.marks(evidence),
        **_repeats(evidence),
    }


def _repeats(evidence):
    """On each way in, how many calls met each rule for repeats."""
    cases = list(cases_in(evidence))
    met = Counter((case.way, case.due) for case in cases)
    marks = {
        f"calls by {way}: {due}": met[way, due]
        for way in WAYS
        for due in Due
        if due not in (Due.NEW, Due.EITHER)
        and (way in WAYS_WITH_USER or due not in (Due.AFTER_USER, Due.DOUBT_ELSEWHERE))
    }
    return marks | {"calls asked for again after a fault left them in doubt": met[None, Due.DOUBT]}


class Report:
    """The figures of one or more rounds, added up."""

    def __init__(self):
        self.marks = Counter()
        self.violations = defaultdict(list)
        self._tallies = defaultdict(Counter)
        self._facts = Counter()
        self._sizes = Counter()

    def add(self, ordeal, marks, violations):
        evidence = ordeal.evidence
        events = (event for trace in evidence.traces.values() for event in trace)
        late = {
            f"calls {Due.EITHER}": sum(case.due == Due.EITHER for case in cases_in(evidence)),
            "late results, fenced out": sum(event.type == "call.late_result" for event in events),
            "model requests that a stalled orchestrator sent late": len(list(late_asks(evidence))),
        }
        self.marks.update(marks)
        self._facts.update({**ordeal.damage, **marks, **late})
        self._tallies["faults"].update(ordeal.struck)
        self._tallies["runs"].update(run.status for run in evidence.runs)
        self._tallies["calls"].update(call.status for call in evidence.calls)
        self._sizes.update({"effects": len(evidence.effects), "model requests": len(evidence.asks)})
        for title, found in violations.items():
            self.violations[title] += found
        return self

    def __str__(self):
        lines = [
            *(_tally(noun, counts) for noun, counts in self._tallies.items()),
            ", ".join(f"{count} {noun}" for noun, count in self._sizes.items()),
            "\nWhat the faults did",
            *(f"{count:6}  {name}" for name, count in self._facts.items()),
            "\nWhat must be zero",
        ]
        for title, found in self.violations.items():
            lines.append(f"{len(found):6}  {title}")
            lines += [f"          {example[:400]}" for example in found[:_EXAMPLES]]
        return "\n".join(["", *lines])

    def exit_unless_passed(self):
        if broken := [title for title, found in self.violations.items() if found]:
            sys.exit(f"\nFAILED: {'; '.join(broken)}.")
        if missing := [name for name, count in self.marks.items() if not count]:
            sys.exit(f"\nFAILED: the faults did not bite. There were no {'; '.join(missing)}.")


def _tally(noun, counts):
    parts = ", ".join(f"{name}={count}" for name, count in sorted(counts.items()))
    return textwrap.fill(f"{counts.total()} {noun}: {parts}", 100, subsequent_indent="    ")

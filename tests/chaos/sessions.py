"""What sessions promise, judged by the tools' own account of which session they ran in."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from toolrelay.records import Call, Run

from .evidence import Effect


class _Use(NamedTuple):
    run: Run
    call: Call
    effect: Effect

    @property
    def asked(self):
        return self.call.created_at, self.run.calls.index(self.call)


def _owner(run):
    return run.customer, run.conversation_id, run.parent_run_id and run.id


def _uses(evidence, key):
    """Those whose worker kept its lease. A frozen one may go on with a call that it has lost."""
    effects = {effect.result: effect for effect in evidence.effects if effect.session}
    groups = defaultdict(list)
    for run in evidence.runs:
        for call in run.calls:
            if call.tool == "jot" and call.result in effects:
                use = _Use(run, call, effects[call.result])
                groups[key(use)].append(use)
    return {name: sorted(uses, key=lambda use: use.effect.at) for name, uses in groups.items()}


def is_loss(call):
    return call.error is not None and call.error.type == "session_lost"


def crossed(evidence):
    for session, uses in _uses(evidence, lambda use: use.effect.session).items():
        if len(places := {(_owner(use.run), use.effect.worker) for use in uses}) > 1:
            yield f"{session} served {places}"


def out_of_order(evidence):
    for uses in _uses(evidence, lambda use: _owner(use.run)).values():
        for first, second in pairwise(uses):
            is_later = first.call.created_at > second.call.created_at or (
                first.run is second.run and first.asked > second.asked
            )
            if is_later or first.effect.until > second.effect.at:
                yield f"{second.call.id} did not wait its turn with {first.call.id}"


def unannounced(evidence):
    """Between two sessions, the later call's run was told, or began after another had been."""
    told = defaultdict(list)
    for run in evidence.runs:
        told[_owner(run)] += filter(is_loss, run.calls)
    for owner, uses in _uses(evidence, lambda use: _owner(use.run)).items():
        for first, second in pairwise(uses):
            if first.effect.session != second.effect.session and not any(
                first.call.started_at <= loss.ended_at <= second.call.created_at
                and (loss.run_id == second.run.id or loss.ended_at <= second.run.created_at)
                for loss in told[owner]
            ):
                yield f"{second.call.id} has another session than {first.call.id}"

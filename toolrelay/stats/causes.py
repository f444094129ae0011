"""Where a tool's failures are concentrated, in one sentence. These are pure functions on counts.

A worker, build or customer is named if it fails at least twice as often as the rest, by more than
chance explains, and has a third of the failures. The sentence's "since" looks back 15 minutes at
most, and customers are compared on the last 2,000 calls.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from ..display import FAILING_RATE, percentage
from ..text import shorten
from .rates import Rate

Kind = Literal["build", "worker", "customer"]

_STANDS_OUT = 5
"""The score that suspects need: their `Rate.excess_over` the rest, less a correction for having
picked the worst of several."""
_TIMES_THE_REST = 2
_SUDDEN = 7
_NAMES_SHOWN = 3
_MAX_NAME_CHARS = 64
_REFUSED = "breaker_open"


class Part(NamedTuple):
    """One worker's, build's or customer's calls to a tool."""

    name: str | None
    """None for the calls that have no customer."""
    rate: Rate
    errors: Mapping[str, int] = {}


class Suspects(NamedTuple):
    kind: Kind
    parts: Sequence[Part]
    others: Sequence[Part]
    score: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """What a tool has done since its trouble began."""

    tool: str
    since: datetime
    calls: Part
    retried: bool
    """Workers and builds count attempts, which are then not the same as calls."""
    ongoing: bool
    parts: Mapping[Kind, Sequence[Part]]


def find_onset(steps: Sequence[Rate]) -> int | None:
    """The step at which the rate rose most clearly, or else the first with anything wrong."""
    whole, before = Rate.sum(steps), Rate()
    scores = {}
    for at, step in enumerate(steps):
        if step.bad:
            scores[at] = whole.without(before).excess_over(before)
        before = Rate.sum([before, step])
    onset = max(scores, key=scores.__getitem__, default=0)
    if scores.get(onset, 0) < _SUDDEN:
        return min(scores, default=None)
    # It may have begun within an earlier step, or by degrees.
    while onset and steps[onset - 1].excess_over(Rate.sum(steps[: onset - 1])) >= _SUDDEN / 2:
        onset -= 1
    return onset


def find_suspects(parts: Mapping[Kind, Sequence[Part]]) -> Suspects | None:
    """The workers, builds or customer that best explain the failures, if any stand out."""
    found = [suspects for kind, each in parts.items() if (suspects := _stand_out(kind, each))]
    # A build and its workers may have the very same counts.
    return max(found, key=lambda s: s.score + 0.5 * (s.kind == "build"), default=None)


def _stand_out(kind: Kind, parts: Sequence[Part]) -> Suspects | None:
    parts = [part for part in parts if part.rate.total]
    whole = Rate.sum(part.rate for part in parts)
    if kind == "customer":  # Among thousands, the worst rate is that of someone with one call.
        parts.sort(key=lambda part: (part.name is None, -part.rate.bad))
    else:
        parts.sort(key=lambda part: -part.rate.share)
    best, worst = None, Rate()
    for count in range(1, min(len(parts), 2) if kind == "customer" else len(parts)):
        worst = Rate.sum([worst, parts[count - 1].rate])
        rest = whole.without(worst)
        score = worst.excess_over(rest) - math.log(math.comb(len(parts), count))
        is_clear = worst.share >= _TIMES_THE_REST * rest.share and parts[0].name is not None
        # Where most failures are elsewhere, this is not their cause.
        if is_clear and worst.bad >= rest.bad / 2 and score > (best.score if best else _STANDS_OUT):
            best = Suspects(kind, parts[:count], parts[count:], score)
    return best


def is_worth_telling(evidence: Evidence) -> bool:
    """Whether it is more than the odd failure."""
    rate = evidence.calls.rate
    return (rate.bad >= 3 and rate.share >= FAILING_RATE) or bool(find_suspects(evidence.parts))


def describe(evidence: Evidence, *, anonymous: bool = False) -> str | None:
    """None if no call has failed, and the attempts that were retried point nowhere."""
    suspects = find_suspects(evidence.parts)
    if suspects:
        unit = "attempts" if evidence.retried and suspects.kind != "customer" else "calls"
        where = contrast(suspects, unit, anonymous=anonymous)
    elif evidence.calls.rate.bad:
        where = f"{_percent(evidence.calls.rate)} of calls{_spread(evidence)}"
    else:
        return None
    errors = sum((Counter(part.errors) for part in suspects.parts), Counter()) if suspects else None
    verb = "fails" if evidence.ongoing else "has failed"
    error = _main_error(errors or Counter(evidence.calls.errors))
    return f"{evidence.tool} {verb} {where}, since {evidence.since:%H:%M} UTC{error}."


def contrast(suspects: Suspects, unit: str, *, anonymous: bool) -> str:
    """Such as "96% of calls on worker-3, and 0% on the other 2 workers"."""
    kind, parts, others, _ = suspects
    names = [shorten(part.name or "", _MAX_NAME_CHARS) for part in parts]
    if kind == "customer":
        here = "for one customer" if anonymous else f'for the customer "{names[0]}"'
        there = "for everyone else"
    else:
        if len(names) > _NAMES_SHOWN:
            names[_NAMES_SHOWN - 1 :] = [f"{len(names) - _NAMES_SHOWN + 1} more"]
        listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        noun = "" if kind == "worker" else "build " if len(parts) == 1 else "builds "
        here = f"on {noun}{listed}"
        there = f"on the other {len(others)} {kind}s" if others[1:] else f"on the other {kind}"
    theirs, rest = (Rate.sum(part.rate for part in side) for side in (parts, others))
    return f"{_percent(theirs)} of {unit} {here}, and {_percent(rest)} {there}"


def _spread(evidence: Evidence) -> str:
    workers = [part for part in evidence.parts.get("worker", ()) if part.rate.total]
    failing = sum(bool(part.rate.bad) for part in workers)
    if not failing:  # Such as calls that expired in their queue.
        return ""
    if len(workers) == 1:
        return " on the one worker that ran them"
    if failing < len(workers):
        return ", with no worker or build standing out"
    return f" everywhere, on {'both' if failing == 2 else f'all {failing}'} workers"


def _main_error(errors: Counter[str]) -> str:
    if not errors:
        return ""
    # The refusals soon outnumber the failures that opened the breaker.
    if errors[_REFUSED] and (others := errors - Counter({_REFUSED: errors[_REFUSED]})):
        return f"{_main_error(others)}, and its breaker has refused calls"
    [(name, count)] = errors.most_common(1)
    how = "" if count == errors.total() else "mostly " if 2 * count > errors.total() else "often "
    return f": {how}{shorten(name, _MAX_NAME_CHARS)}"


def _percent(rate: Rate) -> str:
    return percentage(round(rate.share, 2) if 0.1 < rate.share < 0.99 else rate.share)

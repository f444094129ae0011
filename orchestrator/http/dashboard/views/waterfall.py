"""A run's timeline for the dashboard: the colour, the label and the place of each span."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from toolrelay.records import Call, CallStatus, Event, Run, timeline
from toolrelay.records.timeline import Phase

from . import words

Kind = Literal["model", "queue", "person", "held", "good", "bad", "warn", "busy", "quiet"]

_IDLE = ("person", "held")
_MIN_IDLE_SECONDS = 0.05
_LOOKS: dict[Phase, tuple[Kind, str]] = {
    Phase.MODEL: ("model", "Model"),
    Phase.MODEL_BACKOFF: ("held", "Backing off"),
    Phase.QUEUED: ("queue", "Queued"),
    Phase.APPROVAL: ("person", "Waiting for a person"),
    Phase.JOB: ("held", "Waiting for its job"),
    Phase.AGENT: ("held", "Waiting for its sub-agent"),
    Phase.HELD: ("held", "Backing off, or held by a limit"),
}


class Span(NamedTuple):
    kind: Kind
    start: datetime
    end: datetime
    label: str


class Row(NamedTuple):
    iteration: int
    call: Call | None
    """None for the model's turn."""
    spans: list[Span]
    run_id: str
    depth: int

    @property
    def length(self) -> timedelta:
        return max(span.end for span in self.spans) - self.spans[0].start


class Scale:
    """From times to percentages. A day's wait for a person would flatten everything else, so a
    stretch in which nothing queues or runs is drawn at most half as long as all the work."""

    def __init__(self, start: datetime, end: datetime, spans: Sequence[Span]) -> None:
        changes = Counter({start: 0, max(end, start + timedelta(milliseconds=1)): 0})
        for span in spans:
            if span.kind not in _IDLE:
                changes[span.start] += 1
                changes[span.end] -= 1
        self._times = sorted(changes)
        lengths = [(b - a).total_seconds() for a, b in pairwise(self._times)]
        stretches = list(zip(lengths, accumulate(map(changes.get, self._times)), strict=False))
        longest = max(sum(length for length, busy in stretches if busy) / 2, _MIN_IDLE_SECONDS)
        drawn = [length if busy else min(length, longest) for length, busy in stretches]
        self.shortened = drawn != lengths
        total = sum(drawn)
        self._places = [100 * place / total for place in accumulate(drawn, initial=0)]

    def place(self, moment: datetime) -> float:
        i = min(max(bisect_right(self._times, moment), 1), len(self._times) - 1)
        share = (moment - self._times[i - 1]) / (self._times[i] - self._times[i - 1])
        place = self._places[i - 1] + share * (self._places[i] - self._places[i - 1])
        return round(min(max(place, 0), 100), 3)

    def elapsed_at(self, place: float) -> timedelta:
        i = min(bisect_right(self._places, place), len(self._places) - 1)
        share = (place - self._places[i - 1]) / (self._places[i] - self._places[i - 1])
        return self._times[i - 1] + share * (self._times[i] - self._times[i - 1]) - self._times[0]


@dataclass(frozen=True, slots=True)
class Waterfall:
    rows: list[Row]
    scale: Scale


def build(
    run: Run,
    events: Sequence[Event],
    now: datetime,
    children: timeline.Children | None = None,
    first_turn: int = 1,
) -> Waterfall:
    """Of the turns before `first_turn`, it has only the calls that are still under way."""
    drawn = timeline.build_timeline(run, events, now, children)
    shown, is_wanted = [], True
    for row in drawn.rows:
        if row.depth == 0:  # A sub-agent's rows follow its call's.
            is_open = row.call is not None and not row.call.ended
            is_wanted = first_turn == 1 or row.iteration >= first_turn or is_open
        if is_wanted:
            shown.append(row)
    rows = [
        Row(
            row.iteration,
            row.call,
            [_labelled(span, row.call) for span in row.spans],
            row.run_id,
            row.depth,
        )
        for row in shown
    ]
    spans = [span for row in rows for span in row.spans]
    start = min(span.start for span in spans) if first_turn > 1 and spans else drawn.start
    return Waterfall(rows, Scale(start, drawn.end, spans))


def _labelled(span: timeline.Span, call: Call | None) -> Span:
    kind, label = _LOOKS.get(span.phase, ("queue", "Waiting"))
    if span.error_type:
        kind, label = "bad", f"Model: {span.error_type}"
    elif call and span.phase is Phase.ATTEMPT:
        attempt = call.attempts[span.attempt - 1]
        outcome = attempt.outcome or CallStatus.RUNNING
        said = attempt.error_type or words.label(outcome)
        kind, label = words.tone(outcome), f"Attempt {span.attempt} on {attempt.worker}: {said}"
    elif call and span.phase is Phase.WAITING and not call.ended:
        kind, label = "held" if call.waiting_for else "queue", words.doing(call)
    elif call and span.phase is Phase.STATUS:
        kind, label = words.tone(call.status), words.label(call.status)
    return Span(kind, span.start, span.end, label)

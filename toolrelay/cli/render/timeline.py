"""A run's timeline, drawn with characters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from ...display import count
from ...records import Call, CallStatus, Event, EventType, Run
from ...records.timeline import Children, Phase, Row, Span, build_timeline
from .text import (
    arguments,
    badge,
    block,
    colour,
    decider,
    duration,
    line,
    mark,
    print_line,
    retry_cause,
    verdict,
)

_WAIT, _PERSON, _WORK = _LAYERS = ("─", "┄", "━")
"""Where spans share a character of the bar, the later of these is drawn."""


class _Stroke(NamedTuple):
    start: datetime
    end: datetime
    glyph: str
    style: str


@dataclass
class _Line:
    label: Text
    strokes: list[_Stroke]
    wait: float | None = None
    took: float | None = None
    worker: str = ""
    notes: list[Text] = field(default_factory=list)


def print_trace(
    console: Console, run: Run, events: Sequence[Event], children: Children | None = None
) -> None:
    """Print each model turn and each call of a run, on one time axis."""
    timeline = build_timeline(run, events, datetime.now(UTC), children)
    lines: list[_Line] = []
    for row in timeline.rows:
        indent = "    " * row.depth
        for entry in _call_lines(row.call, row) if row.call else [_model_line(row)]:
            entry.label = Text.assemble(indent, entry.label)
            entry.notes = [Text.assemble(indent, note) for note in entry.notes]
            lines.append(entry)

    console.print(Text.assemble(line(run.id, "bold"), "  ", summary(run)), soft_wrap=True)
    if run.customer:
        print_line(console, line(f"for customer {run.customer}", "dim"))
    if run.parent_run_id:
        print_line(console, line(f"a sub-agent of {run.parent_run_id}", "dim"))
    if run.title:
        print_line(console, line(run.title, "italic"))
    if lines:
        console.print()
        _print_lines(console, lines, timeline.start, timeline.end)
    if run.error:
        console.print()
        console.print(block(f"{run.error.type}: {run.error.message}", "red"))


def summary(run: Run, status: Text | None = None) -> Text:
    """How a run went, on one line. `status` takes the place of its own."""
    facts = []
    if run.stop_reason and run.stop_reason not in ("answer", "tool_calls_done", run.status):
        facts.append(run.stop_reason)
    if run.ended_at:
        facts.append(duration((run.ended_at - run.created_at).total_seconds()))
    facts.append(count(len(run.calls), "call"))
    if run.usage.total_tokens:
        facts.append(count(run.usage.total_tokens, "token"))
    return Text.assemble(status or badge(run.status), block(f" · {' · '.join(facts)}", "dim"))


def _model_line(row: Row) -> _Line:
    label, notes = Text.assemble(("◆ ", "blue"), "model"), []
    for event in row.events:
        if event.type == EventType.MODEL_RETRYING:
            notes.append(line(f"asked again after {retry_cause(event)}", "yellow"))
        elif event.type == EventType.MODEL_WAITING:
            notes.append(line(f"waited for the model: {retry_cause(event)}", "yellow"))
        elif event.type == EventType.MODEL_RESPONDED:
            calls = event.details.get("calls")
            label.append(f" → {count(calls, 'call') if calls else 'answer'}", "dim")
    took = (row.spans[-1].end - row.spans[0].start).total_seconds()
    return _Line(label, [_stroke(span, None) for span in row.spans], took=took, notes=notes)


def _call_lines(call: Call, row: Row) -> list[_Line]:
    """One line for the call, and one more for each attempt if there were several."""
    label = Text.assemble("  ", mark(call.status), " ", line(call.tool))
    whole = _Line(label, [_stroke(span, call) for span in row.spans])
    whole.notes = list(_notes(call, row.events))
    attempts = [_attempt_line(call, span) for span in row.spans if span.phase is Phase.ATTEMPT]
    if attempts:
        whole.wait = sum(attempt.wait or 0 for attempt in attempts)
        whole.took = sum(attempt.took or 0 for attempt in attempts)
        elsewhere = (span for span in row.spans if span.phase in (Phase.JOB, Phase.AGENT))
        whole.took += sum((span.end - span.start).total_seconds() for span in elsewhere)
        whole.worker = attempts[0].worker if len(attempts) == 1 else count(len(attempts), "attempt")
    return [whole, *attempts] if len(attempts) > 1 else [whole]


def _attempt_line(call: Call, span: Span) -> _Line:
    attempt = call.attempts[span.attempt - 1]
    outcome = attempt.outcome or CallStatus.RUNNING
    return _Line(
        Text.assemble("    ", mark(outcome), " ", line(f"{span.attempt}. {outcome}", "dim")),
        [_Stroke(attempt.queued_at, span.start, _WAIT, "dim"), _stroke(span, call)],
        wait=(span.start - attempt.queued_at).total_seconds(),
        took=(span.end - span.start).total_seconds(),
        worker=attempt.worker,
        notes=[line(attempt.error_type, "dim")] if attempt.error_type else [],
    )


def _stroke(span: Span, call: Call | None) -> _Stroke:
    glyph, style = _WAIT, "dim"
    if span.phase is Phase.MODEL:
        glyph, style = _WORK, "red" if span.error_type else "blue"
    elif span.phase is Phase.APPROVAL:
        glyph, style = _PERSON, "yellow"
    elif span.phase in (Phase.JOB, Phase.AGENT):
        glyph, style = _WORK, "cyan"
    elif span.phase is Phase.ATTEMPT and call:
        glyph, style = _WORK, colour(call.attempts[span.attempt - 1].outcome or CallStatus.RUNNING)
    return _Stroke(span.start, span.end, glyph, style)


def _notes(call: Call, events: list[Event]) -> Iterator[Text]:
    if given := arguments(call.arguments):
        yield line(given, "dim")
    for event in events:
        details = event.details
        if event.type == EventType.CALL_DECIDED and details.get("approved"):
            who = decider(details.get("by"), details.get("person"))
            edited = ", with edits" if details.get("edited") else ""
            yield line(f"approved by {who}{edited}", "yellow")
        elif event.type == EventType.CALL_AWAITING_INPUT:
            yield line(f"asked: {details.get('preview')}", "yellow")
        elif event.type == EventType.CALL_DECIDED and details.get("answered"):
            who = decider(details.get("by"), details.get("person"))
            yield line(f"answered by {who}: {call.content}", "yellow")
        elif event.type == EventType.CALL_DELEGATED:
            yield line(f"sub-agent {call.child_run_id}", "dim")
        elif event.type == EventType.CALL_LATE_RESULT:
            yield line(f"late result, {details.get('status')}: {details.get('content')}", "yellow")
    if call.cached:
        yield line("from the cache", "dim")
    if call.duplicate_of:
        yield line(f"repeat of {call.duplicate_of}", "dim")
    if call.status != CallStatus.SUCCEEDED:
        progress = f": {call.progress.message}" if call.progress and not call.ended else ""
        parked = call.status == CallStatus.QUEUED and call.waiting_for
        standing = f"waiting for {call.waiting_for}" if parked else verdict(call)
        yield line(standing + progress, colour(call.status))


def _print_lines(console: Console, lines: list[_Line], start: datetime, end: datetime) -> None:
    """Padded by hand, because rich's tables take several times as long for each line."""
    width = min(console.width, 120)
    label = min(max(entry.label.cell_len for entry in lines), width // 3)
    worker = min(max(len("worker"), *(line(entry.worker).cell_len for entry in lines)), width // 5)
    bar = max(width - label - worker - 22, 8)

    def print_cells(name: Text, wait: str, took: Text, where: Text, drawn: Text) -> None:
        name.truncate(label, overflow="ellipsis", pad=True)
        where.truncate(worker, overflow="ellipsis", pad=True)
        took.align("right", 7)
        cells = Text.assemble(name, (f"  {wait:>7}  ", "dim"), took, "  ", where, "  ", drawn)
        console.print(cells, no_wrap=True, overflow="crop")

    axis = f"0{duration((end - start).total_seconds()):>{bar - 1}}"
    print_cells(Text(), "queued", Text("took", "dim"), Text("worker", "dim"), Text(axis, "dim"))
    for entry in lines:
        # The end of a name is what tells one host's workers apart.
        name = entry.worker if len(entry.worker) <= worker else f"…{entry.worker[1 - worker :]}"
        print_cells(
            entry.label,
            "" if entry.wait is None else duration(entry.wait),
            Text("" if entry.took is None else duration(entry.took)),
            line(name, "dim"),
            _bar(entry.strokes, start, end, bar),
        )
        for note in entry.notes:
            console.print(
                Text.assemble("    ", note), no_wrap=True, overflow="ellipsis", width=width
            )


def _bar(strokes: list[_Stroke], start: datetime, end: datetime, width: int) -> Text:
    """Each stroke takes at least one character."""
    scale = width / max((end - start).total_seconds(), 0.001)
    cells = [(" ", "")] * width
    for begin, stop, glyph, style in sorted(strokes, key=lambda s: _LAYERS.index(s.glyph)):
        first = min(max(round((begin - start).total_seconds() * scale), 0), width - 1)
        last = min(max(round((stop - start).total_seconds() * scale), first + 1), width)
        cells[first:last] = [(glyph, style)] * (last - first)
    runs = ((glyph * len(list(same)), style) for (glyph, style), same in groupby(cells))
    return Text.assemble(*runs)

"""What is under way in a run, as its events tell it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.constrain import Constrain
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ...display import count
from ...records import Call, CallStatus, Event, EventType
from .text import arguments, block, colour, line, mark, running_time, span, verdict

_MOST_CALLS = 12
_BAR = 10
_TAIL_CHARACTERS = 20_000


@dataclass(frozen=True)
class _OpenCall:
    signature: Text
    status: CallStatus
    note: str
    fraction: float | None = None
    since: float = field(default_factory=time.monotonic)


class Board:
    """Drawn from rich's refresh thread, so `apply` replaces what is drawn, never changing it."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._tail = ""
        """The end of `text`: all that a screen can show of it."""
        self._thinking = False
        self._open: dict[str, _OpenCall] = {}
        self._spinner = Spinner("dots", style="cyan")

    @property
    def text(self) -> str:
        """What the model has said so far in this turn."""
        return "".join(self._pieces)

    def apply(self, event: Event, call: Call | None) -> None:
        details = event.details
        if event.type in (EventType.MODEL_REQUESTED, EventType.MODEL_RETRYING):
            self._pieces, self._tail, self._thinking = [], "", True
        elif event.type == EventType.MODEL_DELTA:
            self._pieces.append(details.get("text", ""))
            self._tail = (self._tail + self._pieces[-1])[-_TAIL_CHARACTERS:]
        elif event.type == EventType.MODEL_RESPONDED:
            self._thinking = False
            if details.get("calls"):
                self._tail = ""
        elif event.type == EventType.RUN_REPLIED:
            self._tail = ""
        elif call and event.type == EventType.CALL_FINISHED:
            self._open = {id: entry for id, entry in self._open.items() if id != call.id}
        elif call and (entry := _entry(event, call, self._open.get(call.id))):
            self._open = {**self._open, call.id: entry}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # The margin is for the terminal's echo of ^C, which would wrap and leave a line behind.
        width = max(options.max_width - 3, 1)
        yield Constrain(Group(*self._lines(console, width)), width)

    def _lines(self, console: Console, width: int) -> Iterator[RenderableType]:
        entries, text = list(self._open.values()), self._tail
        spinner = self._spinner.render(console.get_time())
        for entry in entries[:_MOST_CALLS]:
            state = _state(entry)
            state.truncate(width // 2, overflow="ellipsis")
            row = Table.grid(padding=(0, 1), expand=True)
            row.add_column(width=1)
            row.add_column(ratio=1, no_wrap=True)
            row.add_column(width=state.cell_len + 1, justify="right", no_wrap=True)
            running = entry.status == CallStatus.RUNNING
            row.add_row(spinner if running else mark(entry.status), entry.signature, state)
            yield row
        if len(entries) > _MOST_CALLS:
            yield Text(f"  and {len(entries) - _MOST_CALLS} more", "dim")
        if text:
            # Only what is on the screen can be taken back, so a long answer shows its end.
            room = max(console.height - min(len(entries), _MOST_CALLS) - 4, 1)
            tail = block(text[-4 * room * width :])
            yield Text()
            yield from tail.wrap(console, width)[-room:]
        elif self._thinking:
            row = Table.grid(padding=(0, 1))
            row.add_row(spinner, Text("asking the model", "dim"))
            yield row


def ended_lines(call: Call) -> list[Text]:
    """A call that has ended, and the start of what came of it."""
    facts = [took] if (took := running_time(call)) else []
    if len(call.attempts) > 1:
        facts.append(count(len(call.attempts), "attempt"))
    if call.duplicate_of:
        facts.append("a repeat")
    if call.cached:
        facts.append("from the cache")
    if call.status == CallStatus.SUCCEEDED:
        outcome = line(" · ".join([*facts, call.content or call.status]), "dim")
    else:
        outcome = line(" · ".join([*facts, verdict(call)]), colour(call.status))
    return [Text.assemble(mark(call.status), " ", _signature(call)), Text.assemble("  ", outcome)]


def _entry(event: Event, call: Call, before: _OpenCall | None) -> _OpenCall | None:
    details = event.details
    signature = before.signature if before else _signature(call)
    match event.type:
        case EventType.CALL_QUEUED:
            return _OpenCall(signature, CallStatus.QUEUED, f"queued on {details.get('queue')}")
        case EventType.CALL_AWAITING_APPROVAL:
            return _OpenCall(signature, CallStatus.AWAITING_APPROVAL, "awaiting approval")
        case EventType.CALL_AWAITING_INPUT:
            return _OpenCall(signature, CallStatus.AWAITING_INPUT, "awaiting an answer")
        case EventType.CALL_DEFERRED:
            return _OpenCall(signature, CallStatus.RUNNING, "waiting for its job")
        case EventType.CALL_DELEGATED:
            return _OpenCall(signature, CallStatus.RUNNING, "its sub-agent is at work")
        case EventType.CALL_DECIDED if details.get("approved"):
            return _OpenCall(signature, CallStatus.QUEUED, "approved")
        case EventType.CALL_STARTED:
            return _OpenCall(signature, CallStatus.RUNNING, f"running on {details.get('worker')}")
        case EventType.CALL_RETRYING:
            return _OpenCall(
                signature, CallStatus.QUEUED, f"retrying after {details.get('error_type')}"
            )
        case EventType.CALL_PROGRESS if before:
            note, fraction = details.get("message", ""), details.get("fraction")
            return _OpenCall(signature, before.status, note, fraction, before.since)
    return None


def _signature(call: Call) -> Text:
    return Text.assemble(line(call.tool, "bold"), "(", line(arguments(call.arguments)), ")")


def _state(entry: _OpenCall) -> Text:
    note = line(entry.note, "dim")
    note.truncate(24, overflow="ellipsis")
    state = Text.assemble(note)
    if entry.fraction is not None:
        done = round(min(max(entry.fraction, 0), 1) * _BAR)
        state.append(" " + "━" * done, "cyan").append("─" * (_BAR - done), "dim")
    return state.append(f" {span(time.monotonic() - entry.since):>3}", "dim")

"""Putting text and figures on a terminal, without letting the text take it over."""

import json
from datetime import UTC, datetime

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from ...display import inert
from ...records import FAILURES, Call, CallStatus, Event

_LONGEST_LINE = 500
_LONGEST_LAYOUT = 20_000
"""Characters. Wrapping and framing a megabyte of text would take rich many seconds."""

_LOOKS: dict[str, tuple[str, str]] = {
    "queued": ("○", "dim"),
    "running": ("●", "cyan"),
    "awaiting_approval": ("?", "yellow"),
    "awaiting_input": ("?", "yellow"),
    "succeeded": ("✓", "green"),
    "completed": ("✓", "green"),
    "ok": ("✓", "green"),
    "tool_error": ("!", "yellow"),
    "invalid": ("!", "yellow"),
    "incomplete": ("!", "yellow"),
    "warning": ("!", "yellow"),
    "denied": ("-", "magenta"),
    "cancelled": ("-", "magenta"),
    **dict.fromkeys(FAILURES, ("✗", "red")),
}


def make_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup in strings, and cuts no line short in a pipe."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 160)
    return console


def block(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


def line(value: object, style: str = "") -> Text:
    """The start of the text, on one line that is cut to fit."""
    start = " ".join(inert(str(value)[:_LONGEST_LINE]).split())
    return Text(start, style, no_wrap=True, overflow="ellipsis")


def print_line(console: Console, *parts: str | Text | tuple[str, str]) -> None:
    """Print one line, cut at the edge."""
    console.print(Text.assemble(*parts), no_wrap=True, overflow="ellipsis")


def is_long(text: Text) -> bool:
    return len(text) > _LONGEST_LAYOUT


def print_whole(console: Console, text: Text) -> None:
    """Print all of a text. A long one gets no style, and the terminal wraps it."""
    if is_long(text):
        print(text.plain, file=console.file, flush=True)
    else:
        console.print(text, soft_wrap=not console.is_terminal)


def print_hint(text: str) -> None:
    """Advice, kept out of pipes, and unbroken so that a command in it can be copied."""
    make_console(stderr=True).print(block(text, "dim"), soft_wrap=True)


def print_json(value: object, *, one_line: bool = False) -> None:
    print(json.dumps(to_jsonable_python(value), indent=None if one_line else 2), flush=True)


def pretty(value: object) -> Text:
    """The whole of a JSON value, on one line if it is short."""
    short = json.dumps(value, ensure_ascii=False)
    return block(short if len(short) <= 60 else json.dumps(value, ensure_ascii=False, indent=2))


def arguments(value: object) -> str:
    """A call's arguments on one line, as in a function call."""
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    return ", ".join(f"{key}={json.dumps(item, ensure_ascii=False)}" for key, item in value.items())


def colour(status: str) -> str:
    return _LOOKS.get(status, ("·", ""))[1]


def mark(status: str) -> Text:
    return Text(*_LOOKS.get(status, ("·", "")))


def badge(status: str, *, in_doubt: bool = False) -> Text:
    text = Text.assemble(mark(status), " ", line(status, colour(status)), no_wrap=True)
    return text.append(", in doubt", "bold red") if in_doubt else text


def verdict(call: Call) -> str:
    """A call's status, with the reason for it."""
    status = f"{call.status}, in doubt" if call.in_doubt else call.status
    return f"{status}: {reason(call)}" if call.error else status


def reason(call: Call) -> str:
    """The call's error. An exception's message gets its type, since it often means little alone."""
    if call.error and call.status == CallStatus.FAILED:
        return f"{call.error.type}: {call.error.message}"
    return call.error.message if call.error else ""


def retry_cause(event: Event) -> str:
    """Why the model is asked again, or waited for."""
    return f"{event.details.get('error_type')}: {event.details.get('message')}"


def decider(key_name: str | None, person: str | None) -> str | None:
    """Who decided about a call: the key, and the person that it named."""
    return f"{person} (through {key_name})" if person else key_name


def running_time(call: Call) -> str | None:
    """From the start of its first attempt to its end, if it has both."""
    if call.started_at and call.ended_at:
        return duration((call.ended_at - call.started_at).total_seconds())
    return None


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def span(seconds: float, *, exact: bool = False) -> str:
    """A time in its largest unit, or if `exact` the largest that leaves no remainder."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size and not (exact and seconds % size):
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0) // 1:.0f}s"


def age(moment: datetime) -> str:
    return span((datetime.now(UTC) - moment).total_seconds())

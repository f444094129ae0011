"""Figures, times and statuses, as people read them."""

import json
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Literal

from toolrelay.display import count, percentage
from toolrelay.records import FAILURES, Call, WaitReason

Tone = Literal["good", "bad", "warn", "busy", "quiet"]

_NOTHING = "\N{EN DASH}"
_MAX_BLOCK_CHARS = 50_000
_TONES: dict[str, Tone] = {
    **dict.fromkeys(FAILURES, "bad"),
    **dict.fromkeys(("succeeded", "completed"), "good"),
    **dict.fromkeys(("awaiting_approval", "incomplete", "tool_error", "invalid"), "warn"),
    "awaiting_input": "warn",
    "running": "busy",
}
_WAITS: dict[str, str] = {
    WaitReason.APPROVAL: "Waiting for a person",
    WaitReason.INPUT: "Waiting for a person's answer",
    WaitReason.COMPLETION: "Waiting for its job to report",
    WaitReason.AGENT: "Waiting for its sub-agent",
    WaitReason.STORAGE: "Waiting for the store or the database",
    WaitReason.BACKOFF: "Backing off before the next attempt",
    WaitReason.LIMIT: "Held by a limit or a pause",
    WaitReason.DUPLICATE: "Waiting for an identical call",
    WaitReason.SESSION: "Waiting for its session's earlier calls",
    WaitReason.THREAD: "Waiting for the last attempt's thread to exit",
}


def tone(status: str | None) -> Tone:
    return _TONES.get(status or "", "quiet")


def label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def percent(share: float | None) -> str:
    return _NOTHING if share is None else percentage(share)


def millis(ms: float | None) -> str:
    if ms is None:
        return _NOTHING
    if ms < 999.5:
        return f"{max(ms, 0):.2g} ms" if ms < 10 else f"{ms:.0f} ms"
    if ms < 59_950:
        return f"{ms / 1000:.3g} s"
    units = ("min", "s", 1000, 60), ("h", "min", 60_000, 60), ("d", "h", 3_600_000, 24)
    large, small, size, ratio = units[(ms >= 3_600_000) + (ms >= 86_400_000)]
    whole, rest = divmod(round(ms / size), ratio)
    return f"{whole} {large} {rest} {small}" if rest else f"{whole} {large}"


def seconds(value: float) -> str:
    return millis(value * 1000)


def elapsed(span: timedelta) -> str:
    return seconds(span.total_seconds())


def ago(moment: datetime, now: datetime) -> str:
    age = (now - moment).total_seconds()
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if age >= size:
            return f"{age // size:.0f} {unit} ago"
    return "just now"


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def block(value: Any, limit: int = _MAX_BLOCK_CHARS) -> str:
    """Text as it is and anything else as JSON, with a marked cut."""
    text = value if isinstance(value, str) else as_json(value)
    rest = len(text) - limit
    return f"{text[:limit]}\n… and {count(rest, 'more character')}" if rest > 0 else text


def brief(value: Any) -> str:
    """The start of a value, for one line. Arguments read as `name: value`."""
    if isinstance(value, dict):
        pairs = (f"{name}: {json.dumps(item, ensure_ascii=False)}" for name, item in value.items())
        value = ", ".join(pairs)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return " ".join(text[:200].split()) + "…" * (len(text) > 200)


def doing(call: Call) -> str:
    """What a call that has not ended is doing, or is waiting for."""
    if call.status == "running":
        return call.progress.message if call.progress else "Running"
    return _WAITS.get(call.waiting_for or "", f"Waiting for a worker on {call.queue}")


FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (
        *(tone, label, percent, millis, seconds, elapsed),
        *(ago, as_json, block, brief, doing),
    )
} | {"counted": count}

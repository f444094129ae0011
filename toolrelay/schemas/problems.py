"""Telling the model what is wrong with its arguments."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from ..errors import InvalidArguments
from ..text import shorten

MAX_PROBLEMS = 5
Location = Sequence[str | int]


class Problem(NamedTuple):
    location: Location
    text: str


def refusal(problems: Iterable[Problem]) -> InvalidArguments:
    found = list(
        dict.fromkeys((_path(at), shorten(text, 300)) for at, text in islice(problems, 200))
    )
    lines = [f"- {path}: {text}" if path else f"- {text}" for path, text in found[:MAX_PROBLEMS]]
    if len(found) > MAX_PROBLEMS:
        lines.append("- and more")
    paths = ", ".join(dict.fromkeys(path for path, _ in found[:MAX_PROBLEMS] if path))
    return InvalidArguments(
        "\n".join(["Invalid arguments:", *lines, "Correct them and call again."]),
        summary=f"Invalid arguments: {paths}." if paths else "Invalid arguments.",
    )


def message_of(error: Any) -> str:
    """The message of one of jsonschema's errors, with the value that it starts with cut short."""
    value = repr(error.instance)
    return str(error.message.replace(value, shorten(value, 60), 1))


def _path(location: Location) -> str:
    path = "".join(
        f"[{step}]" if isinstance(step, int) else f".{shorten(step, 40)}" for step in location
    )
    return shorten(path.removeprefix("."), 120)

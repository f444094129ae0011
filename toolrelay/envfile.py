"""Reading `.env`. A line that was skipped in silence could be the one that turns keys on."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from .errors import ToolrelayError
from .textfiles import read_text

_PREFIX = "TOOLRELAY_"
# These belong in `.env`, but something else reads them.
_NOT_SETTINGS = ("TOOLRELAY_DEMO_DB", "TOOLRELAY_PORT")
_NAME = re.compile(r"[\w.-]+", re.ASCII)
_SWALLOWED = re.compile(rf"\n\s*(export\s+)?{_PREFIX}\w+\s*=")


class Variable(NamedTuple):
    value: str
    place: str
    """The file and the line."""


def read_env_file(path: Path, known: Collection[str]) -> tuple[dict[str, Variable], list[str]]:
    """The `known` variables that the file sets, and warnings. It may hold other programs' too."""
    text = read_text(path, str(path))
    lines: list[tuple[str, str]] = []
    for key, value, (source, first_line), unparsed in parse_stream(StringIO(text)):
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        place = f"{path}, line {first_line + blank_lines}"
        if unparsed or (key and not _NAME.fullmatch(key)) or _SWALLOWED.search(value or ""):
            raise ToolrelayError(f"{place}: write NAME=value, and close any quotes.")
        if key and key not in _NOT_SETTINGS:
            lines.append((key, place))

    values = dotenv_values(stream=StringIO(text))  # With each ${NAME} filled in.
    found: dict[str, Variable] = {}
    warnings = []
    for key, place in lines:
        name = key.upper()
        if name in found:
            warnings.append(f"{place}: {name} is set again, and this value wins.")
        if name in known:
            found[name] = Variable(values[key] or "", place)
        elif (near := _nearest(name, known)) or name.startswith(_PREFIX):
            hint = f" Did you mean {near}?" if near else ""
            warnings.append(f"{place}: {key} is not a setting.{hint}")
    return found, warnings


def _nearest(name: str, known: Collection[str]) -> str | None:
    if name.startswith(_PREFIX):
        # The prefix alone would make any two names look alike.
        stems = {variable.removeprefix(_PREFIX): variable for variable in known}
        near = [stems[s] for s in get_close_matches(name.removeprefix(_PREFIX), stems, n=1)]
    else:
        ours = [variable for variable in known if variable.startswith(_PREFIX)]
        near = get_close_matches(name, ours, n=1, cutoff=0.9)
    return near[0] if near else None

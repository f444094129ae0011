"""Reading `.env`. A line that cannot be read is an error, since it might set the API key."""

import os
import re
from collections.abc import Collection, Iterator
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from dotenv.parser import parse_stream

from ..errors import ToolrelayError
from ..spelling import nearest
from .textfiles import read_text

DEFAULT_URL = "http://127.0.0.1:8000"

_PREFIX = "TOOLRELAY_"
_FOR_COMPOSE = "TOOLRELAY_PORT"
_FOR_DEMO_TOOLS = "TOOLRELAY_DEMO_DB"
_NOT_SETTINGS = ("TOOLRELAY_ENV_FILE", _FOR_COMPOSE, _FOR_DEMO_TOOLS)
_NAME = re.compile(r"[\w.-]+", re.ASCII)
_SWALLOWED = re.compile(rf"\n\s*(export\s+)?{_PREFIX}\w+\s*=")


class Variable(NamedTuple):
    value: str
    place: str
    """The file and the line."""


def read_variables(known: Collection[str]) -> tuple[dict[str, Variable], list[str]]:
    """The environment wins over `.env`, except where it sets a variable to nothing."""
    found, warnings = read_env_file(known)
    for name, value in os.environ.items():
        if name in known:
            if value or name not in found:
                found[name] = Variable(value, "the environment")
        # Only a near miss, since Kubernetes adds variables that are named after each service.
        elif name not in _NOT_SETTINGS and (near := _nearest(name, known, similarity=0.8)):
            warnings.append(f"The variable {name} is not a setting. Did you mean {near}?")
    return found, warnings


def read_env_file(known: Collection[str]) -> tuple[dict[str, Variable], list[str]]:
    """The `known` variables that the file sets, and warnings. It may hold other programs' too."""
    found: dict[str, Variable] = {}
    warnings = []
    for key, (value, place), source in _lines():
        name = key.upper()
        if name in found:
            warnings.append(f"{place}: {name} is set again, and this value wins.")
        is_used = name in known or os.environ.get(key) == value  # `toolrelay dev` passes it on.
        if is_used and "${" in value and f"'{value}'" not in source:
            warnings.append(f"{place}: ${{...}} in {name} is not filled in. Write the value.")
        if name in known:
            found[name] = Variable(value, place)
        elif key == _FOR_DEMO_TOOLS:
            if key not in os.environ:
                warnings.append(f"{place}: only `toolrelay dev` passes {key} on to tools.")
        elif key != _FOR_COMPOSE and ((near := _nearest(name, known)) or name.startswith(_PREFIX)):
            hint = f" Did you mean {near}?" if near else ""
            warnings.append(f"{place}: {key} is not a setting.{hint}")
    return found, warnings


def variables_for_tools() -> dict[str, str]:
    """What the file adds to the environment, less the settings that each process reads itself."""
    return {
        key: variable.value
        for key, variable, _ in _lines()
        if key not in os.environ and (key == _FOR_DEMO_TOOLS or not key.upper().startswith(_PREFIX))
    }


def variables_in(path: Path) -> dict[str, str]:
    """For another program. The file may be toolrelay's own too, whose settings hold its keys."""
    return {k: value for k, value in values_in(path).items() if not k.upper().startswith(_PREFIX)}


def values_in(path: Path) -> dict[str, str]:
    return {key: variable.value for key, variable, _ in _lines_of(path)}


def _lines() -> Iterator[tuple[str, Variable, str]]:
    named = os.environ.get("TOOLRELAY_ENV_FILE")
    path = Path(named or ".env")
    if named or (path.exists() and not path.is_dir()):  # Some call their virtualenv `.env`.
        yield from _lines_of(path)


def _lines_of(path: Path) -> Iterator[tuple[str, Variable, str]]:
    """Each name, its value, and the text of its line."""
    text = read_text(path, str(path))
    # python-dotenv's parser. Its `dotenv_values`, which pydantic-settings uses, skips a line that
    # it cannot read, and gives no line numbers.
    for key, value, (source, first_line), unparsed in parse_stream(StringIO(text)):
        if key is None and not unparsed:
            continue
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        place = f"{path}, line {first_line + blank_lines}"
        if key is None or value is None or not _NAME.fullmatch(key) or _SWALLOWED.search(value):
            raise ToolrelayError(f"{place}: write NAME=value, and close any quotes.")
        yield key, Variable(value, place), source


def _nearest(name: str, known: Collection[str], *, similarity: float = 0.6) -> str | None:
    if name.startswith(_PREFIX):
        # The prefix alone would make any two names look alike.
        stems = {variable.removeprefix(_PREFIX): variable for variable in known}
        return stems.get(nearest(name.removeprefix(_PREFIX), stems, similarity=similarity) or "")
    return nearest(name, (each for each in known if each.startswith(_PREFIX)), similarity=0.9)

"""Reading the `mcpServers` file of a desktop app or an editor."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import json5

from ....config.textfiles import read_text
from ....errors import ToolDefinitionError, ToolrelayError
from ...caching import Cache
from ...options import Approval, Breaker, Dedupe, Limit
from .environment import Environment
from .fields import SECTIONS, URLS, read_other_fields, read_top_level
from .source import McpTools, mcp_tools

_MAX_FILE_CHARS = 200_000
_FORM = '{"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}'
_TYPES = ("stdio", "local", "http", "remote", "streamablehttp")
_BESIDE_OPTIONS = ("url", "headers", "command", "env", "cwd", "name")
_CLASSES = {
    "approval": Approval,
    "dedupe": Dedupe,
    "breaker": Breaker,
    "limit": Limit,
    "cache": Cache,
}
_STRING_OR_COMMENT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|(?P<quote>["'])(?:\\.|[^\\])*?(?P=quote)""", re.DOTALL
)
_ESCAPE = re.compile(r"""\\(?:["'\\/bfnrtu\n]|(?P<unknown>.))""")


class _Written(float):
    """A number that Python would write another way, such as the version 3.10."""

    text: str


def read_servers(path: Path) -> tuple[list[McpTools], list[str]]:
    """The servers that can be used, and why each of the others cannot."""
    document = _parse(path)
    sections = [document[key] for key in SECTIONS if key in document]
    if len(sections) != 1 or not isinstance(sections[0], dict):
        raise ToolrelayError(f"{path} must list its servers in one place, like {_FORM}.")
    try:
        usable, never = read_top_level(document, str(path))
    except ToolDefinitionError as error:
        raise ToolDefinitionError(f"{path}: {error}") from None
    servers, problems = [], []
    for name, entry in sections[0].items():
        if name in usable.never or not all(name in each for each in usable.only):
            continue
        try:
            if server := _read_server(name, entry, path, document.get("inputs")):
                servers.append(replace(server, exclude=[*server.exclude, *never]))
        except ToolDefinitionError as error:
            said = str(error).removeprefix(subject := f"MCP server {name!r}: ")
            problems.append(f"{path}: {subject}{said}")
    if problems and not servers:
        raise ToolDefinitionError("\n".join(problems))
    if not servers:
        raise ToolrelayError(f"{path} has no server that is enabled. Add one, like {_FORM}.")
    return servers, [f"{problem} Its tools are left out." for problem in problems]


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, str(path))
    if len(text) > _MAX_FILE_CHARS:
        raise ToolrelayError(
            f"{path} is over {_MAX_FILE_CHARS:,} characters. Copy its servers to a new file."
        )
    try:
        # Editors allow comments and trailing commas in this file.
        document, mistake, at = json5.parse(
            text or "{}", object_pairs_hook=_without_repeats, parse_float=_read_float
        )
    except RecursionError:
        raise ToolrelayError(f"{path} is nested too deeply.") from None
    except ToolrelayError as error:
        raise ToolrelayError(f"{path}: {error}") from None
    if mistake:  # The parser's own message quotes the text, which may be part of a token.
        raise ToolrelayError(
            f"{path}, {_place(text, at)}: not JSON. Look there for a missing comma, quote or "
            "bracket."
        )
    for at in _lone_backslashes(text):
        raise ToolrelayError(f"{path}, {_place(text, at)}: write this backslash twice, as \\\\.")
    return document if isinstance(document, dict) else {}


def _place(text: str, at: int) -> str:
    line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
    return f"line {line}, column {column}"


def _lone_backslashes(text: str) -> Iterator[int]:
    """JSON refuses them, and the parser would drop them from a pattern, a path or a password."""
    for found in _STRING_OR_COMMENT.finditer(text):
        if found["quote"]:
            escapes = _ESCAPE.finditer(text, *found.span())
            yield from (each.start() for each in escapes if each["unknown"])


def _read_float(text: str) -> float:
    if repr(number := float(text)) == text:
        return number
    written = _Written(number)
    written.text = text
    return written


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ToolrelayError(f'Duplicate key "{name}": write it once.')
        fields[name] = value
    return fields


def _read_server(name: str, entry: object, path: Path, inputs: object) -> McpTools | None:
    """None for a server that is switched off."""
    if not isinstance(entry, dict):
        raise ToolDefinitionError('it must be an object, with "command" or "url".')
    entry = {field: value for field, value in entry.items() if value is not None}
    for field in ("disabled", "enabled"):
        if not isinstance(entry.get(field, False), bool):
            raise ToolDefinitionError(f"{field} must be true or false.")
    if entry.get("disabled") or entry.get("enabled") is False:
        return None
    tools = read_other_fields(entry, str(path), name)
    server = mcp_tools(name=name, **_read_arguments(entry, path.absolute().parent, inputs))
    return replace(server, allow_lists=tools.only, exclude=[*server.exclude, *tools.never])


def _read_arguments(entry: Mapping[str, Any], folder: Path, inputs: object) -> dict[str, Any]:
    _check_type(entry)
    given = _read_options(entry.get("toolrelay", {}))
    environment = Environment(entry, inputs, folder)
    fill = environment.fill
    if isinstance(env := entry.get("env", {}), dict):
        environment.add({name: _as_text(value) for name, value in env.items() if value is not None})
        env = environment.own if "command" in entry else env
    if isinstance(headers := entry.get("headers"), dict):
        headers = {name: fill(_as_text(it)) for name, it in headers.items() if it is not None}
    if isinstance(for_listing := given.get("list_headers"), dict):
        given["list_headers"] = {name: fill(it) for name, it in for_listing.items()}
    if "command" in entry:
        command = entry["command"].strip() if type(entry["command"]) is str else entry["command"]
        words = command if isinstance(command, list) else [command]
        words = [*words, *map(_as_text, _list(entry, "args"))]
        given["command"] = [fill(word, is_argument=True) for word in words]
    cwd = fill(entry.get("cwd") or None)
    is_relative = isinstance(cwd, str) and not cwd.startswith(("~", "$"))
    return given | {
        "url": next((fill(entry[field]) for field in URLS if field in entry), None),
        "headers": headers,
        "env": env,
        "cwd": folder / cwd if is_relative else cwd,
    }


def _check_type(entry: Mapping[str, Any]) -> None:
    if re.sub(r"[-_]", "", str(entry.get("type", "stdio")).lower()) not in _TYPES:
        raise ToolDefinitionError(
            'type must be "stdio" or "http". The older SSE transport is not supported: use the '
            "server's streamable HTTP address, which usually ends in /mcp."
        )


def _read_options(given: object) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ToolDefinitionError('toolrelay must be an object, like {"approval": true}.')
    for field in given.keys() & _BESIDE_OPTIONS:
        raise ToolDefinitionError(f"there is no option {field}.")
    options = _with_classes(given)
    if isinstance(overrides := options.get("overrides"), dict):
        options["overrides"] = {
            pattern: _with_classes(each) if isinstance(each, dict) else each
            for pattern, each in overrides.items()
        }
    return options


def _with_classes(given: dict[str, Any]) -> dict[str, Any]:
    options = dict(given)
    for name, kind in _CLASSES.items():
        if isinstance(fields := options.get(name), dict):
            try:
                options[name] = kind(**fields)
            except TypeError:
                known = ", ".join(field for field in kind.__annotations__ if field != "_")
                raise ToolDefinitionError(f"the fields of {name} are {known}.") from None
    return options


def _list(entry: Mapping[str, Any], field: str) -> list[Any]:
    if not isinstance(found := entry.get(field, []), list):
        raise ToolDefinitionError(f"{field} must be a list.")
    return found


def _as_text(value: object) -> object:
    """People write a port or a flag without quotes."""
    if isinstance(value, str):  # The parser leaves an escaped emoji in two halves.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if isinstance(value, _Written):
        return value.text
    return json.dumps(value) if isinstance(value, int | float) else value

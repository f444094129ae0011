"""The fields that other apps write in an `mcpServers` file.

One that restricts is honoured or refused. Any other that toolrelay does not use is logged.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import structlog

from ....errors import ToolDefinitionError
from ....spelling import nearest
from ...options import Options

log = structlog.get_logger()

SECTIONS = ("mcpServers", "servers")
URLS = ("httpUrl", "url", "serverUrl")
"""In order of preference. Beside `httpUrl`, Gemini CLI's `url` is for the older SSE transport."""
_READ = (
    *("command", "args", "env", "envFile", "cwd"),
    *("headers", "type", "disabled", "enabled", "toolrelay"),
)
# Without `timeout`, which several apps have, each in its own unit.
_OURS = {
    *Options.__annotations__,
    *("prefix", "include", "exclude", "overrides", "list_headers", "session", "per_worker"),
} - {"timeout"}

# The names below also match in another case, and with `_` or `-` between their words.
_ONLY_TOOLS = ("tools", "allowedTools", "includeTools", "enabledTools")
_NOT_TOOLS = ("excludeTools", "disabledTools", "disallowedTools", "blockedTools", "deniedTools")
_ONLY_SERVERS = ("mcp.allowed", "allowMCPServers", "allowedMcpServers", "enabledMcpjsonServers")
_NOT_SERVERS = (
    *("mcp.excluded", "excludeMCPServers", "deniedMcpServers"),
    *("disabledMcpjsonServers", "disabledMcpServers", "disabledServers"),
)
_LABELS = ("$schema", "//", "comment", "description", "name", "title", "version", "inputs")
_ONLY_PERMIT = (
    *("autoApprove", "autoApproveTools", "autoApprovedTools", "alwaysAllow", "trust"),
    "enableAllProjectMcpServers",
)

_PERMITS = re.compile(
    r"allow|enabl|inclu|permit|whitelist|expose|access$|network$|write|roots?$|tools|^core$|"
    r"^(is)?active$"
)
"""Such a field restricts unless it is true, since false or an empty list permits nothing."""
_FORBIDS = re.compile(
    r"sandbox|isolat|readonly|den(y|ied)|block|blacklist|exclu|disab|disallow|forbid|restrict|"
    r"hid(e|den)|filter|permission|polic|approv|confirm"
)
"""Such a field restricts unless it is false or empty."""
_RESTRICTS_ALL = re.compile(r"^(sandbox|readonly|permission|polic|disabled$)|(tools|servers)$")
"""At the top of the file. That is narrower, since an app keeps its other settings there."""


class Restrictions(NamedTuple):
    only: list[list[str]]
    """A name must be in each of these lists."""
    never: list[str]


def read_top_level(document: Mapping[str, Any], path: str) -> tuple[Restrictions, list[str]]:
    """Which servers may be used, and the tools that none of them may offer."""
    fields = {name: value for name, value in document.items() if name not in SECTIONS}
    for section in ("mcp", "tools"):  # Gemini CLI's.
        if isinstance(inner := fields.get(section), dict):
            del fields[section]
            fields |= {f"{section}.{name}": value for name, value in inner.items()}
    servers = _take(fields, _ONLY_SERVERS, _NOT_SERVERS)
    tools = _take(fields, (), (*_NOT_TOOLS, "tools.exclude"))
    for field, value in fields.items():
        if field == "toolrelay" or field in _OURS:
            raise ToolDefinitionError(
                f'{field} applies to one server. Options go in its "toolrelay": {{...}}.'
            )
        section, _, name = field.rpartition(".")
        if (section or _RESTRICTS_ALL.search(_plain(name))) and _restricts(name, value):
            raise _cannot_enforce(field)
    _log_unused(fields, file=path)
    return servers, tools.never


def read_other_fields(entry: Mapping[str, Any], path: str, server: str) -> Restrictions:
    """Which of a server's tools may be offered."""
    fields = {name: value for name, value in entry.items() if name not in (*_READ, *URLS)}
    tools = _take(fields, _ONLY_TOOLS, _NOT_TOOLS)
    known = (*_READ, *URLS, *_ONLY_TOOLS, *_NOT_TOOLS)
    for field, value in fields.items():
        if field in _OURS:
            raise ToolDefinitionError(f'{field} belongs inside "toolrelay": {{...}}.')
        if close := nearest(field, known, similarity=0.8):
            raise ToolDefinitionError(f"there is no field {field}. Did you mean {close}?")
        inner = value if isinstance(value, dict) and "auth" not in field.lower() else {}
        if _restricts(field, value) or any(_restricts(*each) for each in inner.items()):
            raise _cannot_enforce(field)
    _log_unused(fields, file=path, server=server)
    own = f"mcp__{server}__"  # As Claude Code names a tool.
    return tools._replace(only=[[name.removeprefix(own) for name in each] for each in tools.only])


def _take(fields: dict[str, Any], only: Collection[str], never: Collection[str]) -> Restrictions:
    """Remove these lists from `fields`."""
    found = Restrictions([], [])
    for field in [name for name in fields if _is_among(name, (*only, *never))]:
        if (names := fields.pop(field)) is None:
            continue
        if names == "*":
            names = ["*"]
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ToolDefinitionError(f'{field} must be a list of names, like ["a", "b"].')
        if _is_among(field, only):
            found.only.append(names)
        else:
            found.never.extend(names)
    return found


def _restricts(field: str, value: object) -> bool:
    name = _plain(field)
    if value is None or _is_among(field, _ONLY_PERMIT):
        return False
    if _FORBIDS.search(name):
        return bool(value) and value != "never"
    return bool(_PERMITS.search(name)) and value is not True


def _cannot_enforce(field: str) -> ToolDefinitionError:
    return ToolDefinitionError(
        f"{field} looks like a restriction, and toolrelay cannot enforce it. Remove it, and use "
        'a server\'s "allowedTools" or "disabledTools" to choose tools, its "toolrelay": '
        '{"approval": true} to ask a person, or a container in its "command" as a sandbox.'
    )


def _log_unused(fields: Collection[str], **where: str) -> None:
    if unused := [field for field in fields if not _is_among(field, _LABELS)]:
        remedy = 'These have no effect. Set timeout or approval in a server\'s "toolrelay": {...}.'
        log.warning("mcp.fields_ignored", **where, fields=unused, remedy=remedy)


def _is_among(field: str, names: Collection[str]) -> bool:
    return _plain(field) in map(_plain, names)


def _plain(field: str) -> str:
    return re.sub(r"[-_ ]", "", field).lower()

"""`mcp_tools`: which of a server's tools are offered, under which names, with which options."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Literal, Unpack, cast, get_args
from urllib.parse import urlsplit

from ....errors import ToolDefinitionError
from ....jsontext import digest
from ....records.policy import SessionPolicy
from ...options import Dedupe, Options, check_options
from ...sessions import IDLE_SECONDS
from .address import Address, at_url, of_program

_MAX_NAME_CHARS = 64
_PROCESSES_PER_WORKER = 16
_CONNECTIONS_PER_WORKER = 256

Session = Literal["customer", "conversation", "shared"]


@dataclass(frozen=True, eq=False, kw_only=True)
class McpTools:
    """The tools of one MCP server. Made by `mcp_tools`, and listed when a worker starts."""

    name: str
    """What logs and `doctor` call the server."""
    address: Address
    prefix: str
    include: Sequence[str]
    exclude: Sequence[str]
    options: Options
    overrides: Mapping[str, Options]
    session: Session
    per_worker: int
    is_named: bool
    """Or else its name is that of its host or its program, which other servers may share."""
    allow_lists: Sequence[Sequence[str]] = ()
    """From other apps' fields in a file. A tool must match each of them, and `include` too."""

    @property
    def queues(self) -> set[str]:
        own = self.options.get("queue", "default")
        return {own, *(options.get("queue", own) for options in self.overrides.values())}

    def options_for(self, tool: str) -> Options:
        merged = self.options.copy()
        for pattern, options in self.overrides.items():
            if fnmatchcase(tool, pattern):
                merged.update(options)
        return merged

    def session_on(self, queue: str) -> SessionPolicy:
        """Its name tells this server's sessions from any other's, across the fleet."""
        name, address = self.name, self.address
        if not self.is_named:
            name += "-" + digest(urlsplit(address.url or "").path, list(address.command[1:]))[:6]
        if self.prefix.strip("_-") not in ("", self.name):
            name += f"/{self.prefix}"
        return SessionPolicy(
            name=name if queue == "default" else f"{name}@{queue}",
            idle=IDLE_SECONDS,
            per_worker=self.per_worker,
            parallel=self.session == "customer",
        )

    def names_for(self, listed: Collection[str]) -> dict[str, str]:
        """For each tool that is offered, by the server's name for it: the name that models get."""
        excluded = {name for pattern in self.exclude for name in self._excluded(pattern, listed)}
        offered = [
            name
            for name in listed
            if name not in excluded
            and all(_matches(name, each) for each in (self.include, *self.allow_lists))
        ]
        plain = {name: self.prefix + re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in offered}
        counts = Counter(plain.values())
        names = {}
        for name, mapped in plain.items():
            is_ambiguous = counts[mapped] > 1 and mapped != self.prefix + name
            if is_ambiguous or len(mapped) > _MAX_NAME_CHARS:
                mapped = f"{mapped[: _MAX_NAME_CHARS - 9]}_{digest(name)[:8]}"
            names[name] = mapped
        return names

    def unmatched(self, listed: Collection[str]) -> list[str]:
        patterns = [*self.include, *chain(*self.allow_lists), *self.overrides]
        missed = [p for p in patterns if not any(fnmatchcase(name, p) for name in listed)]
        missed += [p for p in self.exclude if not self._excluded(p, listed)]
        return list(dict.fromkeys(missed))

    def _excluded(self, pattern: str, listed: Collection[str]) -> list[str]:
        """A tool that someone meant to leave out must not be offered because of a prefix."""
        server = self.name
        for prefix in ("", self.prefix, f"mcp__{server}__", f"{server}__", f"{server}_"):
            if found := [n for n in listed if fnmatchcase(n, pattern.removeprefix(prefix))]:
                return found
        return []


def mcp_tools(
    *,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    list_headers: Mapping[str, str] | None = None,
    command: Sequence[str | os.PathLike[str]] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    name: str | None = None,
    prefix: str = "",
    include: Sequence[str] = ("*",),
    exclude: Sequence[str] = (),
    overrides: Mapping[str, Options] | None = None,
    session: Session = "customer",
    per_worker: int | None = None,
    **options: Unpack[Options],
) -> McpTools:
    """The tools of an MCP server, for a variable in a worker's module. Give `url` or `command`.

    A character that models do not accept in a tool's name becomes `_`. A name that is then too long
    or taken ends with a short hash. A rule of a schema that cannot be mended goes to the model in
    words, and only the server enforces it. A tool that a server adds to only one customer's
    connection is not offered. A server that is silent for 60 seconds after a call was cut off is
    closed.

    Args:
        url: Of a server that speaks streamable HTTP.
        headers: May hold `${VARIABLE}` and `${secrets.NAME}`, as `env` may.
        list_headers: For listing the tools, which happens outside any run and its secrets.
        command: The program and its arguments, for a server that speaks over stdio.
        name: What logs and `doctor` call the server. By default, its host or its program.
        prefix: Goes before the name of each tool.
        include: Patterns of the tools to offer. This and the next two go by the server's names.
        exclude: Patterns of the tools to leave out.
        overrides: Options for the tools that match each pattern. The last match wins.
        session: Who gets a process or connection of their own. "shared" is only for a server that
            remembers nothing between calls.
        per_worker: How many of those a worker may have. By default, 16 processes or 256
            connections.
        options: Those of `tool`, for all its tools. The server's own hints change none.
    """
    try:
        if (url is None) == (command is None):
            raise ToolDefinitionError("give either url or command.")
        if (env or cwd) if url else (headers or list_headers):
            raise ToolDefinitionError("headers go with a url, and env and cwd with a command.")
        address = at_url(url, headers, list_headers) if url else of_program(command, env, cwd)
        is_named = bool(name)
        name = name or (urlsplit(address.url).hostname if address.url else None)
        if per_worker is None:
            per_worker = _CONNECTIONS_PER_WORKER if url else _PROCESSES_PER_WORKER
        source = McpTools(
            name=name or Path(address.command[0]).name,
            address=address,
            prefix=prefix,
            include=include,
            exclude=exclude,
            options=options,
            overrides={} if overrides is None else overrides,
            session=session,
            per_worker=per_worker,
            is_named=is_named,
        )
        _check(source)
    except ToolDefinitionError as error:
        subject = f"MCP server {name!r}" if name else "mcp_tools"
        raise ToolDefinitionError(f"{subject}: {error}") from None
    return source


def _check(source: McpTools) -> None:
    if not (isinstance(source.prefix, str) and re.fullmatch(r"[\w-]{0,32}", source.prefix, re.A)):
        raise ToolDefinitionError("prefix must be up to 32 ASCII letters, digits, _ and -.")
    if source.session not in get_args(Session):
        raise ToolDefinitionError('session must be "customer", "conversation" or "shared".')
    if type(source.per_worker) is not int or source.per_worker < 1:
        raise ToolDefinitionError("per_worker must be a whole number, 1 or more.")
    for field, patterns in (("include", source.include), ("exclude", source.exclude)):
        if not (isinstance(patterns, list | tuple) and all(isinstance(p, str) for p in patterns)):
            raise ToolDefinitionError(f'{field} must be a list of patterns, like ["get_*"].')
    if not isinstance(source.overrides, Mapping) or not all(
        isinstance(pattern, str) and isinstance(options, Mapping)
        for pattern, options in source.overrides.items()
    ):
        raise ToolDefinitionError(
            'overrides must map patterns to options, like {"get_*": {"idempotent": true}}.'
        )
    _check_options(source.options)
    for pattern, options in source.overrides.items():
        try:
            _check_options(cast(Options, {**source.options, **options}))
        except ToolDefinitionError as error:
            raise ToolDefinitionError(f"overrides for {pattern!r}: {error}") from None
    every = (source.options, *source.overrides.values())
    if source.session == "conversation" and any(each.get("cache") for each in every):
        raise ToolDefinitionError(
            "a result that depends on a conversation's session is not right for another call. "
            'Drop cache or session="conversation".'
        )
    if source.session == "conversation" and len(source.queues) > 1:
        raise ToolDefinitionError(
            "a conversation's session lives on one worker, so give all its tools the same queue."
        )


def _check_options(options: Options) -> None:
    """The arguments that `dedupe` names are checked once each tool's schema is known."""
    for field in options.keys() & {"session", "per_worker"}:
        raise ToolDefinitionError(f"{field} applies to the whole server. Move it out of overrides.")
    if options.get("deferred"):
        raise ToolDefinitionError("an MCP server cannot complete a call later, so drop deferred.")
    dedupe = options.get("dedupe")
    names = dedupe.arguments if isinstance(dedupe, Dedupe) else dedupe
    check_options(options, names if isinstance(names, list | tuple) else (), ())


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)

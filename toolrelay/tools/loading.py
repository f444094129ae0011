"""Finding the tools of the user's modules, and entering their lifespans."""

import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import GetSetDescriptorType, ModuleType
from typing import Any

import structlog

from ..errors import ToolDefinitionError, ToolrelayError
from ..records import LimitPolicy
from .definition import Tool, wrapped_tool
from .importing import import_tools_module
from .parameters.signature import signature_of
from .sources.mcp import McpTools

log = structlog.get_logger()

Lifespan = Callable[[], Any]

_LIFESPAN_FORM = (
    "Write `async def lifespan():` under `@contextlib.asynccontextmanager`, and yield once."
)


@dataclass(frozen=True)
class Toolbox:
    tools: dict[str, Tool[..., Any]]
    lifespans: dict[Lifespan, list[str]]
    """Each with the names of the tools whose state it yields."""
    servers: list[McpTools] = field(default_factory=list)
    """Their tools are not in `tools`, since only a running server can list them."""
    problems: list[str] = field(default_factory=list)
    """Why some of a file's servers cannot be used."""

    @property
    def queues(self) -> set[str]:
        own = {tool.spec.queue for tool in self.tools.values()}
        return own.union(*(server.queues for server in self.servers))

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[dict[str, Any]]:
        """Enter each lifespan once. Gives every tool's `ctx.state`, by the tool's name."""
        states: dict[str, Any] = dict.fromkeys(self.tools)
        async with AsyncExitStack() as stack:
            for lifespan, names in self.lifespans.items():
                states.update(dict.fromkeys(names, await _enter(stack, lifespan)))
            yield states


def load_tools(modules: Sequence[str]) -> Toolbox:
    """Import each module, a dotted name or a file, and gather the tools that it holds.

    A `.json` file in place of a module lists MCP servers.

    It looks at a module's own names, inside its lists, tuples and dicts, and at the methods and
    attributes of its instances. It looks no deeper, so `self.tools = [...]` is not found.
    """
    if not modules:
        raise ToolrelayError("Name at least one module of tools, as a dotted name or a .py file.")
    tools: dict[str, Tool[..., Any]] = {}
    sources: dict[str, str] = {}
    lifespans: dict[Lifespan, list[str]] = {}
    servers: list[McpTools] = []
    problems: list[str] = []
    for target in dict.fromkeys(modules):
        if _is_server_file(target):
            from .sources.mcp.file import read_servers

            usable, left_out = read_servers(Path(target))
            for problem in left_out:
                log.error("mcp.server_left_out", detail=problem)
            servers, problems = servers + usable, problems + left_out
            continue
        module = import_tools_module(target)
        held = [item for _, items in _variables(module) for item in items if type(item) is McpTools]
        servers += held
        found = list(_tools_of(module))
        _check_none_is_hidden(module, [tool for _, tool in found])
        idle = _classes_without_instance(module, [tool for _, tool in found])
        if not (found or held):
            remedy = (
                f"Its tools are methods, so make an instance there: `it = {idle[0]}()`."
                if idle
                else "Put @tool on a function there, or import some tools into it."
            )
            raise ToolrelayError(f"{target} has no tools. {remedy}")
        for name in idle:
            log.warning("tools.class_without_instance", module=target, name=name)

        if shared := _lifespan_of(module):
            lifespans.setdefault(shared, [])
        for attribute, tool in found:
            source = f"{attribute} in {target}"
            if tool.name in tools:
                if not _same(tools[tool.name], tool):
                    raise ToolDefinitionError(
                        f"Two tools are named {tool.name}: {sources[tool.name]}, and {source}. "
                        "Give one another name with name=."
                    )
                continue
            tools[tool.name], sources[tool.name] = tool, source
            if lifespan := _own_lifespan(tool) or shared:
                lifespans.setdefault(lifespan, []).append(tool.name)
    _check_sessions(tools.values())
    _check_limits_agree(tools, servers)
    return Toolbox(tools, lifespans, list(dict.fromkeys(servers)), problems)


def _check_sessions(tools: Iterable[Tool[..., Any]]) -> None:
    firsts: dict[str, Tool[..., Any]] = {}
    for tool in tools:
        if (kind := tool.spec.session) is None:
            continue
        first = firsts.setdefault(kind.name, tool)
        if first._behaviour.session is not tool._behaviour.session:
            raise ToolDefinitionError(
                f"Two sessions are named {kind.name}: that of {first.name}, and that of "
                f"{tool.name}. Rename one of the two functions."
            )
        if first.spec.queue != tool.spec.queue:
            raise ToolDefinitionError(
                f"{first.name} and {tool.name} share the session {kind.name}, which lives on one "
                "worker. Give them the same queue."
            )


def files_of(modules: Sequence[str]) -> list[Path]:
    """The file of each module or list of servers, once `load_tools` has loaded them."""
    names = (
        target
        if _is_server_file(target)
        else getattr(import_tools_module(target), "__file__", None)
        for target in modules
    )
    return [Path(name) for name in names if name]


def _check_limits_agree(tools: dict[str, Tool[..., Any]], servers: list[McpTools]) -> None:
    users = [(f"the tool {name}", tool.spec.limit) for name, tool in tools.items()]
    users += [
        (f"the MCP server {server.name}", LimitPolicy(**vars(given)))
        for server in servers
        for options in (server.options, *server.overrides.values())
        if (given := options.get("limit"))
    ]
    first: dict[str, tuple[str, LimitPolicy]] = {}
    for user, limit in users:
        if limit is None:
            continue
        other_user, other = first.setdefault(limit.name, (user, limit))
        if other != limit:
            raise ToolDefinitionError(
                f"The limit {limit.name!r} is defined twice: {other_user} has {other.in_words()}, "
                f"and {user} has {limit.in_words()}. Give both the same Limit, or rename one."
            )


def _is_server_file(target: str) -> bool:
    """A name such as `shop.json` may also be the module `json` of a package."""
    has_the_suffix = target.lower().endswith((".json", ".jsonc"))
    return has_the_suffix and ("/" in target or target == "mcp.json" or Path(target).exists())


def _variables(module: ModuleType) -> Iterator[tuple[str, list[Any]]]:
    """The name of each, with its value and whatever that holds."""
    for attribute, value in list(vars(module).items()):
        if attribute.startswith("__"):
            continue
        # By `type`, as `isinstance` would wake lazy proxies such as Django's settings.
        held = [value]
        if issubclass(type(value), dict):
            held += dict.values(value)
        elif issubclass(type(value), list | tuple | set | frozenset):
            held += value
        yield attribute, held


def _tools_of(module: ModuleType) -> Iterator[tuple[str, Tool[..., Any]]]:
    for attribute, held in _variables(module):
        methods = {kind: _methods(kind) for kind in set(map(type, held))}
        for item in held:
            if type(item) is Tool and item._needs_instance:
                raise ToolDefinitionError(
                    f"Tool {item.name!r} takes self, but {attribute} in {module.__name__} has no "
                    "instance. Make one there, or remove self."
                )
            if type(item) is Tool:
                yield attribute, item
            for name in methods[type(item)]:
                yield f"{attribute}.{name}", getattr(item, name)
            for name, member in _attributes(item):
                if type(member) is Tool and not member._needs_instance:
                    yield f"{attribute}.{name}", member


def _attributes(item: object) -> list[tuple[str, object]]:
    """Those of a plain instance. A callable may be a decorator, which must not be bypassed."""
    if callable(item) or issubclass(type(item), ModuleType):
        return []
    # Not `vars`: a lazy proxy has a property of this name.
    slot = next((vars(k)["__dict__"] for k in type(item).__mro__ if "__dict__" in vars(k)), None)
    return list(slot.__get__(item).items()) if type(slot) is GetSetDescriptorType else []


def _methods(kind: type) -> dict[str, Tool[..., Any]]:
    members = {name: member for base in kind.__mro__[::-1] for name, member in vars(base).items()}
    members = {
        name: member.__func__ if type(member) is staticmethod else member
        for name, member in members.items()
    }
    return {name: member for name, member in members.items() if type(member) is Tool}


def _check_none_is_hidden(module: ModuleType, found: list[Tool[..., Any]]) -> None:
    """A decorator above `@tool` leaves a plain function, which would silently not be served."""
    served = {tool.name for tool in found}
    values = list(vars(module).values())
    classes = [kind for kind in values if issubclass(type(kind), type)]
    for value in [*values, *(member for kind in classes for member in vars(kind).values())]:
        if type(value) in (Tool, staticmethod):
            continue
        if (hidden := wrapped_tool(value)) and hidden.name not in served:
            raise ToolDefinitionError(
                f"Tool {hidden.name!r} in {module.__name__} is hidden by a decorator above it. "
                "Put @tool on top, and the others below it."
            )


def _classes_without_instance(module: ModuleType, found: list[Tool[..., Any]]) -> list[str]:
    served = {tool.name for tool in found}
    return [
        name
        for name, value in vars(module).items()
        if issubclass(type(value), type)
        and value.__module__ == module.__name__
        and any(tool.name not in served for tool in _methods(value).values())
    ]


def _same(first: Tool[..., Any], second: Tool[..., Any]) -> bool:
    """One definition, reached twice. Bound methods are equal only on the same instance."""
    return first.spec is second.spec and first._function == second._function


def _lifespan_of(module: ModuleType) -> Lifespan | None:
    lifespan: Lifespan | None = vars(module).get("lifespan")
    if lifespan is None or isinstance(lifespan, Tool | ModuleType):
        return None
    inner = inspect.unwrap(lifespan)
    if not _takes_nothing(lifespan):
        problem = "must be a function without parameters"
    elif inspect.iscoroutinefunction(inner) or inspect.isgeneratorfunction(inner):
        problem = "must be an async context manager"
    else:
        return lifespan
    raise ToolDefinitionError(f"lifespan in {module.__name__} {problem}. {_LIFESPAN_FORM}")


def _own_lifespan(tool: Tool[..., Any]) -> Lifespan | None:
    """A tool that was imported from another module still expects that module's state."""
    home = sys.modules.get(tool.__module__)
    # One with parameters, in a module that we were not given, is for another framework.
    return _lifespan_of(home) if home and _takes_nothing(vars(home).get("lifespan")) else None


def _takes_nothing(function: Any) -> bool:
    try:
        signature_of(function).bind()
    except (TypeError, ValueError):
        return False
    return True


async def _enter(stack: AsyncExitStack, lifespan: Lifespan) -> Any:
    where = f"lifespan in {lifespan.__module__}"
    try:
        bare = inspect.isasyncgenfunction(lifespan)
        manager = asynccontextmanager(lifespan)() if bare else lifespan()
        if isinstance(manager, AbstractAsyncContextManager):
            return await stack.enter_async_context(manager)
    except (Exception, SystemExit) as error:
        raise ToolrelayError(f"{where} raised {type(error).__name__}: {error}") from error
    raise ToolDefinitionError(f"{where} must be an async context manager. {_LIFESPAN_FORM}")

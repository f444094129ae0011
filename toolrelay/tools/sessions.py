"""`@session`: state that lasts from one call of a conversation to the next."""

import functools
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, overload

from ..errors import ToolDefinitionError
from ..records.outcome import SessionState
from ..records.policy import SessionPolicy
from .context import ToolContext
from .option_types import Count, Seconds, check, wrong
from .parameters.signature import Signature

Opener = Callable[..., Iterator[Any] | AsyncIterator[Any]]

IDLE_SECONDS = 900
_FORM = "Write a function that opens it, yields it once, and closes it in `finally`."
_NOT_WITH_A_SESSION = {
    "batch": "a batch holds the calls of many conversations",
    "cache": "a cache would answer without looking at the conversation's state",
}


class Session:
    """A kind of session. Made by `session`, and still callable as it was."""

    def __init__(self, function: Opener, policy: SessionPolicy, context_names: list[str]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.policy = policy
        self.is_async = inspect.isasyncgenfunction(function)
        self._function = function
        self._context_names = context_names

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def generator(self, context: ToolContext) -> Any:
        return self._function(**dict.fromkeys(self._context_names, context))

    def __repr__(self) -> str:
        return f"<Session {self.policy.name}>"


@overload
def session(function: Opener, /, *, idle: float = ..., per_worker: int = ...) -> Session: ...
@overload
def session(*, idle: float = ..., per_worker: int = ...) -> Callable[[Opener], Session]: ...
def session(
    function: Opener | None = None,
    /,
    *,
    idle: float = IDLE_SECONDS,
    per_worker: int = 8,
    **unknown: object,
) -> Session | Callable[[Opener], Session]:
    """Make a generator, plain or async, a session for `@tool(session=...)`.

    Each conversation gets its own, on one worker. What the generator yields is `ctx.session`. It
    may take a `ToolContext`, which is that of the call that opens it.

    Across the fleet it goes by its function's name. If the generator raises, the call is tried
    again. Approval hooks and validators run earlier, and have no session.

    It closes when it is idle, to make room, when its worker stops or lacks the tool that is called,
    and at an erasure. The code after `yield` has 10 seconds. Every call that the model asked for
    before it learnt of that ends as `session_lost`, even an idempotent one. On `/mcp` and in
    `call_tools`, the loss is remembered only for TOOLRELAY_RETENTION_SECONDS.

    It lives in the worker's process. Under `prefork` it has a process of its own, which is killed
    if a tool will not stop, and to which `--max-tasks-per-child` and `--max-memory-per-child` do
    not apply. The programs that it starts end with the worker. A worker with a session is not idle
    for `--exit-when-idle`.

    Args:
        idle: Seconds without a call, after which it is closed.
        per_worker: How many a worker may have open.

    Raises:
        ToolDefinitionError: Says what is wrong with the definition.
    """
    scope = sys._getframe(1).f_locals

    def decorate(function: Opener) -> Session:
        try:
            for name in unknown:
                raise ToolDefinitionError(f"there is no option {name}, only idle and per_worker.")
            return _define(function, idle, per_worker, scope)
        except ToolDefinitionError as error:
            label = getattr(function, "__name__", function)
            raise ToolDefinitionError(f"Session {label!r}: {error}") from None

    return decorate if function is None else decorate(function)


def _define(function: Opener, idle: float, per_worker: int, scope: Mapping[str, Any]) -> Session:
    if not callable(function):
        raise ToolDefinitionError("give the options by keyword: @session(idle=900).")
    if not _is_generator(function):
        if _is_generator(inspect.unwrap(function)):
            raise ToolDefinitionError(
                "@session goes right on the generator. Remove @contextmanager, or whatever other "
                "decorator is below it."
            )
        raise ToolDefinitionError(f"it must be a generator. {_FORM}")
    if not hasattr(function, "__name__"):
        raise ToolDefinitionError(f"it must be a function, whose name it takes. {_FORM}")
    check("idle", idle, Seconds)
    check("per_worker", per_worker, Count)
    context_names = list(Signature(function, scope).context_names)
    try:
        inspect.signature(function).bind(**dict.fromkeys(context_names))
    except TypeError:
        raise ToolDefinitionError(
            "it gets no arguments, so its only parameter can be `ctx: ToolContext`."
        ) from None
    policy = SessionPolicy(name=function.__name__, idle=idle, per_worker=per_worker)
    return Session(function, policy, context_names)


def check_session(given: object, options: Mapping[str, object]) -> SessionPolicy:
    """For a tool with these options."""
    if not isinstance(given, Session):
        raise wrong("session", "a generator under @session", given)
    for option, why in _NOT_WITH_A_SESSION.items():
        if options.get(option):
            raise ToolDefinitionError(f"{why}, so it cannot have a session. Drop one of the two.")
    return given.policy


def _is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


class SessionGone(Exception):
    """What the session held is lost, and the call was not made."""


class Watched:
    """A session's value that knows what has become of it."""

    @property
    def state(self) -> SessionState | None:
        raise NotImplementedError

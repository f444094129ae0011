"""Who is asking, and every rule about what they may see and do.

Each public method of the service takes a `Caller` and names its scopes with `@requires`. It gives
`caller.viewer` to the ledger, and `@requires` takes what is only for operators out of its answer.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, cast

from toolrelay.records import Call, CallPage, Customer, Run, Viewer
from toolrelay.records.visibility import without_exception

from ..engine.toolset import matches
from .errors import Forbidden

Scope = Literal["run", "approve", "operate", "monitor", "erase"]
READERS: tuple[Scope, ...] = ("run", "approve", "operate")
"""The scopes that may read runs, calls and the list of tools."""
WATCHERS: tuple[Scope, ...] = ("operate", "monitor")
"""The scopes that may read the fleet's figures, which hold nothing of any run."""

Operation = Callable[..., object]
"""A public method of the service, such as `Calls.approve`."""

_Part = TypeVar("_Part")
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_SCOPES: dict[Operation, tuple[Scope, ...]] = {}


@dataclass(frozen=True, slots=True, kw_only=True)
class Caller:
    name: str
    tenant: str
    scopes: frozenset[Scope]
    tools: list[str] | None = None
    """Names or patterns of the tools that this caller may use; None for all."""
    context: dict[str, Any] = field(default_factory=dict, repr=False)
    """Values that a request cannot override."""
    customer: str | None = None
    """The one customer that it acts for, if it is held to one."""

    @property
    def own(self) -> str | Customer:
        return self.tenant if self.customer is None else Customer(self.tenant, self.customer)

    @property
    def viewer(self) -> Viewer:
        """Whose records it may read and decide."""
        return None if "operate" in self.scopes and self.customer is None else self.own

    def customer_for(self, asked: str | None) -> str | None:
        """The customer of something that it starts, uploads or erases."""
        if self.customer is not None and asked not in (None, self.customer):
            raise Forbidden("This key acts only for another customer.")
        return self.customer or asked

    def may(self, operation: Operation) -> bool:
        return not self.scopes.isdisjoint(scopes_for(operation))

    def check_scope(self, *any_of: Scope) -> None:
        if self.scopes.isdisjoint(any_of):
            wanted = " or ".join(f"`{scope}`" for scope in any_of)
            raise Forbidden(f"This needs a key with the {wanted} scope.")

    def check_tool(self, tool: str) -> None:
        """A key may not make a call run unless it could have made that call itself."""
        if self.tools is not None and not matches(tool, self.tools):
            raise Forbidden("This needs a key whose `tools` include the call's tool.")


def requires(
    *any_of: Scope,
) -> Callable[
    [Callable[Concatenate[_Part, Caller, _Arguments], _Result]],
    Callable[Concatenate[_Part, Caller, _Arguments], _Result],
]:
    """Make a method raise `Forbidden` unless its caller has one of these scopes.

    Unless the caller may `operate`, the calls that it returns lose their exceptions.
    """

    def decorate(
        method: Callable[Concatenate[_Part, Caller, _Arguments], _Result],
    ) -> Callable[Concatenate[_Part, Caller, _Arguments], _Result]:
        is_async = inspect.iscoroutinefunction(method)

        @wraps(method)
        def checked(
            part: _Part, caller: Caller, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
        ) -> _Result:
            caller.check_scope(*any_of)
            answer = partial(method, part, caller, *args, **kwargs)
            if is_async and "operate" not in caller.scopes:
                return cast(_Result, _answer_without_exceptions(answer))
            return answer()

        _SCOPES[checked] = any_of
        return checked

    return decorate


async def _answer_without_exceptions(answer: Callable[[], Any]) -> object:
    return _without_exceptions(await answer())


def _without_exceptions(value: object) -> object:
    match value:
        case Call():
            return without_exception(value)
        case Run() | CallPage():
            lists = {name: items for name, items in value if isinstance(items, list) and items}
            calls = {name: items for name, items in lists.items() if isinstance(items[0], Call)}
            return value.model_copy(update={n: _without_exceptions(c) for n, c in calls.items()})
        case list():
            return [_without_exceptions(item) for item in value]
    return value


def scopes_for(operation: Operation) -> tuple[Scope, ...]:
    """The scopes of which a caller needs one."""
    return _SCOPES[operation]

"""The options of `@tool`, and the checks that they make sense together."""

import difflib
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any, TypedDict

from ..errors import ToolDefinitionError
from ..records import BreakerPolicy, Policy
from .context import ToolContext
from .parameters.signature import signature_of

DAY = 86400
_MAX_SECONDS = 366 * DAY
_MAX_COUNT = 10**9
_MAY_BE_NONE = ("queue_timeout", "deferred", "max_concurrency", "rate_limit")


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Ask a person before the tool runs. Both hooks may be `async`.

    Args:
        when: Given the validated arguments and the context, says if this call needs approval.
        preview: Given the same, writes what the person confirms, or raises `ToolError`.
        timeout: Seconds after which silence is a denial.
    """

    when: Callable[[dict[str, Any], ToolContext], bool | Awaitable[bool]] | None = None
    preview: Callable[[dict[str, Any], ToolContext], str | Awaitable[str]] | None = None
    timeout: float = DAY

    def __post_init__(self) -> None:
        _check_hook("Approval's when", self.when, "arguments", "context")
        _check_hook("Approval's preview", self.preview, "arguments", "context")
        check_seconds("Approval's timeout", self.timeout)


@dataclass(frozen=True, kw_only=True)
class Dedupe:
    """Run once for the same values, across all the conversations of a tenant.

    Args:
        arguments: The arguments that make two calls the same.
        context: The context values that must match too, such as an account's id.
        seconds: How long repeats get the first call's outcome.
        per_customer: Whether the run's `customer` must match too. If not, another customer's
            repeat is told that the call was made, and is not shown its result. It must be given
            where no context is named.
    """

    arguments: Sequence[str]
    context: Sequence[str] = ()
    seconds: float
    per_customer: bool | None = None

    def __post_init__(self) -> None:
        if self.per_customer is not None:
            _check_flag("Dedupe's per_customer", self.per_customer)
        _check_names("Dedupe's arguments", self.arguments)
        _check_names("Dedupe's context", self.context)
        check_seconds("Dedupe's seconds", self.seconds)
        if self.per_customer is None and not self.context:
            raise ToolDefinitionError(
                "A Dedupe that names no context needs per_customer. Say True if two customers can "
                "have the same values, such as an invoice number. Say False if a value may be used "
                "only once by anyone, such as a coupon."
            )


@dataclass(frozen=True, kw_only=True)
class Breaker:
    """Fail calls at once while the tool keeps failing.

    Args:
        failure_rate: The share of failures that opens it.
        min_calls: It stays closed until it has seen this many calls.
        cooldown: Seconds until one call is let through as a probe.
    """

    failure_rate: float = 0.5
    min_calls: int = 10
    cooldown: float = 30

    def __post_init__(self) -> None:
        if not (_is_number(self.failure_rate) and 0 < self.failure_rate <= 1):
            raise _wrong("Breaker's failure_rate", "above 0 and at most 1", self.failure_rate)
        _check_count("Breaker's min_calls", self.min_calls)
        check_seconds("Breaker's cooldown", self.cooldown)


class Options(TypedDict, total=False):
    """The keywords that `tool` and `http_tool` share. Times are in seconds."""

    strict: bool
    queue: str
    timeout: float
    queue_timeout: float | None
    idempotent: bool
    max_attempts: int
    dedupe: bool | Sequence[str] | Dedupe
    approval: bool | Approval
    return_direct: bool
    background: bool
    deferred: float | None
    max_concurrency: int | None
    rate_limit: str | None
    max_concurrency_per_customer: int | None
    rate_limit_per_customer: str | None
    breaker: Breaker | None
    render: Callable[[Any], str] | None
    max_result_chars: int


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    """Checked options: the policy that the fleet knows, and what only a worker needs."""

    policy: Policy
    dedupe: Dedupe | tuple[str, ...] | bool
    approval: Approval | None
    render: Callable[[Any], str] | None
    max_result_chars: int


def check_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ToolDefinitionError(
            "models accept only names of 1 to 64 ASCII letters, digits, _ and -. "
            "Give it one with name=."
        )
    return name


def check_options(
    options: Options, arguments: Collection[str], unsteady: Collection[str]
) -> Behaviour:
    """Fill in the defaults, for a tool that takes these arguments, some with unsteady defaults."""
    for unknown in options.keys() - Options.__optional_keys__:
        known = ["name", "description", *Options.__annotations__]
        close = difflib.get_close_matches(unknown, known, n=1)
        remedy = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(known)}."
        raise ToolDefinitionError(f"there is no option {unknown}. {remedy}")

    approval = options.get("approval", False)
    if not isinstance(approval, bool | Approval):
        raise _wrong("approval", "True or Approval(when=, preview=, timeout=)", approval)
    approval = Approval() if approval is True else approval

    _check_flag("strict", options.get("strict", False))
    render = options.get("render")
    _check_hook("render", render, "result")
    if iscoroutinefunction(render):
        raise ToolDefinitionError("render must be a plain function. Await in the tool itself.")
    if render and options.get("deferred"):
        raise ToolDefinitionError(
            "a deferred tool's result reaches no worker, so it cannot have render. "
            "Have the job send the text that the model should see."
        )
    max_result_chars = options.get("max_result_chars", 20_000)
    _check_count("max_result_chars", max_result_chars)

    dedupe = _dedupe(options.get("dedupe", False), arguments, unsteady)
    return Behaviour(
        policy=_policy(options, dedupe=bool(dedupe), approval=approval or None),
        dedupe=dedupe,
        approval=approval or None,
        render=render,
        max_result_chars=max_result_chars,
    )


def _policy(options: Options, *, dedupe: bool, approval: Approval | None) -> Policy:
    checks: dict[str, Callable[[str, Any], None]] = {
        "queue": _check_queue,
        "timeout": check_seconds,
        "queue_timeout": check_seconds,
        "idempotent": _check_flag,
        "max_attempts": _check_count,
        "return_direct": _check_flag,
        "background": _check_flag,
        "deferred": check_seconds,
        "max_concurrency": _check_count,
        "rate_limit": _check_rate,
        "max_concurrency_per_customer": _check_count,
        "rate_limit_per_customer": _check_rate,
    }
    given: dict[str, Any] = {}
    for name, check in checks.items():
        value = options.get(name)
        unset = value is None and name.startswith(_MAY_BE_NONE)
        if name in options and not unset:
            check(name, value)
            given[name] = value

    if given.get("background"):
        if given.get("return_direct"):
            raise ToolDefinitionError(
                "a background tool has no result yet when the run goes on, so it cannot be "
                "return_direct. Drop one of the two."
            )
        given.setdefault("queue_timeout", DAY)
    if (breaker := options.get("breaker")) is not None:
        if not isinstance(breaker, Breaker):
            raise _wrong("breaker", "Breaker(failure_rate=, min_calls=, cooldown=)", breaker)
        given["breaker"] = BreakerPolicy(**vars(breaker))
    if approval:
        given.update(approval=True, approval_timeout=approval.timeout)
    return Policy(dedupe=dedupe, **given)


def _dedupe(
    dedupe: bool | Sequence[str] | Dedupe, arguments: Collection[str], unsteady: Collection[str]
) -> Dedupe | tuple[str, ...] | bool:
    if isinstance(dedupe, bool):
        return dedupe
    if not isinstance(dedupe, Dedupe):
        _check_names("dedupe", dedupe)
        if not dedupe:
            raise ToolDefinitionError("dedupe=[] names no argument. Name some, or say True.")
        dedupe = tuple(sorted(dedupe))
    for name in dedupe.arguments if isinstance(dedupe, Dedupe) else dedupe:
        if name not in arguments:
            raise ToolDefinitionError(
                f"dedupe names {name!r}, which is not one of its arguments "
                f"({', '.join(arguments) or 'it has none'})."
            )
        if name in unsteady:
            raise ToolDefinitionError(
                f"dedupe names {name!r}, which has a default_factory, so all calls that leave it "
                "out would count as one. Make it required, or give it a plain default."
            )
    return dedupe


def _wrong(option: str, expected: str, value: object) -> ToolDefinitionError:
    return ToolDefinitionError(f"{option} must be {expected}, not {value!r}.")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def check_seconds(option: str, value: float) -> None:
    if not (_is_number(value) and 0 < value <= _MAX_SECONDS):
        raise _wrong(option, "a number of seconds, above 0 and up to a year", value)


def _check_count(option: str, value: int) -> None:
    if not (type(value) is int and 1 <= value <= _MAX_COUNT):
        raise _wrong(option, "a whole number from 1 to a billion", value)


def _check_flag(option: str, value: object) -> None:
    if not isinstance(value, bool):
        raise _wrong(option, "True or False", value)


def _check_queue(option: str, value: object) -> None:
    if not (isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", value)):
        raise _wrong(option, "1 to 64 ASCII letters, digits, _, . and -", value)


def _check_rate(option: str, value: object) -> None:
    if not (isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{0,8}/[smh]", value)):
        raise _wrong(option, 'like "10/s", "600/m" or "1000/h"', value)


def _check_names(option: str, value: object) -> None:
    if not (isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)):
        raise _wrong(option, 'a list of names, like ["order_id"]', value)


def _check_hook(option: str, hook: Callable[..., object] | None, *parameters: str) -> None:
    if hook is None:
        return
    try:
        signature_of(hook).bind(*parameters)
    except TypeError:
        raise _wrong(option, f"a function of ({', '.join(parameters)})", hook) from None
    except ValueError:
        pass  # Some builtins, `str` among them, have no signature to check.

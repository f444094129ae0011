"""The options of `@tool`, and the checks that they make sense together."""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from inspect import iscoroutinefunction
from typing import Any, TypedDict

from ..errors import ToolDefinitionError
from ..records import BreakerPolicy, LimitPolicy, Policy
from ..records.outcome import MAX_RESULT_CHARS
from ..records.transcript import CANCEL_CALL, READ_RESULT
from ..spelling import nearest
from .batches import Batch, batch_policy
from .caching import Cache, cache_policy
from .context import ToolContext
from .option_types import (
    DAY,
    Count,
    Flag,
    Names,
    QueueName,
    Rate,
    Seconds,
    Share,
    check,
    check_fields,
    wrong,
)
from .parameters.signature import signature_of
from .sessions import Session


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Ask a person before the tool runs. Both hooks may be `async`.

    A hook can run more than once for a call, and its `ctx.idempotency_key` is not the tool's.

    Args:
        when: Given the validated arguments and the context, says if this call needs approval.
        preview: Given the same, writes what the person confirms, or raises `ToolError`.
        timeout: Seconds after which silence is a denial.
    """

    when: Callable[[dict[str, Any], ToolContext], bool | Awaitable[bool]] | None = None
    preview: Callable[[dict[str, Any], ToolContext], str | Awaitable[str]] | None = None
    timeout: Seconds = DAY

    def __post_init__(self) -> None:
        _check_hook("Approval's when", self.when, "arguments", "context")
        _check_hook("Approval's preview", self.preview, "arguments", "context")
        check_fields(Approval, vars(self), "Approval's ")


@dataclass(frozen=True, kw_only=True)
class Dedupe:
    """Run once for the same values, across all the conversations of a tenant.

    Values are compared after validation, and leaving an argument out equals sending its default. A
    default that comes from a factory, such as `uuid4`, is not compared.

    Args:
        arguments: The arguments that make two calls the same.
        context: The context values that must match too, such as an account's id.
        seconds: How long repeats get the first call's outcome.
        per_customer: Whether the run's `customer` must match too. If not, another customer's
            repeat is told that the call was made, and is not shown its result. It must be given
            where no context is named.
    """

    arguments: Names
    context: Names = ()
    seconds: Seconds
    per_customer: Flag | None = None

    def __post_init__(self) -> None:
        check_fields(Dedupe, vars(self), "Dedupe's ")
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

    failure_rate: Share = 0.5
    min_calls: Count = 10
    cooldown: Seconds = 30

    def __post_init__(self) -> None:
        check_fields(Breaker, vars(self), "Breaker's ")


@dataclass(frozen=True)
class Limit:
    """One limit for all the tools that are given it, across the fleet.

    One worker cannot have two definitions of it. Where workers disagree, as during a deploy, the
    lowest values hold.

    Args:
        name: Tools in other modules and on other workers share it if they give the same name.
        rate_limit: Such as "10/s", "600/m" or "1000/h".
        max_concurrency: Calls at once. With neither, calls are held only while it is paused.
    """

    name: QueueName
    _: KW_ONLY
    rate_limit: Rate | None = None
    max_concurrency: Count | None = None

    def __post_init__(self) -> None:
        check_fields(Limit, vars(self), "Limit's ")


class Options(TypedDict, total=False):
    """The keywords that `tool` and `http_tool` share. Times are in seconds."""

    strict: Flag
    queue: QueueName
    timeout: Seconds
    queue_timeout: Seconds | None
    idempotent: Flag
    max_attempts: Count
    dedupe: bool | Sequence[str] | Dedupe
    approval: bool | Approval
    return_direct: Flag
    background: Flag
    detach_after: Seconds | None
    deferred: Seconds | None
    max_concurrency: Count | None
    rate_limit: Rate | None
    max_concurrency_per_customer: Count | None
    rate_limit_per_customer: Rate | None
    limit: Limit | None
    breaker: Breaker | None
    alert_failure_rate: Share | None
    batch: Batch | None
    cache: float | Cache | None
    render: Callable[[Any], str] | None
    max_result_chars: Count


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    """Checked options: the policy that the fleet knows, and what only a worker needs."""

    policy: Policy
    dedupe: Dedupe | tuple[str, ...] | bool
    approval: Approval | None
    render: Callable[[Any], str] | None
    max_result_chars: int
    session: Session | None = None


def check_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ToolDefinitionError(
            "models accept only names of 1 to 64 ASCII letters, digits, _ and -. "
            "Give it one with name=."
        )
    if name in (READ_RESULT, CANCEL_CALL):
        raise ToolDefinitionError("that name is toolrelay's own. Give it another with name=.")
    return name


def check_options(
    options: Options, arguments: Collection[str], unsteady: Collection[str]
) -> Behaviour:
    """Fill in the defaults, for a tool that takes these arguments, some with unsteady defaults."""
    for unknown in options.keys() - Options.__optional_keys__:
        known = ["name", "description", "session", *Options.__annotations__]
        close = nearest(unknown, known)
        remedy = f"Did you mean {close}?" if close else f"The options are {', '.join(known)}."
        raise ToolDefinitionError(f"there is no option {unknown}. {remedy}")

    approval = options.get("approval", False)
    if not isinstance(approval, bool | Approval):
        raise wrong("approval", "True or Approval(when=, preview=, timeout=)", approval)
    approval = Approval() if approval is True else approval

    check_fields(Options, options)
    render = options.get("render")
    _check_hook("render", render, "result")
    if iscoroutinefunction(render):
        raise ToolDefinitionError("render must be a plain function. Await in the tool itself.")
    if render and options.get("deferred"):
        raise ToolDefinitionError(
            "a deferred tool's result reaches no worker, so it cannot have render. "
            "Have the job send the text that the model should see."
        )

    dedupe = _dedupe(options.get("dedupe", False), arguments, unsteady)
    return Behaviour(
        policy=_policy(options, dedupe=bool(dedupe), approval=approval or None),
        dedupe=dedupe,
        approval=approval or None,
        render=render,
        max_result_chars=options.get("max_result_chars", MAX_RESULT_CHARS),
    )


def _policy(options: Options, *, dedupe: bool, approval: Approval | None) -> Policy:
    copied = Policy.model_fields.keys() - {"dedupe", "approval", "limit", "breaker"}
    given: dict[str, Any] = {
        name: value for name, value in options.items() if name in copied and value is not None
    }
    if "alert_failure_rate" in options:  # Here None is not the default.
        given["alert_failure_rate"] = options["alert_failure_rate"]
    if given.get("background"):
        if given.get("return_direct"):
            raise ToolDefinitionError(
                "a background tool has no result yet when the run goes on, so it cannot be "
                "return_direct. Drop one of the two."
            )
        if "detach_after" in given:
            raise ToolDefinitionError(
                "the model never waits for a background tool, so it cannot have detach_after. "
                "Keep detach_after if the run should wait for the result."
            )
        given.setdefault("queue_timeout", DAY)
    if (limit := options.get("limit")) is not None:
        if not isinstance(limit, Limit):
            raise wrong("limit", "Limit(name, rate_limit=, max_concurrency=)", limit)
        given["limit"] = LimitPolicy(**vars(limit))
    if (breaker := options.get("breaker")) is not None:
        if not isinstance(breaker, Breaker):
            raise wrong("breaker", "Breaker(failure_rate=, min_calls=, cooldown=)", breaker)
        given["breaker"] = BreakerPolicy(**vars(breaker))
    if "cache" in given:
        given["cache"] = cache_policy(options)
    if "batch" in given:
        given["batch"] = batch_policy(options)
    if approval:
        given.update(approval=True, approval_timeout=approval.timeout)
    return Policy(dedupe=dedupe, **given)


def _dedupe(
    dedupe: bool | Sequence[str] | Dedupe, arguments: Collection[str], unsteady: Collection[str]
) -> Dedupe | tuple[str, ...] | bool:
    if isinstance(dedupe, bool):
        return dedupe
    if not isinstance(dedupe, Dedupe):
        check("dedupe", dedupe, Names)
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


def _check_hook(option: str, hook: Callable[..., object] | None, *parameters: str) -> None:
    if hook is None:
        return
    try:
        signature_of(hook).bind(*parameters)
    except TypeError:
        raise wrong(option, f"a function of ({', '.join(parameters)})", hook) from None
    except ValueError:
        pass  # Some builtins, `str` among them, have no signature to check.

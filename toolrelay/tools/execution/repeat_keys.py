"""What makes two calls the same. The ledger stores these digests, so none of them may change.

On `/mcp` and in `call_tools`, a request that names no conversation is given one. If later requests
name that conversation, the first request's `dedupe` calls stop their repeats for an hour, and its
doubts until they are resolved.

With `dedupe`, a call that was made with no customer matches every customer's, so that nothing is
repeated on the day that an application starts to name them. Its result is never shown to them.
Without a customer, calls with different contexts count as different people's.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...jsontext import digest
from ...records import CallStatus
from ...records.outcome import Outcome
from ...records.policy import CachePolicy
from ...records.repeat_keys import DedupeKeys, RepeatKeys
from ..options import Dedupe


class Asker(NamedTuple):
    """Whose call it is."""

    tenant: str
    customer: str | None
    conversation: str
    context: Mapping[str, Any]
    later_conversation: str | None = None
    """Where `conversation` is only a scope: the id that a later request can name to go on."""
    secrets: Mapping[str, str] | None = None

    @property
    def is_one_person(self) -> bool:
        """An application may use one conversation id, such as "1", for each of its users.

        A conversation that toolrelay has named has the id of its first run.
        """
        return self.customer is not None or self.conversation.startswith("run_")

    @property
    def context_digest(self) -> str | None:
        """Tells apart the people who may be in one conversation."""
        return digest(dict(self.context))[:16] if self.context and not self.is_one_person else None

    def own(self, key: str) -> str:
        return key if self.customer is None else digest(key, self.customer)


def repeat_keys(
    asker: Asker,
    tool: str,
    values: dict[str, Any],
    *,
    dedupe: Dedupe | Sequence[str] | bool,
    idempotent: bool,
    cache: CachePolicy | None = None,
) -> RepeatKeys | Outcome:
    """`values` are the validated arguments, in the form of `for_keys`."""
    names = dedupe.arguments if isinstance(dedupe, Dedupe) else dedupe
    named = values if isinstance(names, bool) else {n: values[n] for n in names if n in values}
    context, keys = dict(asker.context), None
    if isinstance(dedupe, Dedupe):
        # Keyed without it, one customer would be given the outcome of another's call.
        if missing := [name for name in dedupe.context if context.get(name) is None]:
            return _missing_context(tool, missing)
        keys = _across_conversations(asker, tool, named, dedupe)
    elif dedupe:
        keys = _in_conversation(asker, tool, named)
    if keys and dedupe is not True:
        keys = keys._replace(arguments=digest(values)[:16])

    fingerprint = digest(asker.tenant, asker.conversation, tool, values)
    return RepeatKeys(
        fingerprint=asker.own(fingerprint),
        shared_fingerprint=asker.customer and fingerprint,
        context_digest=asker.context_digest,
        alike=None if idempotent else digest(asker.tenant, asker.customer, context, tool, named),
        dedupe=keys,
        cache_key=_cache_key(asker, tool, values, cache) if cache and idempotent else None,
    )


def _cache_key(asker: Asker, tool: str, values: dict[str, Any], cache: CachePolicy) -> str:
    whose = [asker.customer, dict(asker.context), dict(asker.secrets or {})]
    return digest("cache", asker.tenant, whose if cache.per_customer else None, tool, values)


def _in_conversation(asker: Asker, tool: str, named: dict[str, Any]) -> DedupeKeys:
    key = digest("dedupe", asker.tenant, asker.conversation, dict(asker.context), tool, named)
    whole = asker.later_conversation or (asker.is_one_person and asker.conversation)
    return DedupeKeys(
        key=asker.own(key),
        shared=asker.customer and key,
        any_context=digest(asker.tenant, whole, asker.customer, tool, named) if whole else None,
    )


def _across_conversations(
    asker: Asker, tool: str, named: dict[str, Any], dedupe: Dedupe
) -> DedupeKeys:
    context = {name: asker.context[name] for name in dedupe.context}
    key = digest("dedupe across conversations", asker.tenant, context, tool, named)
    if not dedupe.per_customer:
        return DedupeKeys(key=key, seconds=dedupe.seconds)
    return DedupeKeys(key=asker.own(key), shared=asker.customer and key, seconds=dedupe.seconds)


def _missing_context(tool: str, missing: list[str]) -> Outcome:
    return Outcome(
        status=CallStatus.FAILED,
        content="The tool cannot be used in this conversation. Nothing was done.",
        error_type="missing_context",
        error_message=f"{tool} is deduplicated by {', '.join(missing)}, which the run's "
        "context lacks. Pass it in `context`.",
        harmless=True,
    )

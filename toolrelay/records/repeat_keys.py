"""The digests by which the ledger compares a call with earlier ones."""

from typing import NamedTuple


class DedupeKeys(NamedTuple):
    key: str
    shared: str | None = None
    """The same with no customer, where the call has one."""
    any_context: str | None = None
    """The same without the context, where the conversation is known to be one person's."""
    arguments: str | None = None
    """A digest of all the arguments, where only some are in the key."""
    seconds: float | None = None
    """How long repeats get the outcome, for a `Dedupe`. Other keys are of one conversation."""


class RepeatKeys(NamedTuple):
    fingerprint: str
    """The tenant, customer, conversation, tool and validated arguments."""
    shared_fingerprint: str | None = None
    """The same with no customer, where the call has one."""
    context_digest: str | None = None
    """Where only the context may tell two people in one conversation apart."""
    alike: str | None = None
    """The same call in any conversation of this customer and context, unless it is idempotent."""
    dedupe: DedupeKeys | None = None
    cache_key: str | None = None
    """The ledger adds the version and the build."""

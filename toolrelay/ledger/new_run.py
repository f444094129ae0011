"""A run, as it is handed to the ledger."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..jsontext import digest
from ..records import FileInfo
from ..redis.scripts import ms, present
from .codec import Turn
from .transcripts.plan import Plan

# The standard for the Idempotency-Key header has the key in quotes, and most clients send none.
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])+)"')

Unplaced = Literal["ambiguous", "unchecked"]


class Idempotency(NamedTuple):
    key: str
    request: str
    """A digest of everything that the caller asked for."""
    automatic: bool = False
    """A client made the key up, so it need not last as long as its run."""
    customer: str | None = None
    """Set for a caller who acts for one customer, whose keys must not meet another's."""

    def digests(self, tenant: str) -> list[str]:
        """Of the key as it was sent, and then of its other spelling: with or without quotes."""
        if quoted := _QUOTED.fullmatch(self.key):
            other = re.sub(r"\\(.)", r"\1", quoted[1])
        else:
            other = '"' + re.sub(r'(["\\])', r"\\\1", self.key) + '"'
        scope = [tenant] if self.customer is None else [tenant, self.customer]
        return [digest(*scope, self.key), digest(*scope, other)]


class OnlyContinuation(NamedTuple):
    """The run must be refused if its previous run already has a continuation."""

    despite: str | None = None
    """One that does not count, since it has been erased."""


class Webhook(NamedTuple):
    url: str
    host: str


@dataclass(frozen=True, slots=True, kw_only=True)
class NewRun:
    id: str
    tenant: str
    customer: str | None = None
    low_priority: bool = False
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    title: str
    plan: Plan
    context: dict[str, Any]
    conversation_id: str
    scope: str | None = None
    """This and the next five are described in lua/core/fields.lua."""
    said: str | None = None
    spoke: bool = False
    learns_of: Sequence[str] = ()
    unplaced: Unplaced | None = None
    asked_digest: str | None = None
    metadata: dict[str, Any]
    turn: Turn | None = None
    """For a run without a model: the calls to make."""
    run_timeout: float | None = None
    fail_fast: bool = False
    idempotency: Idempotency | None = None
    webhook: Webhook | None = None
    trace: str | None = None
    previous_run_id: str | None = None
    only: OnlyContinuation | None = None
    forked_from: str | None = None
    branch: str | None = None
    """The fork or sub-agent that it is, or goes on from. Each has its own sessions."""
    files: Sequence[FileInfo] = ()
    """Given or inherited. Their folders must be held: see `Files.hold`."""

    def first_state(self, retention: float) -> dict[str, object]:
        """Its fields as lua/core/fields.lua names them."""
        once = self.idempotency
        return present(
            id=self.id,
            tenant=self.tenant,
            customer=self.customer,
            priority="low" if self.low_priority else None,
            secrets="held" if self.secrets else None,
            title=self.title,
            model=self.plan.model,
            conversation_id=self.conversation_id,
            scope=self.scope,
            said=self.said,
            spoke=self.spoke or None,
            learns_of=dict.fromkeys(self.learns_of, True) or None,
            unplaced=self.unplaced,
            asked_digest=self.asked_digest,
            previous_run_id=self.previous_run_id,
            linked=True if self.plan.earlier else None,
            forked_from=self.forked_from,
            branch=self.branch,
            retention=ms(retention),
            time_left=ms(self.run_timeout),
            token_limit=self.plan.max_total_tokens,
            fail_fast=self.fail_fast or None,
            idempotency=once and once.digests(self.tenant)[0],
            request_digest=once.request if once and not once.automatic else None,
            automatic_key=(once and once.automatic) or None,
            webhook_host=self.webhook and self.webhook.host,
        )

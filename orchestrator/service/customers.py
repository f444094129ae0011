"""What customers have used, what was decided about their calls, and erasing them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import structlog

from toolrelay.history.erasures import ErasureFilter
from toolrelay.ledger import Ledger
from toolrelay.records import AuditPage, Erasure, UsagePage
from toolrelay.records.filters import AuditFilter

from .caller import READERS, Caller, requires
from .errors import InvalidRequest, NotFound
from .requests.inputs import ErasureRequest

log = structlog.get_logger()

GROUPS = ("customer", "model", "tool", "day", "tenant")
ACTIONS = (
    *("approve", "deny", "answer", "complete", "cancel", "retry", "resolve"),
    *("pause", "resume", "drain", "readmit", "promote", "withdraw", "erase"),
)


class Customers:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @requires(*READERS)
    async def usage(
        self,
        caller: Caller,
        *,
        group_by: Sequence[str] = (),
        customer: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 1000,
        cursor: str | None = None,
    ) -> UsagePage:
        if not set(group_by) <= set(GROUPS):
            raise InvalidRequest("group_by", f"Must be some of {', '.join(GROUPS)}, with commas.")
        return await self._ledger.journal.usage(
            viewer=caller.viewer,
            customer=_known_to(caller, customer),
            group_by=group_by,
            since=since,
            until=until,
            limit=limit,
            cursor=cursor,
        )

    @requires(*READERS)
    async def audit(self, caller: Caller, wanted: AuditFilter) -> AuditPage:
        if wanted.action is not None and wanted.action not in ACTIONS:
            raise InvalidRequest("action", f"Must be one of {', '.join(ACTIONS)}.")
        wanted = replace(wanted, customer=_known_to(caller, wanted.customer))
        return await self._ledger.journal.audit(wanted, viewer=caller.viewer)

    @requires("erase")
    async def erase(self, caller: Caller, asked: ErasureRequest) -> Erasure:
        """Only within the key's own tenant, even for an operator."""
        customer = caller.customer or asked.customer
        _known_to(caller, asked.customer)
        if asked.run_id:
            customer = await self._ledger.runs.customer_of(asked.run_id, tenant=caller.own)
        wanted = ErasureFilter(**dict(asked) | {"tenant": caller.tenant, "customer": customer})
        erasure = await self._ledger.erasures.create(wanted, by=caller.name)
        log.info("erasure.created", erasure_id=erasure.id, by=caller.name, tenant=caller.tenant)
        return erasure

    @requires("erase")
    async def erasure(self, caller: Caller, erasure_id: str) -> Erasure:
        return await self._ledger.erasures.read(erasure_id, viewer=caller.own)


def _known_to(caller: Caller, customer: str | None) -> str | None:
    if caller.customer is not None and customer not in (None, caller.customer):
        raise NotFound("There is no such customer.")
    return customer

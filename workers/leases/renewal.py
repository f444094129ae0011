"""One renewal of everything in the table: by the companion, or by the worker in its place."""

import asyncio
from typing import NamedTuple

from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.ledger.catalog import Standing
from toolrelay.ledger.work import Lease, Load

from ..health import mark_listed
from .table import LeaseTable, Stage


class News(NamedTuple):
    """What a renewal found, for the worker to act on. The next renewal finds it again."""

    cancelled: frozenset[str]
    """The tokens of the attempts whose calls were cancelled."""
    revoked: frozenset[str]
    unlisted: bool = False
    """The worker's listing had lapsed, and it must register again."""
    draining: bool = False
    """The ledger has the worker down as draining, perhaps at an operator's request."""


def load_in(table: LeaseTable, *, busy: int) -> Load:
    return Load(capacity=int(table["capacity"]), busy=busy, stuck=int(table["stuck"]))


async def renew_all(ledger: Ledger, table: LeaseTable, settings: Settings, worker: str) -> News:
    async def renew_listing() -> Standing | None:
        if not table["listed"]:
            return Standing(draining=False)
        listed = await ledger.catalog.heartbeat(worker, load_in(table, busy=len(rows)))
        if listed and table["listed"]:
            mark_listed(settings.health_file, 0 if listed.withdrawn else settings.lease_seconds)
        return listed

    # Calls that wait to be reported as taken up go first, since they have least time.
    rows = sorted(table.rows(), key=lambda row: row.stage)
    leases = [
        Lease(
            row.call_id,
            row.token,
            returned=row.stage is Stage.RETURNED,
            worker=worker if row.stage is Stage.CLAIMING else None,
        )
        for row in rows
    ]
    renewal, listed = await asyncio.gather(ledger.attempts.renew(leases), renew_listing())
    # The ledger calls any token revoked that it does not know, as when the claim is on its way.
    claiming = {row.token for row in rows if row.stage is Stage.CLAIMING}
    return News(
        renewal.cancelled,
        renewal.revoked - claiming,
        unlisted=not listed,
        draining=bool(listed and listed.draining),
    )

"""Moves the data of an earlier format into this release's. upgrade.py decides when.

Any number of processes may do this at once, and any may die half-way. Each step is one small
script that finds what is left to do in the data itself. No work goes on until the last has run.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import structlog
from pydantic import TypeAdapter, ValidationError

from ...records import ToolSpec
from ...tools.execution.repeat_keys import Asker
from ..offers import Offers

log = structlog.get_logger()

RunScript = Callable[..., Awaitable[Any]]

_SPECS = TypeAdapter(list[ToolSpec])
_CONTEXT = TypeAdapter(dict[str, Any])


async def _store_each_definition_once(run: RunScript) -> None:
    while found := await run("read_format_1_offer"):
        queue, text = found
        try:
            specs = _SPECS.validate_json(text)
        except ValidationError:
            log.warning("ledger.damaged", record=f"the tools of the queue {queue}")
            specs = []
        offers = Offers()
        await run("move_format_1_offer", queue=queue, offer=offers.add(specs), **offers.texts)


async def _hold_open_doubts(run: RunScript) -> None:
    after = None
    while True:
        rows, after = await run("read_open_doubts", after=after)
        await run("hold_open_doubts", doubts=[_doubt(*row) for row in rows])
        if not after:
            return


def _doubt(
    id: str, tenant: str, customer: str | None, conversation: str, context: str
) -> dict[str, str]:
    try:
        asker = Asker(tenant, customer, conversation, _CONTEXT.validate_json(context))
    except ValidationError:
        log.warning("ledger.damaged", record=f"the context of the call {id}")
        return {"id": id}
    return {"id": id, "context_digest": digest} if (digest := asker.context_digest) else {"id": id}


_MOVES = {2: _store_each_definition_once, 7: _hold_open_doubts}
"""What brings the data to each format. The other formats only added keys and fields."""


async def migrate(run: RunScript, from_format: int) -> None:
    """Call this once begin_migration.lua has set the format."""
    for to_format, move in _MOVES.items():
        if to_format > from_format:
            await move(run)
    await run("end_migration")

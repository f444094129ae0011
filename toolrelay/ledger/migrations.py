"""Brings a ledger of an earlier format up to this release's, while the fleet keeps running.

Any number of processes may do this at once, and any may die half-way. Each step is one small
script that finds what is left to do in the data itself. The format's number changes last.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import structlog
from pydantic import TypeAdapter, ValidationError

from ..records import ToolSpec
from .offers import Offers

log = structlog.get_logger()

RunScript = Callable[..., Awaitable[Any]]

_SPECS = TypeAdapter(list[ToolSpec])


class Migration(NamedTuple):
    format: int
    oldest: int
    """The oldest format whose processes may go on working with a ledger of this one."""
    move_data: Callable[[RunScript], Awaitable[None]] | None = None
    """None for a format that only adds."""


async def _store_each_definition_once(run: RunScript) -> None:
    while found := await run("read_format_1_offer"):
        kind, name, text = found
        try:
            specs = _SPECS.validate_json(text)
        except ValidationError:
            log.warning("ledger.damaged", record=f"the tools of the {kind} {name}")
            specs = []
        offers = Offers()
        await run(
            "move_format_1_offer", kind=kind, name=name, offer=offers.add(specs), **offers.texts
        )


async def _hold_open_doubts(run: RunScript) -> None:
    [after] = await run("hold_open_doubts")
    while after:
        [after] = await run("hold_open_doubts", after=after)


MIGRATIONS = [
    Migration(format=2, oldest=2, move_data=_store_each_definition_once),
    Migration(format=3, oldest=3),  # Runs wait for models, and keep their tools.
    Migration(format=4, oldest=4),  # Files, references to the store, and the archive's outbox.
    Migration(format=5, oldest=5),  # Fair lines, customers' limits, secrets, the journal, erasures.
    Migration(format=6, oldest=6),  # Deferred calls, questions and sub-agents.
    Migration(format=7, oldest=7, move_data=_hold_open_doubts),
]

FORMAT = MIGRATIONS[-1].format
"""What this release writes. lib/format.lua has the same number."""


async def migrate(run: RunScript) -> None:
    for migration in MIGRATIONS:
        if await run("begin_migration", format=migration.format, oldest=migration.oldest):
            if migration.move_data:
                await migration.move_data(run)
            await run("end_migration", format=migration.format)

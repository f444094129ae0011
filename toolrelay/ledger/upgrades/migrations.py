"""Moves the data of an earlier format into this release's. upgrade.py decides when.

Any number of processes may do this at once, and any may die half-way. Each step is one small
script that finds what is left to do in the data itself. No work goes on until the last has run.
"""

from typing import Any, NamedTuple, Protocol

import structlog
from pydantic import TypeAdapter, ValidationError

from ...records import ToolSpec
from ...redis.replies import Reply, Script
from ...redis.scripts import present
from ...tools.execution.repeat_keys import Asker
from ..offers import Offers

log = structlog.get_logger()


class RunScript(Protocol):
    async def __call__(self, script: Script[Reply], /, **arguments: object) -> Reply: ...


class _Offer(NamedTuple):
    queue: str
    tools: str


class _Step(NamedTuple):
    after: str | None
    """Where to go on from, unless this was the last."""


class _Doubt(NamedTuple):
    id: str
    tenant: str
    customer: str | None
    conversation: str
    context: str | None


class _Doubts(NamedTuple):
    doubts: list[_Doubt]
    after: str | None


_READ_OPEN_DOUBTS = Script("read_open_doubts", _Doubts)
_HOLD_OPEN_DOUBTS = Script("hold_open_doubts", object)
_READ_FORMAT_1_OFFER = Script("read_format_1_offer", _Offer | None)
_MOVE_FORMAT_1_OFFER = Script("move_format_1_offer", object)
_END_MIGRATION = Script("end_migration", object)
_SPECS = TypeAdapter(list[ToolSpec])
_CONTEXT = TypeAdapter(dict[str, Any])


async def _store_each_definition_once(run: RunScript) -> None:
    while found := await run(_READ_FORMAT_1_OFFER):
        queue, text = found
        try:
            specs = _SPECS.validate_json(text)
        except ValidationError:
            log.warning("ledger.damaged", record=f"the tools of the queue {queue}")
            specs = []
        offers = Offers()
        await run(_MOVE_FORMAT_1_OFFER, queue=queue, offer=offers.add(specs), **offers.texts)


async def _page_through(run: RunScript, name: str, **arguments: object) -> None:
    script = Script(name, _Step)
    step = await run(script, **arguments)
    while step.after:
        step = await run(script, **arguments, after=step.after)


async def _hold_open_doubts(run: RunScript) -> None:
    after = None
    while True:
        doubts, after = await run(_READ_OPEN_DOUBTS, after=after)
        await run(_HOLD_OPEN_DOUBTS, doubts=[_with_context_digest(doubt) for doubt in doubts])
        if not after:
            return


def _with_context_digest(doubt: _Doubt) -> dict[str, object]:
    try:
        context = _CONTEXT.validate_json(doubt.context or "")
    except ValidationError:
        log.warning("ledger.damaged", record=f"the context of the call {doubt.id}")
        return {"id": doubt.id}
    asker = Asker(doubt.tenant, doubt.customer, doubt.conversation, context)
    return present(id=doubt.id, context_digest=asker.context_digest or None)


async def _move_to_placement(run: RunScript) -> None:
    for kind in ("calls", "runs"):
        await _page_through(run, "move_to_placement", kind=kind)


async def _keep_only_live_work(run: RunScript) -> None:
    for script in (
        "shorten_dedupe_entries",
        "move_erasures",
        "list_held_folders",
        "queue_ended_runs",
    ):
        await _page_through(run, script)


_MOVES = [
    (2, _store_each_definition_once),
    (7, _hold_open_doubts),
    (7, _move_to_placement),
    (7, _keep_only_live_work),
]
"""What brings the data to each format. The other formats only added keys and fields."""


async def migrate(run: RunScript, from_format: int) -> None:
    """Call this once begin_migration.lua has set the format."""
    for to_format, move in _MOVES:
        if to_format > from_format:
            await move(run)
    await run(_END_MIGRATION)

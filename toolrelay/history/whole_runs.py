"""Reading a small run that is done with Redis's own commands, since Lua is slow to pass text on.

A script comes first. It checks the format and who may see the run, waits for replicas, and says
that the run is small. The run's hash is read last. Every change to an ended run changes its state,
so if that is still what the script saw, all that was read belongs to it.
"""

from typing import NamedTuple

from ..redis.replies import pairs
from ..redis.run_keys import commands_to_read
from ..redis.scripts import Scripts
from .rows import READ_RUN, CallRow, RunPart, RunRow

# The same as IN_A_ROW in lua/runs/queries/read_fields.lua.
_NOT_COPIED = frozenset(
    {
        "state",
        "output",
        "metadata",
        "secrets",
        "checkpoint",
        "call",
        "arguments",
        "result",
        "traceback",
        "preview",
    }
)


class WholeRun(NamedTuple):
    fields: dict[str, str]
    """Its hash: see lua/core/records.lua."""
    transcript: list[str]
    """Its fields, each followed by its value."""
    events: list[str]

    def calls(self, iterations: int) -> list[CallRow]:
        """In order, with operators' retries last. lua/core/replies.lua makes the same rows."""
        own, said = self.fields.get, pairs(self.transcript).get
        return [
            CallRow(
                own(f"call:{key}"),
                own(f"arguments:{key}"),
                own(f"result:{key}"),
                said(f"content:{key}"),
                own(f"traceback:{key}"),
                own(f"preview:{key}"),
                said(f"files:{key}"),
            )
            for iteration in (*range(1, iterations + 1), 0)
            for key in own(f"keys:{iteration}", "").split()
        ]

    def other_fields(self) -> list[str]:
        """Those that are in no row, each followed by its value."""
        return [
            text
            for field in self.fields.items()
            if field[0].partition(":")[0] not in _NOT_COPIED
            for text in field
        ]


async def read_whole(
    scripts: Scripts, run_id: str, row: RunRow, size: int, *, with_events: bool = False
) -> WholeRun | None:
    """None if the run has changed or left since a script gave this row and this size."""
    commands = commands_to_read(run_id, with_events=with_events)
    if (replies := await scripts.read_keys(commands, size)) is None:
        return None
    fields = pairs(replies[-1])
    if fields.get("state") != row.state:
        return None
    return WholeRun(fields, replies[-2], replies[0] if with_events else [])


async def read_first_part(scripts: Scripts, *, id: str, tenant: object) -> RunPart:
    """Like the query `read_run`, for a caller."""
    part = await scripts.show(READ_RUN, id=id, tenant=tenant, unless_small=True)
    if part.small_bytes is None:
        return part
    if (whole := await read_whole(scripts, id, part.row, part.small_bytes)) is None:
        return await scripts.show(READ_RUN, id=id, tenant=tenant)
    calls = whole.calls(part.row.parse_state()["iterations"])
    return RunPart(part.row, calls, None, whole.fields.get("files"), whole.transcript)

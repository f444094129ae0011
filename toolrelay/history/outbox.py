"""The runs that wait for the archive, as the archiver reads them and drops them."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import from_json

from ..records.ids import new_token
from ..redis.replies import Script
from ..redis.scripts import Scripts, ms
from .copies import Piece
from .rows import READ_RUN, READ_TRACE, READ_TRANSCRIPT, RunRow
from .whole_runs import read_whole

IDLE_SECONDS = 2
"""How long an ended run stays in Redis, for the callers who are about to read it.

It is longer than `REPLAY_SECONDS`, so a request to start a run is never replayed after it has left.
"""
_TRACE_PAGE_CHARS = 48 * 1024


@dataclass(frozen=True, slots=True)
class Head:
    """The start of a run's copy. The copy is good if the run still has this version afterwards."""

    state: dict[str, Any]
    row: RunRow
    expires_at: int | None
    """None if it has not ended."""
    fields: list[str]
    cursor: str | None
    small_bytes: int | None
    """Set for a small run, whose fields have not been read: see whole_runs.py."""

    @property
    def version(self) -> int:
        return int(self.state.get("version", 0))


class _Fields(NamedTuple):
    row: RunRow
    expires_at: int | None
    fields: list[str]
    cursor: str | None
    small_bytes: int | None = None


_CLAIM_OUTBOX = Script("claim_outbox", list[str] | None)
_READ_FIELDS = Script("read_fields", _Fields)
_DROP_RUNS = Script("drop_runs", int)


class Outbox:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        self._claimant = new_token()

    async def claim(self, limit: int) -> list[str] | None:
        """The ids of the oldest runs. None while it is another orchestrator's turn."""
        return await self._scripts.run(
            _CLAIM_OUTBOX, claimant=self._claimant, limit=limit, age=ms(IDLE_SECONDS)
        )

    async def head(self, run_id: str) -> Head:
        first = await self._scripts.run(_READ_FIELDS, id=run_id, unless_small=True)
        return Head(first.row.parse_state(), *first)

    async def pieces(self, head: Head) -> AsyncIterator[Piece]:
        """Raises `NotFound` if the run has left meanwhile."""
        run_id, size = head.state["id"], head.small_bytes
        whole = size and await read_whole(self._scripts, run_id, head.row, size, with_events=True)
        if not whole:
            async for piece in self._pages(head):
                yield piece
            return
        yield Piece("calls", [row for row in whole.calls(head.state["iterations"]) if row.state])
        yield Piece("fields", whole.other_fields())
        yield Piece("transcript", whole.transcript)
        for events in _in_pages(whole.events):
            yield Piece("events", events)

    async def _pages(self, head: Head) -> AsyncIterator[Piece]:
        run, run_id = self._scripts.run, head.state["id"]
        start: object = None
        while True:
            _, rows, start, _, transcript, _ = await run(READ_RUN, id=run_id, start=start)
            yield Piece("calls", [row for row in rows if row.state])
            if not start:
                break

        yield Piece("fields", head.fields)
        cursor = "0" if head.small_bytes else head.cursor
        while cursor:
            _, _, fields, cursor, _ = await run(_READ_FIELDS, id=run_id, cursor=cursor)
            yield Piece("fields", fields)

        if transcript:
            yield Piece("transcript", transcript)
        while not transcript:
            fields, cursor = await run(READ_TRANSCRIPT, id=run_id, cursor=cursor)
            yield Piece("transcript", fields)
            if not cursor:
                break

        after, more = 0, True
        while more:
            events, more, _ = await run(READ_TRACE, id=run_id, after=after)
            if not events:
                break
            yield Piece("events", events)
            after = from_json(events[-1])["id"]

    async def drop(self, runs: Sequence[tuple[str, int, bool]]) -> None:
        """Each is an id, the version that was read, and whether the archive now has it."""
        key_life = ms(self._scripts.settings.idempotency_cache_seconds)
        while runs:
            runs = runs[await self._scripts.run(_DROP_RUNS, runs=runs, key_life=key_life) :]


def _in_pages(events: list[str]) -> Iterator[list[str]]:
    """As lua/runs/queries/read_trace.lua cuts them, since the archive gives a piece as a page."""
    first, chars = 0, 0
    for at, event in enumerate(events):
        if chars > _TRACE_PAGE_CHARS:
            yield events[first:at]
            first, chars = at, 0
        chars += len(event)
    yield events[first:]

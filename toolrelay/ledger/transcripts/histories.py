"""Finding the runs whose messages a new request's history may go on from.

A run is indexed under two digests: `asked`, of its caller and its last user messages, and then
`answer`, of its output. They are part of its record, in Redis and then in the archive, so they
expire and are erased with it.
"""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from ...history.finder import History
from ...jsontext import digest
from ...redis.errors import Unavailable
from ...redis.replies import Script
from ...redis.scripts import Scripts

# A new run waits for this read, and runs must still start while the database hangs.
_ARCHIVE_SECONDS = 3


class Candidate(NamedTuple):
    run_id: str
    answer: str | None
    call_count: int


class Candidates(NamedTuple):
    runs: list[Candidate]
    more: bool
    """There are more than the limit."""
    archive_down: bool
    """Only Redis could be searched."""


_FIND_ASKED = Script("find_asked", list[Candidate])


def answer_digest(output: str) -> str:
    """White space is left out, since clients trim it."""
    return digest("".join(output.split()))[:8]


class Histories:
    def __init__(self, scripts: Scripts, history: History) -> None:
        self._scripts = scripts
        self._history = history

    async def find(
        self, asked: str, answers: Sequence[str] | None = None, *, limit: int
    ) -> Candidates:
        """With `answers`, only the runs that gave one of them."""
        wanted = {"asked": asked, "answers": answers, "limit": limit + 1}
        rows, archive_down = await self._scripts.run(_FIND_ASKED, **wanted), False
        if len(rows) <= limit:
            try:
                async with asyncio.timeout(_ARCHIVE_SECONDS):
                    rows += await self._history.archive.ask(_FIND_ASKED, **wanted)
            except (Unavailable, TimeoutError):
                archive_down = True
        runs = list({row.run_id: row for row in rows}.values())
        return Candidates(runs[:limit], len(runs) > limit, archive_down)

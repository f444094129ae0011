"""The effects that a fork must not make again. lua/repeats/repeats.lua reads them from its hash."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import from_json

from ..history.finder import Ask, History
from ..history.rows import READ_ORIGIN, READ_RUN, CallRow
from ..jsontext import dumps
from ..records import CallStatus
from ..redis.errors import Conflict, NotFound
from ..redis.scripts import present
from ..store.names import folder_of
from ..store.values import folder_in

MAX_RUNS = 2_000
MAX_CALLS = 10_000
_MAX_RESULT_CHARS = 8 * 2**20


@dataclass(slots=True)
class Effects:
    fields: dict[str, str] = field(default_factory=dict)
    """`inherited:ID` is a call's outcome, and `same:DIGEST` is the id of such a call."""
    folders: set[str] = field(default_factory=set)
    """Those of the store that hold the outcomes' files and large values."""
    calls: int = 0
    chars: int = 0

    def add(self, call: dict[str, Any], row: CallRow) -> None:
        result, content = row.whole_result(), row.content
        self.calls += 1
        # The text also matches after a deploy has changed how the arguments are validated.
        text = hashlib.sha1(f"{call['tool']} {row.arguments}".encode(), usedforsecurity=False)
        for same in filter(None, (call.get("fingerprint"), text.hexdigest())):
            self.fields.setdefault(f"same:{same}", call["id"])
        if call["status"] != CallStatus.SUCCEEDED:
            return
        self.chars += len(result or "") + len(content or "")
        if self.chars > _MAX_RESULT_CHARS or content is None:
            self.fields[f"inherited:{call['id']}"] = "{}"
            return
        listed = from_json(row.files) if row.files else []
        folders = {folder_in(result), folder_in(content), *(folder_of(f["id"]) for f in listed)}
        used = sorted(filter(None, folders))
        self.folders.update(used)
        whole = "" if call.get("has_whole") else None
        outcome = present(result=result, whole=whole, files=listed or None, folders=used or None)
        self.fields[f"inherited:{call['id']}"] = dumps(
            {"status": call["status"], "content": content, **outcome}
        )


async def effects_of(history: History, run_id: str) -> Effects:
    """Those of this run, of the runs that it was forked from, and of all their sub-agents."""
    effects, run_ids = Effects(), [run_id]
    for count, id in enumerate(run_ids):
        if count >= MAX_RUNS or effects.calls > MAX_CALLS:
            break
        with suppress(NotFound):  # It has expired.
            run_ids += await history.read(partial(_gather, effects, id))
    if len(run_ids) > MAX_RUNS or effects.calls > MAX_CALLS:
        raise Conflict(
            f"This run is too large to fork. With its sub-agents, it has over {MAX_RUNS:,} runs, "
            f"or over {MAX_CALLS:,} calls that a fork must not repeat."
        )
    return effects


async def _gather(effects: Effects, run_id: str, ask: Ask) -> list[str]:
    """Add one run's effects, and give the ids of the runs that it leads to."""
    origin = await ask(READ_ORIGIN, id=run_id, tenant=None)
    further = [origin.parse_state().get("forked_from")]
    async for row in _rows(ask, run_id):
        call = row.parse_state()
        further.append(call.get("child_run_id"))
        if _has_had_effect(call) and effects.calls <= MAX_CALLS:
            effects.add(call, row)
    return [id for id in further if id]


async def _rows(ask: Ask, run_id: str) -> AsyncIterator[CallRow]:
    onward: dict[str, object] = {}
    while True:
        part = await ask(READ_RUN, id=run_id, tenant=None, **onward)
        for row in part.calls:
            if row.state:
                yield row
        if not part.start:
            return
        onward = {"start": part.start}


def _has_had_effect(call: dict[str, Any]) -> bool:
    """Or is having it. A call that may have had it is known to the conversation already."""
    is_under_way = "ended_at" not in call
    return (
        "attempts" in call
        and not call.get("idempotent")
        and (is_under_way or call["status"] == CallStatus.SUCCEEDED)
    )

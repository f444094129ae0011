"""A call's text for the model is in the call's row, so the transcript's piece has null for it."""

from collections.abc import Mapping, Sequence

from pydantic_core import from_json
from sqlalchemy import Connection, select

from ...redis.errors import not_found
from ..rows import CallRow
from .tables import calls

_CONTENT = "content:"
_MOST_REPEATED_CHARS = 512  # A shorter text is not worth a second query.
_IDS_PER_QUERY = 10_000


class SavedContents:
    """Those of one run's calls. It holds none of their text, since a run can be very large."""

    def __init__(self) -> None:
        self._hashes: dict[str, int] = {}

    def add(self, call_id: str, row: CallRow) -> None:
        if row.content and len(row.content) > _MOST_REPEATED_CHARS:
            self._hashes[_CONTENT + call_id.partition(".")[2]] = hash(row.content)

    def left_out_of(self, flat: Sequence[str]) -> list[str | None]:
        """`flat` has some of a transcript's fields, each followed by its value."""
        piece: list[str | None] = [*flat]
        for at in range(1, len(flat), 2):
            if flat[at - 1] in self._hashes and self._hashes[flat[at - 1]] == hash(flat[at]):
                piece[at] = None
        return piece


def with_contents(
    connection: Connection, pieces: Mapping[str, Sequence[str | None]]
) -> dict[str, list[str]]:
    """Fields and their values by run, with the texts that were left out of them."""
    lacking = [run_id for run_id, flat in pieces.items() if None in flat]
    wanted = {
        _call_id(run_id, name)
        for run_id in lacking
        for name, value in zip(pieces[run_id][::2], pieces[run_id][1::2], strict=True)
        if value is None
    }
    contents = _read_contents(connection, lacking, sorted(wanted))
    if len(contents) < len(wanted):  # It has been deleted since its pieces were read.
        raise not_found("run")
    return {
        run_id: [
            contents[_call_id(run_id, flat[at - 1])] if text is None else text
            for at, text in enumerate(flat)
        ]
        for run_id, flat in pieces.items()
    }


def _read_contents(
    connection: Connection, run_ids: Sequence[str], call_ids: Sequence[str]
) -> dict[str, str]:
    contents = {}
    rows = select(calls.c.id, calls.c.record).where(calls.c.run_id.in_(run_ids))
    for start in range(0, len(call_ids), _IDS_PER_QUERY):
        some = rows.where(calls.c.id.in_(call_ids[start : start + _IDS_PER_QUERY]))
        for call_id, record in connection.execute(some):
            contents[call_id] = CallRow(*from_json(record)).content or ""
    return contents


def _call_id(run_id: str, field: str | None) -> str:
    assert field is not None
    return f"{run_id}.{field.removeprefix(_CONTENT)}"

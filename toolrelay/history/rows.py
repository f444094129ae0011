"""Runs and calls as they are read, and the queries that both Redis and the archive answer.

Every text is as it was stored. lua/core/replies.lua makes the two rows.
"""

from typing import Any, NamedTuple

from pydantic_core import from_json

from ..jsontext import dumps
from ..redis.replies import Script


class RunRow(NamedTuple):
    state: str
    output: str | None
    metadata: str | None

    def parse_state(self) -> dict[str, Any]:
        """lua/core/fields.lua lists the fields."""
        return _parse(self.state)


class CallRow(NamedTuple):
    state: str | None
    """None where the record of one of a run's calls is missing."""
    arguments: str | None
    result: str | None
    """Its JSON, or one of the two signs below. `whole_result` is always the JSON."""
    content: str | None
    traceback: str | None
    preview: str | None
    files: str | None

    def parse_state(self) -> dict[str, Any]:
        """lua/core/fields.lua lists the fields. Raises `ValueError` if the record is missing."""
        return _parse(self.state or "")

    def whole_result(self) -> str | None:
        if self.result == CONTENT_AS_STRING:
            return None if self.content is None else dumps(self.content)
        return self.content if self.result == CONTENT_AS_JSON else self.result


# Most results are the very text that the model is given, and are stored once. Neither sign is JSON.
CONTENT_AS_JSON = "="
CONTENT_AS_STRING = '"'

UNDER_WAY = ("queued", "running", "awaiting_approval", "awaiting_input")
"""The statuses of a run or a call that has not ended."""

RUN_VALUES = ("output",)
"""The fields of a run's row that may hold a reference to the store."""
CALL_VALUES = ("arguments", "result", "content")


class RunPart(NamedTuple):
    row: RunRow
    calls: list[CallRow]
    start: object
    """Where the next part starts. None in the last, which alone has the next two."""
    given_files: str | None
    transcript: list[str] | None
    """Its fields, each followed by its value, if the run has ended and they are small."""
    small_bytes: int | None = None
    """If this is set, the part has only the run's row: see whole_runs.py."""


class Origin(NamedTuple):
    """What a run was started with."""

    state: str
    context: str
    webhook_url: str | None
    given_files: str | None

    def parse_state(self) -> dict[str, Any]:
        return _parse(self.state)


class TranscriptPart(NamedTuple):
    fields: list[str]
    """Each followed by its value."""
    cursor: str | None


class TracePart(NamedTuple):
    events: list[str]
    more: bool
    ended: bool


class RunList(NamedTuple):
    rows: list[RunRow]
    cursor: str | None


class CallList(NamedTuple):
    rows: list[CallRow]
    cursor: str | None


READ_RUN = Script("read_run", RunPart)
READ_ORIGIN = Script("read_origin", Origin)
READ_TRANSCRIPT = Script("read_transcript", TranscriptPart)
READ_TRACE = Script("read_trace", TracePart)
READ_CALL = Script("read_call", CallRow)
LIST_RUNS = Script("list_runs", RunList)
LIST_CALLS = Script("list_calls", CallList)


def _parse(text: str) -> dict[str, Any]:
    state: dict[str, Any] = from_json(text)
    return state

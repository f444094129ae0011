"""toolrelay's own tools for the model. They join a run's tools when it first needs them.

`toolrelay_read_result` also reads on in a result that was cut at `max_result_chars`: up to a
million characters if `render` made it or it became a file, and not past the cut in an error.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from pydantic_core import from_json

from toolrelay.errors import InvalidArguments
from toolrelay.jsontext import dumps
from toolrelay.ledger.codec import OwnCall
from toolrelay.ledger.runs import Runs
from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.records import ToolSpec
from toolrelay.records.ids import call_key
from toolrelay.records.transcript import CANCEL_CALL, READ_RESULT
from toolrelay.redis.errors import NotFound, Unavailable
from toolrelay.schemas.checking import check_arguments

from ..providers import RequestedCall
from ..providers.history import text_of

Wholes = Mapping[str, str | None]
"""Texts by the `tool_call_id` that was asked for. None for one whose storage is down."""

_PAGE_CHARS = 16_000
_MAX_PLACES = 20
_CHARS_AROUND = 200


def _spec(name: str, description: str, **optional: dict[str, Any]) -> ToolSpec:
    parameters = {
        "type": "object",
        "properties": {"tool_call_id": {"type": "string"}, **optional},
        "required": ["tool_call_id"],
        "additionalProperties": False,
    }
    return ToolSpec(name=name, description=description, parameters=parameters, version="")


OWN_TOOLS = {
    READ_RESULT: _spec(
        READ_RESULT,
        "Read the result of an earlier call again, or the rest of one that was cut. Do not use it "
        "to wait for a call that is still running: that result is given to you when it comes.",
        offset={"type": "integer", "minimum": 0, "description": "The character to start at."},
        find={"type": "string", "description": "Show only the places that have this exact text."},
    ),
    CANCEL_CALL: _spec(CANCEL_CALL, "Stop a call that is still running and is no longer wanted."),
}


def with_own_tools(tools: Mapping[str, ToolSpec], transcript: Transcript) -> Mapping[str, ToolSpec]:
    """The tools to offer in the request that follows this transcript."""
    return {**tools, **OWN_TOOLS} if transcript.has_own_tools else tools


async def load_wholes(calls: Sequence[RequestedCall], transcript: Transcript, runs: Runs) -> Wholes:
    """The texts of the cut results that these calls ask for."""
    wholes, loaded = transcript.wholes(), dict[str, str | None]()
    for call in calls:
        if call.name != READ_RESULT or call.problem:
            continue
        wanted = str(from_json(call.arguments).get("tool_call_id"))
        call_id = wholes.get(transcript.key_of_result(wanted))
        if call_id and wanted not in loaded:
            try:
                loaded[wanted] = await runs.whole_text(call_id)
            except NotFound:  # Its run has expired, so there is only the start.
                continue
            except Unavailable:
                loaded[wanted] = None
    return loaded


def answer(call: RequestedCall, transcript: Transcript, wholes: Wholes) -> OwnCall:
    if call.problem:
        return OwnCall(call.id, call.problem, failed=True)
    arguments = {k: v for k, v in from_json(call.arguments).items() if v is not None}
    try:
        arguments = check_arguments(OWN_TOOLS[call.name].parameters, dumps(arguments))
    except InvalidArguments as error:
        return OwnCall(call.id, str(error), failed=True)
    wanted, offset = arguments["tool_call_id"], int(arguments.get("offset", 0))
    if call.name == CANCEL_CALL:
        return _cancel(call.id, wanted, transcript)
    if (result := transcript.result_of(wanted)) is None:
        cut = ", ".join(list(transcript.wholes())[-_MAX_PLACES:])
        hint = f" Those whose results were cut: {cut}." if cut else ""
        return OwnCall(call.id, f"No call has the tool_call_id {wanted[:100]!r}.{hint}", True)
    text, find = wholes.get(wanted, text_of(result.get("content"))), arguments.get("find")
    if text is None:
        return OwnCall(call.id, "That result cannot be read just now.", failed=True)
    if find:
        return OwnCall(call.id, _places(text, find, offset))
    shows = not offset and result["tool_call_id"] in transcript.images()
    return OwnCall(call.id, _page(text, offset), shows=result["tool_call_id"] if shows else None)


def _cancel(call_id: str, wanted: str, transcript: Transcript) -> OwnCall:
    running = transcript.undelivered()
    for each in running:
        if wanted in (each, call_key(each)):
            return OwnCall(call_id, cancels=each)
    others = ", ".join(map(call_key, running[:_MAX_PLACES]))
    hint = f"Those that are: {others}." if others else "None is."
    return OwnCall(call_id, f"No call with that tool_call_id is running. {hint}", failed=True)


def _page(text: str, offset: int) -> str:
    end = offset + _PAGE_CHARS
    if offset and offset >= len(text):
        return f"The result has only {len(text)} characters."
    if end >= len(text):
        return text[offset:]
    return f"{text[offset:end]}\n[The result has {len(text)} characters. Go on with offset={end}.]"


def _places(text: str, find: str, offset: int) -> str:
    pattern = re.compile(re.escape(find[:_CHARS_AROUND]), re.IGNORECASE)
    found = list(islice(pattern.finditer(text, min(offset, len(text))), _MAX_PLACES + 1))
    places = []
    for match in found[:_MAX_PLACES]:
        start = max(match.start() - _CHARS_AROUND, 0)
        places.append(f"[offset={start}] {text[start : match.end() + _CHARS_AROUND]}")
    if len(found) > _MAX_PLACES:
        places.append(f"[There are more. Go on with offset={found[-1].start()}.]")
    return "\n\n".join(places) or "The result does not have that text."

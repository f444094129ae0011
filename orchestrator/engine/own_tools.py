"""toolrelay's own tools for the model. They join a run's tools when it first needs them."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from pydantic_core import from_json

from toolrelay.errors import InvalidArguments
from toolrelay.jsontext import dumps
from toolrelay.ledger.codec import OwnCall
from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.records import ToolSpec
from toolrelay.records.ids import call_key
from toolrelay.records.transcript import CANCEL_CALL, READ_RESULT
from toolrelay.schemas.checking import check_arguments

from ..providers import RequestedCall
from ..providers.history import text_of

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
        "Read the result of an earlier call again. Do not use it to wait for a call that is "
        "still running: that result is given to you when it comes.",
        offset={"type": "integer", "minimum": 0, "description": "The character to start at."},
        find={"type": "string", "description": "Show only the places that have this exact text."},
    ),
    CANCEL_CALL: _spec(CANCEL_CALL, "Stop a call that is still running and is no longer wanted."),
}


def with_own_tools(tools: Mapping[str, ToolSpec], transcript: Transcript) -> Mapping[str, ToolSpec]:
    """The tools to offer in the request that follows this transcript."""
    return {**tools, **OWN_TOOLS} if transcript.has_own_tools else tools


def answer(call: RequestedCall, transcript: Transcript) -> OwnCall:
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
        return OwnCall(call.id, f"No call has the tool_call_id {wanted[:100]!r}.", failed=True)
    text, find = text_of(result.get("content")), arguments.get("find")
    return OwnCall(call.id, _places(text, find, offset) if find else _page(text, offset))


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

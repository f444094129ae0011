"""Which of a turn's calls repeat a detached call whose result their model has not been given.

A worker's claim cannot tell, if the first call has ended by then: the repeat may have waited behind
it for a session or a slot, or the model may have been slow to ask.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic_core import from_json

from toolrelay.errors import InvalidArguments
from toolrelay.jsontext import digest
from toolrelay.ledger.codec import NewCall, OwnCall
from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.records import ToolSpec
from toolrelay.schemas.budget import TooSlow, time_limit
from toolrelay.schemas.checking import SCREENING_SECONDS
from toolrelay.schemas.converting import read_arguments
from toolrelay.schemas.patterns import without_foreign_patterns
from toolrelay.schemas.shapes import Place


def with_repeats_marked(
    calls: list[NewCall], own_calls: Sequence[OwnCall], transcript: Transcript
) -> list[NewCall]:
    if not (transcript.has_own_tools and any(map(_would_run_twice, calls))):
        return calls
    unheard = set(transcript.undelivered()) - {own.cancels for own in own_calls}
    specs = {call.tool: call.spec for call in calls if call.spec and _would_run_twice(call)}
    firsts: dict[str, dict[str, str]] = {}
    for message in transcript.history() if unheard else ():
        for asked in message.get("tool_calls") or ():
            match asked:
                case {"id": id, "function": {"name": tool, "arguments": text}} if (
                    id in unheard and tool in specs
                ):
                    firsts.setdefault(tool, {}).setdefault(arguments_digest(specs[tool], text), id)
    return [
        replace(call, repeats=earlier.get(arguments_digest(specs[call.tool], call.arguments)))
        if (earlier := firsts.get(call.tool)) and _would_run_twice(call)
        else call
        for call in calls
    ]


def _would_run_twice(call: NewCall) -> bool:
    """With `dedupe`, a repeat waits for the first call's result."""
    return bool(call.spec and not (call.refusal or call.spec.idempotent or call.spec.dedupe))


def arguments_digest(spec: ToolSpec, arguments: str) -> str:
    """The same for 5, 5.0 and "5", and whether or not a parameter's default is spelled out."""
    with suppress(InvalidArguments, TooSlow), time_limit(SCREENING_SECONDS):
        place = Place.of_arguments(without_foreign_patterns(spec.parameters))
        values, problems = read_arguments(place, arguments)
        if not problems:
            defaults = {
                name: schema["default"]
                for name, schema in spec.parameters.get("properties", {}).items()
                if isinstance(schema, dict) and "default" in schema
            }
            return digest(_with_whole_numbers(defaults | values))
    try:
        return digest(from_json(arguments))
    except ValueError:
        return digest(arguments)


def _with_whole_numbers(value: object) -> object:
    if isinstance(value, dict):
        return {name: _with_whole_numbers(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value

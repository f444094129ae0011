"""Which of a turn's calls repeat a detached call whose result their model has not been given.

A worker's claim cannot tell, if the first call has ended by then: the repeat may have waited behind
it for a session or a slot, or the model may have been slow to ask.
"""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import from_json

from toolrelay.jsontext import digest
from toolrelay.ledger.codec import NewCall, OwnCall
from toolrelay.ledger.transcripts.messages import Transcript


def with_repeats_marked(
    calls: list[NewCall], own_calls: Sequence[OwnCall], transcript: Transcript
) -> list[NewCall]:
    if not (transcript.has_own_tools and any(map(_would_run_twice, calls))):
        return calls
    unheard = set(transcript.undelivered()) - {own.cancels for own in own_calls}
    firsts: dict[str, str] = {}
    for message in transcript.history() if unheard else ():
        for asked in message.get("tool_calls") or ():
            match asked:
                case {"id": id, "function": {"name": tool, "arguments": text}} if id in unheard:
                    firsts.setdefault(_sameness(tool, text), id)
    return [
        replace(call, repeats=firsts.get(_sameness(call.tool, call.arguments)))
        if firsts and _would_run_twice(call)
        else call
        for call in calls
    ]


def _would_run_twice(call: NewCall) -> bool:
    """With `dedupe`, a repeat waits for the first call's result."""
    return bool(call.spec and not (call.refusal or call.spec.idempotent or call.spec.dedupe))


def _sameness(tool: str, arguments: str) -> str:
    try:
        return digest(tool, from_json(arguments))
    except ValueError:
        return digest(tool, arguments)

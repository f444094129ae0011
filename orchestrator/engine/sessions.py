"""Which of a turn's calls rely on a session that their model has used before.

The ledger cannot tell by itself: a fork has no record of one, and the record of a loss expires.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from toolrelay.ledger.codec import NewCall
from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.records import ToolSpec


def with_expected_sessions(
    calls: list[NewCall], transcript: Transcript, tools: Mapping[str, ToolSpec]
) -> list[NewCall]:
    names = [_session_of(call.spec) for call in calls]
    if not any(names):
        return calls
    used = {_session_of(tools.get(tool)) for tool in _tools_used(transcript)}
    return [
        replace(call, expects_session=True) if name and name in used else call
        for call, name in zip(calls, names, strict=True)
    ]


def _tools_used(transcript: Transcript) -> Iterator[str]:
    failed = transcript.failed_calls()
    for message in transcript.history():
        for call in message.get("tool_calls") or ():
            match call:
                case {"id": id, "function": {"name": str(name)}} if id not in failed:
                    yield name


def _session_of(spec: ToolSpec | None) -> str | None:
    """A parallel session is left out, since its calls run whether or not it is new."""
    return spec.session.name if spec and spec.session and not spec.session.parallel else None

"""Tools, calls and their events in MCP's terms."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from mcp import MCPError, types

from toolrelay.records import Call, CallStatus, Event, EventType, Run, ToolSpec, WaitReason

TOOL_CALL_ID = "mcp"
"""That of the one call in each run that /mcp starts."""

# MCP wants each progress figure above the last, even where the tool's has not moved.
_NUDGE = 1e-6


def describe(spec: ToolSpec) -> types.Tool:
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema=spec.parameters,
        annotations=types.ToolAnnotations(idempotent_hint=spec.idempotent),
    )


def result_of(run: Run, images: Sequence[types.ImageContent]) -> types.CallToolResult:
    """The text is what a run's own model would be told, a doubt included.

    It has `isError` unless the call succeeded or went to the background, and `structuredContent` if
    the result is an object that was not cut.
    """
    assert run.messages is not None
    call, text = _call_of(run), run.messages[0]["content"]
    if call.status == CallStatus.INVALID and call.error and call.error.type == "unknown_tool":
        raise MCPError(types.INVALID_PARAMS, text)
    succeeded = call.status == CallStatus.SUCCEEDED
    return types.CallToolResult(
        content=[types.TextContent(text=text), *images],
        structured_content=_structured(call, text) if succeeded and not images else None,
        is_error=not (succeeded or call.background),
        _meta={
            "toolrelay/run_id": run.id,
            "toolrelay/call_id": call.id,
            "toolrelay/status": call.status.value,
            "toolrelay/in_doubt": call.in_doubt,
        },
    )


def status_message(run: Run) -> str | None:
    """What a task is doing. For a cancelled one, whether the call may have taken effect."""
    if run.ended:
        return str(run.messages[0]["content"]) if run.messages else None
    if run.awaiting:
        call = run.awaiting[0]
        action = "approve" if call.status == CallStatus.AWAITING_APPROVAL else "answer"
        return f"Waiting for a person to {action} {call.id}."
    if not run.calls:
        return None
    call = _call_of(run)
    if call.waiting_for == WaitReason.BACKOFF:
        return f"Attempt {len(call.attempts)} did not succeed; trying again."
    if progress := call.progress:
        share = "" if progress.fraction is None else f" ({progress.fraction:.0%})"
        return progress.message + share
    return "Waiting for the job to report." if call.waiting_for == WaitReason.COMPLETION else None


def _call_of(run: Run) -> Call:
    return next(call for call in run.calls if not call.retry_of)


def unfinished(run_id: str) -> types.CallToolResult:
    text = (
        f"The server is restarting, but this call goes on as {run_id} and may still take effect. "
        "Do not make it again."
    )
    return types.CallToolResult(
        content=[types.TextContent(text=text)], is_error=True, _meta={"toolrelay/run_id": run_id}
    )


def _structured(call: Call, text: str) -> dict[str, Any] | None:
    """Clients show a model this in place of the text, so it must not undo `render` or a cut."""
    try:
        return (
            call.result
            if isinstance(call.result, dict) and json.loads(text) == call.result
            else None
        )
    except ValueError:
        return None


class Progress(NamedTuple):
    done: float = 0
    total: float | None = None
    message: str | None = None

    def after(self, event: Event) -> "Progress | None":
        """None for an event that a client need not hear of."""
        details = event.details
        match event.type:
            case EventType.CALL_PROGRESS:
                return self.further(details["message"], details.get("fraction"))
            case EventType.CALL_AWAITING_APPROVAL:
                return self.further(f"Waiting for a person to approve {details['call_id']}.")
            case EventType.CALL_AWAITING_INPUT:
                return self.further(f"Waiting for a person to answer {details['call_id']}.")
            case EventType.CALL_CHILD_AWAITING:
                return self.further(f"Waiting for a person to see {details['awaiting_call_id']}.")
            case EventType.CALL_DEFERRED:
                return self.further("Waiting for the job to report.")
            case EventType.CALL_DECIDED if details.get("approved"):
                return self.further("Approved.")
            case EventType.CALL_RETRYING:
                return self.further(f"Attempt {details['attempt']} did not succeed; trying again.")
        return None

    def further(self, message: str | None, fraction: float | None = None) -> "Progress":
        done = max(round(self.done + _NUDGE, 9), fraction or 0)
        measured = fraction is not None or self.total is not None
        return Progress(done, max(1, done) if measured else None, message)

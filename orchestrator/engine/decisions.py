"""What a run does next. These are plain functions on plain records."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from toolrelay.ledger.codec import Turn
from toolrelay.ledger.snapshot import Snapshot
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.turns import ClaimedRun, Ending
from toolrelay.records import ErrorInfo, RunStatus, ToolSpec
from toolrelay.records.transcript import CORRECTION
from toolrelay.schemas.answers import read_answer

from ..providers import Reply
from .own_tools import OWN_TOOLS, Wholes, answer
from .prompts import limit_reached
from .repeats import with_repeats_marked
from .sessions import with_expected_sessions
from .toolset import as_offered_now, invalid, screen

MAX_CORRECTIONS = 2

_OVER_BUDGET = "This call was not run: the run has used up its tool calls. Answer without it."


def ending_before_asking(run: ClaimedRun) -> Ending | None:
    """The ending of a run that has no model to ask, or nothing to ask it."""
    if run.failure:
        error = ErrorInfo(type="tool_failure", message=run.failure)
        return Ending(status=RunStatus.FAILED, error=error)
    if run.transcript.is_lost:
        error = ErrorInfo(type="damaged_record", message="This run's messages are gone from Redis.")
        return Ending(status=RunStatus.FAILED, error=error)
    if run.transcript.plan.model is None:
        return Ending(status=RunStatus.COMPLETED, stop_reason="tool_calls_done")
    if run.direct:
        output = run.transcript.direct_output()
        return Ending(status=RunStatus.COMPLETED, stop_reason="return_direct", output=output)
    if run.asking is None:
        error = run.tries.error or ErrorInfo(type="model_not_found", message="No model is left.")
        why = f"{error.message} The run has waited out TOOLRELAY_MODEL_RETRY_SECONDS."
        return Ending(status=RunStatus.FAILED, error=ErrorInfo(type=error.type, message=why))
    return None


def answer_schema(plan: Plan) -> dict[str, Any] | None:
    """What the answer must fit: `output_schema`, or the schema of a strict `response_format`."""
    match plan.output_schema, plan.model_params.get("response_format"):
        case None, {"json_schema": {"strict": True, "schema": dict(schema)}}:
            return schema
    return plan.output_schema


def act_on(
    reply: Reply,
    run: ClaimedRun,
    tools: Mapping[str, ToolSpec],
    catalog: Snapshot,
    wholes: Wholes | None = None,
) -> tuple[Turn | None, Ending | None]:
    """The turn to store, and the run's ending unless the ledger finds that it has more to do."""
    plan = run.transcript.plan
    spent = reply.usage.total_tokens + reply.estimated_tokens
    tokens = run.total_tokens + spent
    out_of_tokens = (plan.max_total_tokens is not None and tokens >= plan.max_total_tokens) or (
        run.tokens_left is not None and spent >= run.tokens_left
    )

    if reply.calls and not out_of_tokens:
        own = OWN_TOOLS if run.transcript.has_own_tools else ()
        own_calls = [answer(c, run.transcript, wholes or {}) for c in reply.calls if c.name in own]
        others = [call for call in reply.calls if call.name not in own]
        calls = [as_offered_now(screen(call, tools), catalog, plan) for call in others]
        if plan.max_tool_calls is not None:
            left = max(plan.max_tool_calls - run.transcript.spent()[1], 0)
            refusal = invalid("limit", _OVER_BUDGET)
            calls[left:] = [replace(call, refusal=refusal) for call in calls[left:]]
        calls = with_repeats_marked(calls, own_calls, run.transcript)
        return Turn(
            message=reply.message,
            calls=with_expected_sessions(calls, run.transcript, tools),
            own_calls=own_calls,
            note=reply.note,
            native=reply.native,
        ), None

    # No turn would read the results of any calls, so their effects are not made.
    limit = "max_total_tokens" if reply.calls else limit_reached(run.transcript) or reply.cut_off
    message = {name: value for name, value in reply.message.items() if name != "tool_calls"}
    turn = (
        Turn(message=message, native=None if reply.calls else reply.native) if reply.text else None
    )
    ending = Ending(
        status=RunStatus.INCOMPLETE if limit else RunStatus.COMPLETED,
        stop_reason=limit or "answer",
        output=reply.text,
        output_is="refusal" if reply.refused and reply.text else None,
        out_of_tokens=out_of_tokens,
    )
    if run.detached:  # This is only a reply, which no schema binds.
        return turn, ending
    if (schema := answer_schema(plan)) is None or reply.calls or reply.cut_off:
        return turn, ending
    if reply.refused and plan.output_schema is None:  # As OpenAI's clients expect it.
        return turn, ending
    return _hold_to_schema(schema, run, turn, ending, out_of_tokens=out_of_tokens)


def _hold_to_schema(
    schema: dict[str, Any],
    run: ClaimedRun,
    turn: Turn | None,
    ending: Ending,
    *,
    out_of_tokens: bool,
) -> tuple[Turn | None, Ending | None]:
    text, problems = read_answer(schema, ending.output or "")
    if not problems:
        return turn, replace(ending, output=text, output_is="json")
    if ending.status is RunStatus.INCOMPLETE:
        return turn, ending
    if out_of_tokens:
        return turn, replace(ending, status=RunStatus.INCOMPLETE, stop_reason="max_total_tokens")
    if turn and run.transcript.corrections() < MAX_CORRECTIONS:
        lines = [
            CORRECTION,
            *(f"- {p}" for p in problems),
            "Give it again, as JSON and nothing else.",
        ]
        return replace(turn, note="\n".join(lines)), None
    why = f"The model's answer does not fit the schema, though it was told so: {problems[0]}."
    error = ErrorInfo(type="invalid_output", message=why)
    return turn, replace(ending, status=RunStatus.FAILED, stop_reason=None, error=error)

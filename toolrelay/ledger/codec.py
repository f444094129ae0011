"""Between Python's records and the forms that the scripts take and give."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from pydantic_core import from_json

from ..history.rows import CONTENT_AS_JSON, CONTENT_AS_STRING, CallRow, RunRow
from ..jsontext import digest, dumps
from ..records import Call, FileInfo, Message, Policy, RunSummary, ToolSpec, Usage
from ..records.costs import cost_of
from ..records.ids import call_key
from ..records.outcome import Outcome
from ..redis.scripts import ms, present
from ..store.names import folder_of
from ..store.values import Writes

_POLICY_FIELDS = set(Policy.model_fields)


@dataclass(slots=True, kw_only=True)
class NewCall:
    tool_call_id: str
    tool: str
    arguments: str
    spec: ToolSpec | None
    """None where the catalog has no such tool; `refusal` is then set."""
    refusal: Outcome | None = None
    """Ends the call at once, with no worker."""
    expects_session: bool = False
    """The model has used this tool's session before, and so takes it to be open."""
    repeats: str | None = None
    """The `tool_call_id` of an equal detached call, whose result the model has not been given."""
    digest: str | None = None
    """For a background call, what equal arguments share. By default, a digest of their JSON."""


class OwnCall(NamedTuple):
    """A call to one of toolrelay's own tools, which has either its answer or a call to cancel."""

    tool_call_id: str
    content: str | None = None
    failed: bool = False
    cancels: str | None = None
    shows: str | None = None
    """The `tool_call_id` of the result whose images follow `content`."""


@dataclass(slots=True, kw_only=True)
class Turn:
    """An assistant message and the calls in it."""

    message: Message
    calls: Sequence[NewCall] = ()
    own_calls: Sequence[OwnCall] = ()
    note: str | None = None
    """For the model: after the last call's result or, without calls, as the user's reply."""
    native: str | None = None
    """The turn as its provider sent it, for replay. Only the provider's code reads it."""


def encode_outcome(
    outcome: Outcome | None, writes: Writes | None = None
) -> dict[str, object] | None:
    if outcome is None:
        return None
    writes = writes or Writes(None)
    # The scripts add to the text of a failure, so that must stay in the ledger.
    content = (Writes(None) if outcome.error_type else writes).keep(outcome.content)
    is_plain = not outcome.error_type and content == outcome.content
    result = (is_plain and _sign_for(outcome.result, content)) or writes.keep(outcome.result)
    whole = writes.keep(outcome.whole)
    folders = {folder_of(file.id) for file in outcome.files}
    if writes.owner and writes.pending:
        folders.add(writes.owner.folder)
    error = outcome.error_type and {
        "type": outcome.error_type,
        "message": outcome.error_message or outcome.content,
    }
    return present(
        status=outcome.status,
        content=content,
        result=result,
        whole=whole,
        files=[file.as_result() for file in outcome.files] or None,
        folders=sorted(folders) or None,
        error=error,
        traceback=outcome.traceback,
        harmless=outcome.harmless or None,
        final=outcome.final or None,
        has_note=outcome.has_note or None,
        retry_after=ms(outcome.retry_after),
        pause_limit=outcome.pause_limit or None,
        drained=outcome.drained or None,
        deferred=outcome.deferred or None,
        session=outcome.session,
        question=(asking := outcome.question)
        and present(text=asking.text, choices=asking.choices, timeout=ms(asking.timeout)),
    )


def _sign_for(result: str | None, content: str) -> str | None:
    """What is stored in place of a result that says no more than the text for the model."""
    if result == content:
        return CONTENT_AS_JSON
    if result is not None and result.startswith('"'):
        with suppress(orjson.JSONDecodeError):
            return CONTENT_AS_STRING if orjson.loads(result) == content else None
    return None


def encode_turn(turn: Turn | None, writes: Writes) -> dict[str, object] | None:
    if turn is None:
        return None
    specs = {call.spec.name: call.spec for call in turn.calls if call.spec}
    return present(
        message=writes.keep(dumps(turn.message)),
        note=turn.note,
        native=writes.keep(turn.native),
        own_calls=[
            present(
                key=call_key(own.tool_call_id),
                content=writes.keep(own.content),
                failed=own.failed or None,
                cancels=own.cancels and call_key(own.cancels),
                shows=own.shows and call_key(own.shows),
            )
            for own in turn.own_calls
        ]
        or None,
        tools={name: _encode_tool(spec) for name, spec in specs.items()},
        calls=[
            present(
                key=call_key(call.tool_call_id),
                tool_call_id=call.tool_call_id,
                tool=call.tool,
                arguments=writes.keep(call.arguments),
                refusal=encode_outcome(call.refusal),
                expects_session=call.expects_session or None,
                repeats=call.repeats and call_key(call.repeats),
                digest=(call.digest or digest(_value_or_text(call.arguments)))
                if call.spec and call.spec.background
                else None,
            )
            for call in turn.calls
        ],
    )


def _encode_tool(spec: ToolSpec) -> dict[str, object]:
    return {
        "version": spec.version,
        "queue": spec.queue,
        "queue_timeout": ms(spec.queue_timeout),
        "background": spec.background,
        "return_direct": spec.return_direct,
        "screened": spec.approval or spec.dedupe or spec.cache is not None,
        "policy": spec.model_dump_json(include=_POLICY_FIELDS, exclude_defaults=True),
        **present(
            max_batch=spec.batch and spec.batch.max_size,
            detach_after=ms(spec.detach_after),
            session=encode_session(spec),
        ),
    }


def encode_session(policy: Policy) -> dict[str, object] | None:
    kind = policy.session
    return None if kind is None else {**dict(kind), "idle": ms(kind.idle)}


def decode_run(state: str, output: str | None, metadata: str | None) -> dict[str, Any]:
    """The fields of a `RunSummary`. The rest of the state is the scripts' own, and is ignored."""
    fields = {**from_json(state), "output": output, "metadata": from_json(metadata or "{}")}
    match fields.get("output_is"):
        case "json":
            fields["output_parsed"] = _value_or_text(output or "null")
        case "refusal":
            fields["refusal"] = output
    if parent := fields.get("parent_call_id"):
        fields["parent_run_id"] = parent.partition(".")[0]
    if below := fields.get("agent_usage"):
        theirs = Usage.model_validate({**below, "cost": cost_of(below)})
        fields["usage"] = Usage.model_validate(fields["usage"]) + theirs
    return fields


def decode_summary(row: RunRow) -> RunSummary:
    return RunSummary.model_validate(decode_run(*row))


def decode_call(row: CallRow) -> Call:
    fields = row.parse_state()
    fields.update(
        run_id=fields["id"].partition(".")[0],
        arguments=_value_or_text(row.arguments),
        result=_decode_result(row),
        content=row.content,
        traceback=row.traceback,
        preview=row.preview,
    )
    if row.files:
        fields["files"] = from_json(row.files)
    return Call.model_validate(fields)


def _decode_result(row: CallRow) -> Any:
    if row.result == CONTENT_AS_STRING:
        return row.content
    result = row.whole_result()
    return None if result is None else _value_or_text(result)


def decode_files(text: str | None) -> list[FileInfo]:
    return [FileInfo(**file) for file in from_json(text)] if text else []


def _value_or_text(text: str | None) -> Any:
    if text is None:
        raise ValueError("The value is missing.")
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return text

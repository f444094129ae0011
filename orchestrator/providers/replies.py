"""The rules that hold for a reply from any API: how it ended, and which of its calls count.

- A turn that is cut off by length, or has an unknown finish reason, runs none of its calls, and
  leaves the run `incomplete`. A stream that breaks off is dropped whole, and asked for again.
- A call in the old `function_call` field is never run.
- Of more calls than `TOOLRELAY_MAX_CALLS_PER_TURN`, the first ones run, and the model is told.
- Calls under `tool_choice: "none"` are dropped. After three such replies with no text, the run ends
  with no `output`.
- A refusal's text is the answer, and is also the run's `refusal`.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any

from toolrelay.records import Message, Usage

from .calls import read_calls
from .failures import ErrorType, ModelError, UnusableCall
from .history import Item, Native
from .params import token_cap
from .records import Adjustment, Prompt, Reply, Request
from .untrusted import as_count, as_object, as_str, excerpt, flaw, well_formed

_MAX_LABEL_CHARS = 200
# OpenAI's names come first. Gateways pass on those of the provider behind them.
_READ_FROM_CACHE = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_WRITTEN_TO_CACHE = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")


class Finish(IntEnum):
    """What a finish reason means. Where a reply has several, the highest counts."""

    WHOLE = 0
    UNKNOWN = 1
    LENGTH = 2
    BAD_CALL = 3
    GAVE_UP = 4
    FILTERED = 5


_WHOLE = frozenset(
    {"", "stop", "stop_sequence", "stopped", "end", "end_turn", "endoftext", "eos", "eos_token"}
    | {"complete", "completed", "done", "finish", "finished", "normal", "success"}
    | {"tool_call", "tool_calls", "tool_use", "function_call"}
)
# The first that matches counts: Gemini reports a bad call as "function_call_filter: MALFORMED...".
_NOT_WHOLE = {
    Finish.BAD_CALL: re.compile(
        "malformed|(unexpected|too_many|invalid)_(tool|function)_call|schema_enforcement"
    ),
    Finish.FILTERED: re.compile(
        "filter|safety|recitation|blocklist|prohibited|spii|sensitive|refusal|guardrail|toxic"
    ),
    Finish.LENGTH: re.compile("length|max_.*tokens|context_window|token_limit"),
    Finish.GAVE_UP: re.compile("error|abort|cancel|failed|insufficient_system_resource"),
}
_STOP_REASONS = {Finish.LENGTH: "length", Finish.UNKNOWN: "unknown_finish_reason"}


def finish_reason(sent: object) -> str:
    if not sent:
        return ""
    return "".join(filter(str.isprintable, excerpt(as_str(sent), 50))).strip().lower()


def meaning(reason: str) -> Finish:
    """Only a reason that is known to mean a whole reply counts as one."""
    if reason in _WHOLE:
        return Finish.WHOLE
    return next((f for f, words in _NOT_WHOLE.items() if words.search(reason)), Finish.UNKNOWN)


def make_reply(
    body: dict[str, Any],
    prompt: Prompt,
    request: Request,
    *,
    text: str,
    calls: Sequence[object],
    reason: str,
    usage: Usage,
) -> Reply:
    """The neutral form of a reply. `calls` are in the form of Chat Completions."""
    finish = meaning(reason)
    if error := _failure(finish, reason):
        error.usage = usage
        raise error
    asked = [] if prompt.tool_choice == "none" else calls
    # Some servers report such a reply as whole, or give no reason at all.
    if (asked or not reason) and reached_cap(usage, request):
        finish = Finish.LENGTH
    cut_off = _STOP_REASONS.get(finish)
    kept = [] if cut_off else read_calls(asked[: prompt.max_calls], prompt.taken_ids)

    text = well_formed(text)
    message: Message = {"role": "assistant", "content": (text or None) if kept else text}
    if kept:
        message["tool_calls"] = [replayed for _, replayed in kept]
    return Reply(
        message=message,
        text=text if text.strip() else None,
        calls=[call for call, _ in kept],
        cut_off=cut_off,
        usage=usage,
        note=_cap_note(len(asked), len(kept)),
        finish_reason=reason or None,
        response_id=excerpt(as_str(body.get("id")), _MAX_LABEL_CHARS) or None,
        response_model=excerpt(as_str(body.get("model")), _MAX_LABEL_CHARS) or None,
        fingerprint=as_str(body.get("system_fingerprint")),
    )


def reached_cap(usage: Usage, request: Request) -> bool:
    return 0 < usage.completion_tokens == token_cap(request.body)


def with_native(
    reply: Reply, request: Request, items: list[Item], calls: Sequence[dict[str, Any]]
) -> Reply:
    """Keep the provider's own items, unless they disagree with the neutral form that is stored."""
    if reply.cut_off or flaw(items) or (calls and not reply.calls):
        return reply
    for sent, stored, call in zip(
        calls, reply.message.get("tool_calls", ()), reply.calls, strict=False
    ):
        as_sent = (sent["id"], sent["function"]["name"])
        if call.problem or as_sent != (stored["id"], stored["function"]["name"]):
            return reply
    ids = [as_str(call["id"]) for call in calls]
    if len(set(ids) - {""}) < len(ids):
        return reply
    restarts = Adjustment.NO_NATIVES in request.adjustments
    native = Native(request.prefix, items, ids[len(reply.calls) :], restarts)
    return replace(reply, native=native.dump())


def as_chat_call(call_id: object, name: object, arguments: object) -> dict[str, Any]:
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}


def read_usage(usage: dict[str, Any], *, read: str, written: str) -> Usage:
    """Usage in either of OpenAI's forms, which differ in what they call the two counts."""
    prompt, completion = as_count(usage.get(read)), as_count(usage.get(written))
    of_cache = usage | as_object(usage.get(f"{read}_details"))
    of_completion = as_object(usage.get(f"{written}_details"))
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        total_tokens=max(as_count(usage.get("total_tokens")), prompt + completion),
        cached_tokens=_first_count(of_cache, _READ_FROM_CACHE),
        cache_write_tokens=_first_count(of_cache, _WRITTEN_TO_CACHE),
        reasoning_tokens=as_count(of_completion.get("reasoning_tokens")),
    )


def _first_count(counts: dict[str, Any], names: Sequence[str]) -> int:
    for name in names:
        if counts.get(name):
            return as_count(counts[name])
    return 0


def _failure(finish: Finish, reason: str) -> ModelError | None:
    if finish is Finish.GAVE_UP:
        return ModelError(ErrorType.SERVER_ERROR, f"The model gave up mid-reply ({reason}).")
    if finish is Finish.BAD_CALL:
        return UnusableCall(
            ErrorType.BAD_REPLY,
            f"The model's server could not use what the model wrote ({reason}): "
            "try a simpler schema or another model.",
        )
    if finish is Finish.FILTERED:
        return ModelError(
            ErrorType.CONTENT_FILTER,
            f"The provider's content filter stopped the reply ({reason}): "
            "change the input, or the filter.",
        )
    return None


def _cap_note(asked: int, kept: int) -> str | None:
    if not 0 < kept < asked:
        return None
    return (
        f"Note: you asked for {asked} tool calls at once, and only the first {kept} were taken. "
        f"The other {asked - kept} were not run; ask again for those that you still need."
    )

"""Reads a completion. It may have neither text nor calls."""

from typing import Any

from toolrelay.records import Message

from ..calls import arguments_in
from ..failures import raise_if_error, unreadable
from ..history import Native, has_refusal, text_of
from ..records import Adjustment, Prompt, Reply, Request
from ..replies import Finish, finish_reason, make_reply, meaning, read_usage
from ..streamed_calls import StreamedCall, reconcile
from ..untrusted import as_json, as_list, as_object, as_str, echoed, flaw
from .body import standard_fields


def read_reply(body: object, prompt: Prompt, request: Request) -> Reply:
    choices, completion = choices_in(body), as_object(body)
    if "choices" not in completion:
        raise unreadable("is not a chat completion")
    message = _one_message([with_text(choice.get("message")) for choice in choices])
    usage = as_object(completion.get("usage"))
    reply = make_reply(
        completion,
        prompt,
        request,
        text=text_of(message.get("content")) or as_str(message.get("refusal")),
        calls=[*map(as_listed, whole_calls(message))]
        if old_call(message)
        else listed_calls(message),
        reason=worst_reason(choices),
        usage=read_usage(usage, read="prompt_tokens", written="completion_tokens"),
    )
    stored = _with_own_fields(reply.message, message)
    # The message is its own native form. All that must be kept beside it is who wrote it.
    own = {"content": None, **stored} != standard_fields(stored)
    restarts = Adjustment.NO_NATIVES in request.adjustments
    marked = own or restarts or Adjustment.FALLBACK in request.adjustments
    reply.message = stored
    reply.native = Native(request.prefix, restarts=restarts).dump() if marked else None
    refused = bool(message.get("refusal")) and reply.text == message["refusal"]
    reply.refused = refused or has_refusal(message)
    return reply


def choices_in(body: object) -> list[dict[str, Any]]:
    """The choices in a completion or a chunk. Raises if it is an error sent as a success."""
    raise_if_error(body)
    choices = [as_object(choice) for choice in as_list(as_object(body).get("choices"))]
    for choice in choices:
        raise_if_error(choice)
    return choices


def with_text(sent: object) -> dict[str, Any]:
    """A message or a delta. Cloudflare Workers AI sends a token such as "6" as a number."""
    message = as_object(sent)
    if type(content := message.get("content")) in (int, float, bool):
        return message | {"content": as_json(content)}
    return message


def worst_reason(choices: list[dict[str, Any]], so_far: str = "") -> str:
    reasons = [so_far]
    for choice in choices:
        if not (choice.get("finish_reason") or choice.get("native_finish_reason")):
            continue
        # A gateway may say "stop" or "error" for a reason of the provider's that it does not know.
        native = finish_reason(choice.get("native_finish_reason"))
        if meaning(native) is not Finish.BAD_CALL:
            reasons.append(finish_reason(choice.get("finish_reason")))
        if meaning(native) > Finish.UNKNOWN:
            reasons.append(native)
    return max(filter(None, reasons), key=meaning, default="") if reasons[1:] else so_far


def listed_calls(message: dict[str, Any]) -> list[Any]:
    calls = message.get("tool_calls")
    return [calls] if calls and isinstance(calls, dict) else as_list(calls)


def old_call(message: dict[str, Any]) -> dict[str, Any] | None:
    """The call in the field that came before `tool_calls`. Some servers always send a blank one."""
    function = as_object(message.get("function_call"))
    return function if function and (function.get("name") or arguments_in(function)) else None


def whole_calls(message: dict[str, Any]) -> list[StreamedCall]:
    """The old field may hold a call of its own, or a copy of one in `tool_calls`."""
    calls = [_whole_call(as_object(sent)) for sent in listed_calls(message)]
    old = old_call(message)
    return reconcile(calls, [_whole_call({"function": old})]) if old else calls


def _whole_call(sent: dict[str, Any]) -> StreamedCall:
    call, function = StreamedCall(), as_object(sent.get("function"))
    call.describe(sent, sent.get("id"), function.get("name"), arguments_in(function, sent))
    return call


def as_listed(call: StreamedCall) -> dict[str, Any]:
    function = as_object(call.fields.get("function"))
    function = {**function, "name": call.name, "arguments": call.arguments()}
    return {**call.fields, "id": call.id, "function": function}


def _one_message(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """We ask for one choice, but some servers put the text and each call in one of its own."""
    if len(messages) == 1:
        return messages[0]
    merged: dict[str, Any] = {}
    calls: list[StreamedCall] = []
    earlier: dict[str, StreamedCall] = {}
    for message in messages:
        merged |= {name: value for name, value in message.items() if not merged.get(name)}
        added = whole_calls(message)
        for call in added:
            if call.id in earlier:
                earlier[call.id].absorb(call)
            else:
                calls.append(call)
        earlier |= {call.id: call for call in added if call.id and call.id not in earlier}
    return {**merged, "function_call": None, "tool_calls": [as_listed(call) for call in calls]}


def _with_own_fields(neutral: Message, sent: dict[str, Any]) -> Message:
    """Some servers demand their own fields back, and the content in the form that they gave it."""
    stored: Message = {"role": "assistant"}
    content = sent.get("content")
    if isinstance(content, list) and content and not flaw(content) and _all_parts(content):
        stored["content"] = content
    elif neutral["content"] is not None or "content" in sent:
        stored["content"] = neutral["content"] or ("" if content == "" else neutral["content"])
    stored |= echoed(sent, but=("role", "content", "refusal", "tool_calls", "function_call"))
    if "tool_calls" in neutral:
        stored["tool_calls"] = neutral["tool_calls"]
    return stored


def _all_parts(content: list[Any]) -> bool:
    return all("type" in as_object(part) for part in content)

"""Reads a response. It may have neither text nor calls."""

from dataclasses import replace
from typing import Any

from ..calls import arguments_in
from ..failures import raise_if_error, unreadable
from ..history import Item, has_refusal, text_of
from ..records import Prompt, Reply, Request
from ..replies import as_chat_call, finish_reason, make_reply, reached_cap, read_usage, with_native
from ..untrusted import as_list, as_object, as_str

BETWEEN_MESSAGES = "\n\n"


def read_reply(body: object, prompt: Prompt, request: Request) -> Reply:
    raise_if_error(body)
    response = as_object(body)
    if "output" not in response:
        raise unreadable("is not a response of the Responses API")
    # Gateways add null fields, which OpenAI refuses in a request.
    items = [
        {name: value for name, value in as_object(item).items() if value is not None}
        for item in as_list(response["output"])
    ]
    calls = [
        as_chat_call(item.get("call_id"), item.get("name"), arguments_in(item))
        for item in items
        if item.get("type") == "function_call" or _is_other_call(item)
    ]
    acts = bool(calls) and prompt.tool_choice != "none"
    texts = [
        text_of(item.get("content"))
        for item in items
        if item.get("type") == "message" and (acts or not is_commentary(item))
    ]
    usage = read_usage(
        as_object(response.get("usage")), read="input_tokens", written="output_tokens"
    )
    reason = _reason(response, items)
    if reason == "completed" and reached_cap(usage, request):  # llama.cpp never says "incomplete".
        reason = "max_output_tokens"
    text = BETWEEN_MESSAGES.join(filter(None, texts))
    reply = make_reply(
        response, prompt, request, text=text, calls=calls, reason=reason, usage=usage
    )
    reply = replace(reply, refused=any(map(has_refusal, items)))
    if all(map(_can_be_sent_back, items)):
        return with_native(reply, request, items, calls)
    return reply


def is_commentary(item: Item) -> bool:
    """What a model says about its work as it goes is not its answer."""
    return item.get("phase") == "commentary"


def _reason(response: dict[str, Any], items: list[Item]) -> str:
    why = as_object(response.get("incomplete_details")).get("reason")
    reason = finish_reason(why or response.get("status"))
    if reason == "completed" and any(item.get("status") == "incomplete" for item in items):
        return "incomplete"
    return reason


def _is_other_call(item: Item) -> bool:
    """Such as a `custom_tool_call`. A call that the server makes by itself has no `call_id`."""
    kind = as_str(item.get("type"))
    return kind != "function_call" and kind.endswith("_call") and "call_id" in item


def _can_be_sent_back(item: Item) -> bool:
    """The server stores nothing, so it cannot look up reasoning that is only an id."""
    if item.get("type") == "reasoning":
        return bool(item.get("encrypted_content") or item.get("content"))
    return "type" in item and not _is_other_call(item)  # Its result would not be of its kind.

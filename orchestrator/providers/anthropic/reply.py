"""Reads a message. It may have neither text nor calls."""

from typing import Any

from toolrelay.records import Usage

from ..calls import arguments_in
from ..failures import raise_if_error, unreadable
from ..history import text_of
from ..records import Prompt, Reply, Request
from ..replies import as_chat_call, finish_reason, make_reply, with_native
from ..untrusted import as_count, as_list, as_object
from .blocks import as_input, is_blank


def read_reply(body: object, prompt: Prompt, request: Request) -> Reply:
    raise_if_error(body)
    message = as_object(body)
    if not isinstance(message.get("content"), list):
        raise unreadable("is not a message of Anthropic's API")
    blocks = [
        block | {"input": arguments_in(block, usual="input")}
        if block.get("type") == "tool_use"
        else block
        for block in map(as_object, as_list(message["content"]))
    ]
    uses = [block for block in blocks if block.get("type") == "tool_use"]
    calls = [as_chat_call(use.get("id"), use.get("name"), use.get("input")) for use in uses]
    reply = make_reply(
        message,
        prompt,
        request,
        text=text_of(blocks),
        calls=calls,
        reason=finish_reason(message.get("stop_reason")),
        usage=_read_usage(as_object(message.get("usage"))),
    )
    native = [
        {**block, "input": as_input(block.get("input"))} if block["type"] == "tool_use" else block
        for block in blocks
        if "type" in block and not is_blank(block)
    ]
    return with_native(reply, request, native, calls)


def _read_usage(usage: dict[str, Any]) -> Usage:
    cached = as_count(usage.get("cache_read_input_tokens"))
    written = as_count(usage.get("cache_creation_input_tokens"))
    prompt = as_count(usage.get("input_tokens")) + cached + written  # Here they are counted apart.
    completion = as_count(usage.get("output_tokens"))
    return Usage(
        prompt_tokens=prompt,
        completion_tokens=completion,
        total_tokens=prompt + completion,
        cached_tokens=cached,
        cache_write_tokens=written,
        reasoning_tokens=as_count(
            as_object(usage.get("output_tokens_details")).get("thinking_tokens")
        ),
    )

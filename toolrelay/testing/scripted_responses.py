"""ScriptedModel's side of OpenAI's Responses API. Each reply begins with a reasoning item."""

import secrets
import time
from collections.abc import Iterator
from typing import Any

from toolrelay.records import Message

from .scripted_replies import BadRequest, RawReply, chat_call, named_events, words
from .scripted_rules import Prefix, check_schema, check_tool

_MAX_CALL_ID_CHARS = 64
_TRANSLATED = ("input", "instructions", "tools", "tool_choice", "max_output_tokens")


def in_chat_form(body: dict[str, Any]) -> dict[str, Any]:
    chat = {name: value for name, value in body.items() if name not in _TRANSLATED}
    chat["messages"] = _messages(body)
    if functions := [tool for tool in body.get("tools") or () if tool["type"] == "function"]:
        chat["tools"] = [_nested(tool) for tool in functions]
    if choice := body.get("tool_choice"):
        chat["tool_choice"] = _nested(choice) if "name" in choice else choice
    if "max_output_tokens" in body:
        chat["max_completion_tokens"] = body["max_output_tokens"]
    if effort := (body.get("reasoning") or {}).get("effort"):
        chat["reasoning_effort"] = effort
    if wanted := (body.get("text") or {}).get("format"):
        chat["response_format"] = _nested(wanted) if "schema" in wanted else wanted
    return chat


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    return {"type": flat["type"], flat["type"]: {k: v for k, v in flat.items() if k != "type"}}


def _items(body: dict[str, Any]) -> list[dict[str, Any]]:
    given = body["input"]
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    return [{"type": "message", **item} for item in items]  # A message may leave out its type.


def _messages(body: dict[str, Any]) -> list[Message]:
    system = body.get("instructions")
    messages: list[Message] = [{"role": "system", "content": system}] if system else []
    for item in _items(body):
        match item.get("type", "message"):
            case "message":
                messages.append({"role": item["role"], "content": _content(item["content"])})
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                call = chat_call(item["call_id"], item["name"], item["arguments"])
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output":
                result = {"tool_call_id": item["call_id"], "content": _content(item["output"])}
                messages.append({"role": "tool", **result})
    return messages


def _content(content: str | list[dict[str, Any]]) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return content
    if all("text" in part for part in content):
        return "".join(part["text"] for part in content)
    return [_part(part) for part in content]


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if part["type"] == "input_image":
        return {"type": "image_url", "image_url": {"url": part.get("image_url")}}
    return {"type": "text", "text": part["text"]} if "text" in part else part


def check(body: dict[str, Any]) -> None:
    for tool in body.get("tools") or ():
        if tool["type"] == "function":
            check_tool(tool)
    if "schema" in (wanted := (body.get("text") or {}).get("format") or {}):
        check_schema(wanted["name"], wanted["schema"], strict=bool(wanted.get("strict")))

    prefix, items = _start(body), _items(body)
    for at, item in enumerate(items):
        if empty := [name for name, value in item.items() if value is None]:
            raise BadRequest(f"Unknown parameter: 'input[{at}].{empty[0]}'.", "unknown_parameter")
        if len(item.get("call_id", "")) > _MAX_CALL_ID_CHARS:
            raise BadRequest(f"Invalid 'input[{at}].call_id': string too long.")
        if item.get("type") == "reasoning":
            _check_reasoning(item, items[at + 1 : at + 2], prefix)
        elif (tag := _tag(item)) and (at == 0 or _tag(items[at - 1]) != tag):
            raise BadRequest(f"Item {item['id']!r} came without its required 'reasoning' item.")
        prefix.add(item)


def _check_reasoning(item: dict[str, Any], following: list[dict[str, Any]], prefix: Prefix) -> None:
    if not item.get("encrypted_content"):
        raise BadRequest(f"Item with id {item['id']!r} not found.", "not_found", 404)
    if item["encrypted_content"] != prefix.sign([item["id"], item["summary"]]):
        raise BadRequest(
            f"The encrypted content for item {item['id']} could not be verified.",
            "invalid_encrypted_content",
        )
    if [_tag(successor) for successor in following] != [_tag(item)]:
        raise BadRequest(
            f"Item {item['id']!r} of type 'reasoning' came without its required following item."
        )


def _tag(item: dict[str, Any]) -> str:
    """The middle of an id such as `fc_5e1f_0`, which the items of one reply share."""
    parts = str(item.get("id", "")).split("_")
    return parts[1] if len(parts) == 3 else ""


def _start(body: dict[str, Any]) -> Prefix:
    return Prefix(body.get("model"), body.get("instructions"), body.get("tools"))


def respond(message: Message, body: dict[str, Any], tokens: tuple[int, int]) -> RawReply:
    tag = secrets.token_hex(8)
    response = {
        "id": f"resp_{tag}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": body.get("model"),
        "output": [_reasoning(body, tag), *_output(message, tag)],
        "parallel_tool_calls": True,
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": [],
        "usage": {
            "input_tokens": tokens[0],
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": tokens[1],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sum(tokens),
        },
    }
    if not body.get("stream"):
        return RawReply(response)
    return named_events({**e, "sequence_number": n} for n, e in enumerate(_events(response)))


def _reasoning(body: dict[str, Any], tag: str) -> dict[str, Any]:
    prefix = _start(body)
    for item in _items(body):
        prefix.add(item)
    item_id, summary = f"rs_{tag}_0", [{"type": "summary_text", "text": "I follow my script."}]
    signature = prefix.sign([item_id, summary])
    return {"id": item_id, "type": "reasoning", "summary": summary, "encrypted_content": signature}


def _output(message: Message, tag: str) -> Iterator[dict[str, Any]]:
    if message["content"] is not None:
        yield {
            "id": f"msg_{tag}_0",
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "phase": "final_answer",
            "content": [{"type": "output_text", "text": message["content"], "annotations": []}],
        }
    for number, call in enumerate(message.get("tool_calls", ())):
        ids = {"id": f"fc_{tag}_{number}", "call_id": call["id"]}
        yield {**ids, "type": "function_call", "status": "completed", **call["function"]}


def _events(response: dict[str, Any]) -> Iterator[dict[str, Any]]:
    begun: dict[str, Any] = {**response, "status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(response["output"]):
        added = {"type": "response.output_item.added", "output_index": index}
        where = {"item_id": item["id"], "output_index": index}
        if item["type"] == "reasoning":  # As at OpenAI, only the finished item can be replayed.
            yield {**added, "item": {**item, "encrypted_content": item["encrypted_content"][:8]}}
        elif item["type"] == "message":
            [part] = item["content"]
            where["content_index"] = 0
            yield {**added, "item": {**item, "status": "in_progress", "content": []}}
            yield {"type": "response.content_part.added", **where, "part": {**part, "text": ""}}
            text = {**where, "logprobs": []}
            for word in words(part["text"]):
                yield {"type": "response.output_text.delta", **text, "delta": word}
            yield {"type": "response.output_text.done", **text, "text": part["text"]}
            yield {"type": "response.content_part.done", **where, "part": part}
        else:
            yield {**added, "item": {**item, "status": "in_progress", "arguments": ""}}
            for word in words(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **where, "delta": word}
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield {"type": "response.function_call_arguments.done", **where, **whole}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": response}

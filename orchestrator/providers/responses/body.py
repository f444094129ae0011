"""Builds a Responses request from the neutral form."""

import hashlib
from typing import Any

from toolrelay.config.models import ModelConfig
from toolrelay.records import Message

from ..failures import encode
from ..history import Item, calls_in, origin, parts_of, text_of, translate_history
from ..params import ONLY_IN_CHAT, named_tools, token_cap, without_cap
from ..records import Adjustment, Adjustments, Prompt
from ..schemas import functions_of
from ..untrusted import as_list, as_object

_ENCRYPTED_REASONING = "reasoning.encrypted_content"
NO_CHAT_FORMAT = Adjustment.NO_FORMAT.of("response_format")
"""The answer's schema goes only in this API's own field."""


def build_body(
    prompt: Prompt, config: ModelConfig, adjustments: Adjustments
) -> tuple[dict[str, Any], str]:
    params = _params(prompt.params)
    tools = _tools(prompt, config.strip_fields, adjustments)
    opening = [origin("responses", config), params.get("instructions"), tools]
    history, prefix = translate_history(prompt, opening, _items)
    # Requests with one key go to the machine that has them cached, but only about 15 a minute.
    cache_key = hashlib.sha256(encode([opening[0], prompt.conversation])).hexdigest()[:32]
    body = {
        "model": config.model,
        "store": False,
        "prompt_cache_key": cache_key,
        **params,
        "input": _plainest([item for _, items in history for item in items]),
    }
    # llama.cpp ignores `text.format`, and enforces the field of Chat Completions on this API too.
    is_refused = not adjustments.isdisjoint((Adjustment.NO_FORMAT, NO_CHAT_FORMAT))
    wanted = prompt.answer_schema and prompt.params.get("response_format")
    if wanted and not (config.server.provider or is_refused):
        body["response_format"] = wanted
    included = as_list(params.get("include"))
    if _ENCRYPTED_REASONING not in included:
        body["include"] = [*included, _ENCRYPTED_REASONING]
    if tools:
        body["tools"] = tools
        if prompt.tool_choice is not None:
            body["tool_choice"] = _tool_choice(prompt.tool_choice)
    if prompt.stream:
        body["stream"] = True
    return body, prefix


def _plainest(items: list[Item]) -> str | list[Item]:
    """llama.cpp makes a list of any other text, which a chat template may print as it is."""
    match items:
        case [{"role": "user", "content": str(text)}] if text:
            return text
    return items


def _params(given: dict[str, Any]) -> dict[str, Any]:
    params = {k: v for k, v in without_cap(given).items() if k not in ONLY_IN_CHAT and k != "stop"}
    if (cap := token_cap(given)) is not None:
        params["max_output_tokens"] = cap
    if wanted := as_object(params.pop("response_format", None)):
        flat = {"type": wanted.get("type"), **as_object(wanted.get("json_schema"))}
        if "schema" in flat:
            flat.setdefault("strict", False)  # As on Chat Completions.
        params["text"] = {"format": flat, **as_object(params.get("text"))}
    if verbosity := params.pop("verbosity", None):
        params["text"] = {"verbosity": verbosity, **as_object(params.get("text"))}
    if effort := params.pop("reasoning_effort", None):
        params["reasoning"] = {"effort": effort, **as_object(params.get("reasoning"))}
    return params


def _tools(prompt: Prompt, strip: frozenset[str], adjustments: Adjustments) -> list[Item]:
    # This API is strict unless it is told not to be.
    lenient = {} if "strict" in strip else {"strict": False}
    functions = functions_of(prompt.tools, strip, adjustments)
    return [{"type": "function", **lenient, **function} for function in functions]


def _tool_choice(choice: str | dict[str, Any]) -> str | dict[str, Any]:
    if isinstance(choice, str):
        return choice
    tools = [{"type": "function", "name": name} for name in named_tools(choice)]
    if choice["type"] == "function":
        return tools[0]
    mode = as_object(choice.get("allowed_tools")).get("mode", "auto")
    return {"type": "allowed_tools", "mode": mode, "tools": tools}


def _items(message: Message, _failed: bool) -> list[Item]:
    role, content = message.get("role"), message.get("content")
    if role == "tool":
        call_id = message.get("tool_call_id")
        return [{"type": "function_call_output", "call_id": call_id, "output": _content(content)}]
    if role != "assistant":
        return [{"type": "message", "role": role, "content": _content(content)}]
    text = text_of(content)
    items: list[Item] = [{"type": "message", "role": role, "content": text}] if text else []
    for call in calls_in(message):
        function = as_object(call.get("function"))
        items.append(
            {
                "type": "function_call",
                "call_id": call["id"],
                "name": function.get("name"),
                "arguments": function.get("arguments") or "{}",
            }
        )
    return items


def _content(content: object) -> str | list[Item]:
    return content if isinstance(content, str) else [*map(_part, parts_of(content))] or ""


def _part(part: Item) -> Item:
    match part:
        case {"type": "text"}:
            return {"type": "input_text", "text": part.get("text")}
        case {"type": "image_url", "image_url": str(url) | {"url": url} as image}:
            detail = as_object(image).get("detail") or "auto"
            return {"type": "input_image", "image_url": url, "detail": detail}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
    return part

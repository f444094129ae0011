"""Builds the request. Servers refuse what they don't know, so it holds only what was set."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from toolrelay.config.models import ModelConfig
from toolrelay.records import Message
from toolrelay.records.transcript import IMAGES_OF

from ..history import CallIds, calls_in, origin, parts_of, text_of, with_natives
from ..records import Adjustments, Prompt
from ..schemas import functions_of
from ..untrusted import as_object

_KNOW_THE_NEWER_CAP = ("openai", "azure.ai.openai", "gcp.gemini", "groq", "x_ai")


def build_body(
    prompt: Prompt, config: ModelConfig, adjustments: Adjustments
) -> tuple[dict[str, Any], str]:
    prefix, strip = origin("chat", config), config.strip_fields
    messages = list(_with_images_after_results(_history(prompt, prefix)))
    if strip:
        messages = [_strip_message(message, strip) for message in messages]
    body: dict[str, Any] = {"model": config.model, "messages": messages, **prompt.params}
    # Some servers ignore the newer name in silence. One that refuses the older name says so.
    if "max_completion_tokens" in body and config.server.provider not in _KNOW_THE_NEWER_CAP:
        body.setdefault("max_tokens", body["max_completion_tokens"])
    options = as_object(body.pop("stream_options", None))
    if prompt.tools:
        functions = functions_of(prompt.tools, strip, adjustments)
        body["tools"] = [{"type": "function", "function": each} for each in functions]
        if prompt.tool_choice is not None:
            body["tool_choice"] = prompt.tool_choice
    if prompt.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True, **options}}
    return body, prefix


def _history(prompt: Prompt, prefix: str) -> Iterator[Message]:
    """A server's own fields are stored in the message, and go back only to that server."""
    ids = CallIds()
    for message, native in with_natives(prompt):
        if not prompt.natives:  # Then no call gets a new id.
            yield message
        elif native and native.prefix != prefix:
            yield ids.rename(standard_fields(message))
        elif message.get("role") == "tool":
            yield ids.rename(message)
        else:
            ids.keep(message, [])
            yield message


def standard_fields(message: Message) -> Message:
    """An assistant message without all that a server has added to it."""
    calls = [
        {"id": call.get("id"), "type": "function", "function": _function(call)}
        for call in calls_in(message)
    ]
    text = text_of(message.get("content"))
    if calls:
        return {"role": "assistant", "content": text or None, "tool_calls": calls}
    return {"role": "assistant", "content": text}


def _function(call: dict[str, Any]) -> dict[str, Any]:
    return {name: as_object(call.get("function")).get(name) for name in ("name", "arguments")}


def _with_images_after_results(messages: Iterable[Message]) -> Iterator[Message]:
    """Only a user message may hold an image, so those of a turn's results follow in one."""
    shown: list[dict[str, Any]] = []
    for message in messages:
        is_result, content = message.get("role") == "tool", message.get("content")
        if shown and not is_result:
            yield {"role": "user", "content": shown}
            shown = []
        if is_result and isinstance(content, list) and (images := _images_in(content)):
            source = IMAGES_OF.format(message.get("tool_call_id"))
            shown += [{"type": "text", "text": source}, *images]
            yield {**message, "content": text_of(content) or "(See the image that follows.)"}
        else:
            yield message
    if shown:
        yield {"role": "user", "content": shown}


def _images_in(parts: list[Any]) -> list[dict[str, Any]]:
    return [part for part in parts_of(parts) if part.get("type") == "image_url"]


def _strip_message(message: Message, strip: Collection[str]) -> Message:
    stripped = _without(message, strip)
    if isinstance(calls := stripped.get("tool_calls"), list):
        stripped["tool_calls"] = [_without(as_object(call), strip) for call in calls]
    return stripped


def _without(fields: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}

"""Translates a neutral message into content blocks."""

import json
from contextlib import suppress
from typing import Any

from toolrelay.records import Message

from ..attachments import inline_data, text_in
from ..history import Item, calls_in, parts_of, text_of
from ..untrusted import as_object, as_str

_EMPTY = {"type": "text", "text": "(This message is empty.)"}


def blocks_for(message: Message, failed: bool) -> list[Item]:
    content = message.get("content")
    match message.get("role"):
        case "tool":
            result: Item = {"type": "tool_result", "tool_use_id": message.get("tool_call_id")}
            if blocks := content_blocks(content):
                result["content"] = content if isinstance(content, str) else blocks
            return [result | {"is_error": True} if failed and blocks else result]
        case "assistant":
            uses = [_tool_use(call) for call in calls_in(message)]
            return [*content_blocks(text_of(content)), *uses] or [_EMPTY]
    return content_blocks(content) or [_EMPTY]


def content_blocks(content: object) -> list[Item]:
    return [_block(part) for part in parts_of(content) if not is_blank(part)]


def is_blank(block: Item) -> bool:
    """This API refuses a text block with nothing in it, though it may send one."""
    return block.get("type") == "text" and not as_str(block.get("text")).strip()


def as_input(arguments: object) -> dict[str, Any]:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            return as_object(json.loads(arguments))
    return as_object(arguments)


def _tool_use(call: dict[str, Any]) -> Item:
    function = as_object(call.get("function"))
    given = as_input(function.get("arguments"))
    return {"type": "tool_use", "id": call["id"], "name": function.get("name"), "input": given}


def _block(part: Item) -> Item:
    match part:
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            return {"type": "image", "source": _source(url)}
        case {"type": "file", "file": {"file_data": str(url)} as file}:
            return _file(url, as_str(file.get("filename")))
    return part


def _file(url: str, name: str) -> Item:
    """A document in base64 must be a PDF. Text and images have forms of their own."""
    if (text := text_in(url)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text or "(It is empty.)"}
        return {"type": "document", "source": source, **({"title": name} if name else {})}
    source = _source(url)
    is_image = source.get("media_type", "").startswith("image/")
    return {"type": "image" if is_image else "document", "source": source}


def _source(url: str) -> Item:
    if inline := inline_data(url):
        return {"type": "base64", "media_type": inline.media_type, "data": inline.base64}
    return {"type": "url", "url": url}

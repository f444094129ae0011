"""From a prompt and a model to the exact request. The same arguments always give the same body."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from toolrelay.config.models import ModelConfig
from toolrelay.records import Message

from .apis import APIS
from .history import FOREIGN
from .params import chosen_params, named_tools
from .records import Adjustment, Prompt, Request
from .schemas import with_loose_patterns_in_words
from .untrusted import as_list, as_object

_UNSEEN_IMAGE = {"type": "text", "text": "(There is an image here, which you cannot be shown.)"}


def build_request(
    prompt: Prompt, config: ModelConfig, adjustments: Collection[Adjustment] = ()
) -> Request:
    """Raises ModelError if the prompt holds what JSON cannot carry."""
    as_fallback = Adjustment.FALLBACK in adjustments
    messages, natives, choice = prompt.messages, prompt.natives, prompt.tool_choice
    if not config.images:
        messages = [_without_images(message) for message in messages]
    if Adjustment.NO_NATIVES in adjustments:
        natives = {}
    elif as_fallback:  # Whatever this model did not write itself was meant for the first one.
        natives = {**dict.fromkeys(range(len(messages)), FOREIGN), **natives}
    if Adjustment.NO_FORCED_CHOICE in adjustments:
        names = " or ".join(forces_a_call(choice) or ["one of your tools"])
        messages = [*messages, {"role": "user", "content": f"Call {names} before you answer."}]
        choice = "auto"
    if prompt.answer_schema and Adjustment.NO_FORMAT not in adjustments:
        named = {"name": "answer", "schema": prompt.answer_schema}
        enforced = {"response_format": {"type": "json_schema", "json_schema": named}}
        prompt = replace(prompt, params=enforced | prompt.params)
    if Adjustment.NO_LOOSE_PATTERNS in adjustments:
        tools = [
            tool.model_copy(update={"parameters": with_loose_patterns_in_words(tool.parameters)})
            for tool in prompt.tools
        ]
        prompt = replace(prompt, tools=tools)
    params = chosen_params(prompt, config, as_fallback=as_fallback)
    prompt = replace(prompt, messages=messages, natives=natives, tool_choice=choice, params=params)

    api = "responses" if Adjustment.TO_RESPONSES in adjustments else config.api
    body, prefix = APIS[api].build_body(prompt, config)
    body = {name: value for name, value in body.items() if name not in config.strip_fields}
    return Request(api=api, body=body, prefix=prefix, adjustments=frozenset(adjustments))


def forces_a_call(choice: str | dict[str, Any] | None) -> list[str] | None:
    """The tools of which one must be called, with none named if any will do. Otherwise None."""
    match choice:
        case "required" | {"type": "function"} | {"allowed_tools": {"mode": "required"}}:
            return named_tools(choice)
    return None


def _without_images(message: Message) -> Message:
    parts = [
        _UNSEEN_IMAGE if as_object(part).get("type") == "image_url" else part
        for part in as_list(message.get("content"))
    ]
    return {**message, "content": parts} if parts else message

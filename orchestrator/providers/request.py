"""From a prompt and a model to the exact request. The same arguments always give the same body."""

from collections.abc import Iterable
from dataclasses import replace

from toolrelay.config.models import ModelConfig
from toolrelay.records import Message

from .apis import APIS
from .calls import with_aliases
from .mending.rewrites import rewrite_body, rewrite_prompt
from .params import chosen_params
from .records import Adjustment, Prompt, Request
from .schemas import renamings_of
from .untrusted import as_list, as_object

_UNSEEN_IMAGE = {"type": "text", "text": "(There is an image here, which you cannot be shown.)"}


def build_request(prompt: Prompt, config: ModelConfig, adjustments: Iterable[str] = ()) -> Request:
    """Raises ModelError if the prompt holds what JSON cannot carry."""
    made = frozenset(adjustments)
    api = "responses" if Adjustment.TO_RESPONSES in made else config.api
    if made and (refused := Adjustment.NO_FIELD.subjects(made)):
        config = replace(config, strip_fields=config.strip_fields | refused)
    if prompt.answer_schema and Adjustment.NO_FORMAT not in made:
        named = {"name": "answer", "schema": prompt.answer_schema}
        enforced = {"response_format": {"type": "json_schema", "json_schema": named}}
        prompt = replace(prompt, params=enforced | prompt.params)

    messages, renamings = prompt.messages, {}
    if not config.images:
        messages = [_without_images(message) for message in messages]
    if api == "anthropic" or Adjustment.PLAIN_NAMES in made:
        renamings = renamings_of(prompt.tools)
    if renamings:
        messages = [with_aliases(message, renamings) for message in messages]
    params = chosen_params(prompt, config, as_fallback=Adjustment.FALLBACK in made)
    if messages is not prompt.messages or params != prompt.params:
        prompt = replace(prompt, messages=messages, params=params)

    if made:
        prompt = rewrite_prompt(prompt, made)
    body, prefix = APIS[api].build_body(prompt, config, made)
    if made:
        body = rewrite_body(body, api, made)
    if config.strip_fields:
        body = {name: value for name, value in body.items() if name not in config.strip_fields}
    return Request(api=api, body=body, prefix=prefix, adjustments=made, renamings=renamings)


def _without_images(message: Message) -> Message:
    parts = [
        _UNSEEN_IMAGE if as_object(part).get("type") == "image_url" else part
        for part in as_list(message.get("content"))
    ]
    return {**message, "content": parts} if parts else message

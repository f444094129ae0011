"""Builds a Messages request from the neutral form."""

from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from toolrelay.config.models import ModelConfig
from toolrelay.records import Message, ToolSpec
from toolrelay.records.transcript import ANSWER_NOW
from toolrelay.schemas.rewriting import UnusableSchema
from toolrelay.schemas.strict import strict_form

from ..history import Item, origin, translate_history
from ..params import ONLY_IN_CHAT, named_tools, token_cap, without_cap
from ..records import Adjustments, Prompt
from ..schemas import functions_of
from ..untrusted import as_count, as_json, as_object
from .blocks import blocks_for, content_blocks

_DEFAULT_MAX_TOKENS = 16_384  # This API demands a cap, and thinking counts towards it.
_ONLY_AT_OPENAI = ONLY_IN_CHAT | {
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "store",
    "verbosity",
}
_WIDE_TURN_BLOCKS = 10
_ANSWER_IN_JSON = (
    f"{ANSWER_NOW} Reply with only the JSON object that fits the JSON Schema. Begin with {{"
)
_EFFORTS = {"none": "low", "minimal": "low"}


def build_body(
    prompt: Prompt, config: ModelConfig, adjustments: Adjustments
) -> tuple[dict[str, Any], str]:
    params = {k: v for k, v in without_cap(prompt.params).items() if k not in _ONLY_AT_OPENAI}
    leading = [*takewhile(lambda m: m.get("role") in ("system", "developer"), prompt.messages)]
    system = [block for message in leading for block in content_blocks(message.get("content"))]
    system += content_blocks(params.pop("system", None))
    system += content_blocks(_set_format(params))
    functions = functions_of(_offered(prompt), config.strip_fields, adjustments, anthropic=True)
    tools = [_tool(function) for function in functions]
    choice = _tool_choice(prompt.tool_choice, params.pop("parallel_tool_calls", None))
    mark = params.pop("cache_control", {"type": "ephemeral"})

    rest = replace(
        prompt,
        messages=[*prompt.messages[len(leading) :], *_reminder(prompt, config)],
        natives={index - len(leading): native for index, native in prompt.natives.items()},
    )
    opening = [origin("anthropic", config), tools, system]
    history, prefix = translate_history(rest, opening, blocks_for)

    thinking = as_count(as_object(params.get("thinking")).get("budget_tokens"))
    body: dict[str, Any] = {
        "model": config.model,
        "max_tokens": token_cap(prompt.params) or _DEFAULT_MAX_TOKENS + thinking,
        **_renamed(params),
        "messages": _alternating(history),
    }
    if system:
        body["system"] = system
    if tools:
        body["tools"] = tools
        if choice:
            body["tool_choice"] = choice
    if prompt.stream:
        body["stream"] = True
    if mark and "cache_control" not in config.strip_fields:
        _mark_for_cache(body, mark)
    body["messages"] = [_plainest(message) for message in body["messages"]]
    return body, prefix


def _reminder(prompt: Prompt, config: ModelConfig) -> list[Message]:
    """Local servers enforce neither a format nor `tool_choice` here, so a last turn needs words."""
    if not prompt.answer_schema or config.server.provider:
        return []
    follows_results = prompt.messages[-1].get("role") == "tool"
    return [{"role": "user", "content": _ANSWER_IN_JSON}] if follows_results else []


def _renamed(given: dict[str, Any]) -> dict[str, Any]:
    params = dict(given)
    if stop := params.pop("stop", None):
        params["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if effort := params.pop("reasoning_effort", None):
        effort = _EFFORTS.get(str(effort), effort)
        params["output_config"] = {"effort": effort, **as_object(params.get("output_config"))}
    user = params.pop("user", None)
    if user := params.pop("safety_identifier", user):
        params["metadata"] = {"user_id": user, **as_object(params.get("metadata"))}
    return params


def _set_format(params: dict[str, Any]) -> str | None:
    """Translate `response_format`. What this API cannot enforce is returned as an instruction."""
    wanted = as_object(params.pop("response_format", None))
    if wanted.get("type") not in ("json_schema", "json_object"):
        return None
    schema = as_object(as_object(wanted.get("json_schema")).get("schema"))
    if schema.get("type") == "object":
        # Nothing has checked this schema, so it may be malformed in any way.
        with suppress(UnusableSchema, RecursionError, TypeError, AttributeError):
            enforced = {"type": "json_schema", "schema": strict_form(schema, require_all=False)}
            params["output_config"] = {"format": enforced, **as_object(params.get("output_config"))}
            return None
    fits = f" It must fit this JSON Schema: {as_json(schema)}" if schema else ""
    return f"Give your final answer as one JSON object, with no other text and no code fence.{fits}"


def _offered(prompt: Prompt) -> list[ToolSpec]:
    """This API has no `allowed_tools`, so the other tools are not offered."""
    if "allowed_tools" not in as_object(prompt.tool_choice):
        return list(prompt.tools)
    allowed = named_tools(prompt.tool_choice)
    return [tool for tool in prompt.tools if tool.name in allowed]


def _tool(function: Item) -> Item:
    tool = function.copy()
    tool["input_schema"] = tool.pop("parameters")
    return tool


def _tool_choice(choice: str | dict[str, Any] | None, parallel: object) -> Item | None:
    translated: Item
    match choice:
        case "none":
            return {"type": "none"}
        case None if parallel is not False:
            return None
        case "required" | {"allowed_tools": {"mode": "required"}}:
            translated = {"type": "any"}
        case {"type": "function", "function": {"name": name}}:
            translated = {"type": "tool", "name": name}
        case _:
            translated = {"type": "auto"}
    return translated | {"disable_parallel_tool_use": True} if parallel is False else translated


def _alternating(history: list[tuple[str, list[Item]]]) -> list[Item]:
    """All of a turn's results must be in the one user message that follows it."""
    messages: list[Item] = []
    for speaker, blocks in history:
        role = "assistant" if speaker == "assistant" else "user"
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": list(blocks)})
    return messages


def _plainest(message: Item) -> Item:
    """A local server's chat template may print a list of blocks as it is, brackets and all."""
    match message["content"]:
        case [{"type": "text", "text": str(text), **more}] if not more:
            return {**message, "content": text}
    return message


def _mark_for_cache(body: dict[str, Any], mark: object) -> None:
    """Cache what all runs share, and this run's history as it grows."""
    shared = [body.get("tools", []), body.get("system", [])]
    contents = [message["content"] for message in body["messages"]]
    if any("cache_control" in block for blocks in (*shared, *contents) for block in blocks):
        return  # The caller has placed marks, and there may be only four.
    body["cache_control"] = mark
    # The server looks only 20 blocks back for the previous request's end, and a turn can be wider.
    is_wide = sum(map(len, contents[-2:])) >= _WIDE_TURN_BLOCKS
    previous_end = contents[-3] if len(contents) > 2 and is_wide else []
    for blocks in (shared[1] or shared[0], previous_end):
        if blocks and blocks[-1].get("type") not in ("thinking", "redacted_thinking"):
            blocks[-1] = {**blocks[-1], "cache_control": mark}

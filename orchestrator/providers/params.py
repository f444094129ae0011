"""Which `model_params` a request gets. They keep their Chat Completions form until it is built."""

from collections.abc import Mapping
from typing import Any

from toolrelay.config.models import ModelConfig

from .records import Prompt
from .schemas import without_keywords
from .untrusted import as_list, as_object, as_str

_OURS = frozenset({"model", "messages", "tools", "tool_choice", "stream"})
CAPS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
REASONING_PARAMS = ("reasoning_effort", "reasoning", "thinking")
# Each API has a form of these, or does without. Any other is taken to be one provider's own.
_COMMON = frozenset(
    {
        "max_completion_tokens",
        "max_tokens",
        "parallel_tool_calls",
        "reasoning_effort",
        "response_format",
        "stop",
        "temperature",
        "top_p",
    }
)
ONLY_IN_CHAT = frozenset(
    {
        "frequency_penalty",
        "logit_bias",
        "logprobs",
        "modalities",
        "prediction",
        "presence_penalty",
        "seed",
        "stream_options",
        "top_logprobs",
    }
)
"""The other APIs would refuse these, and a run works without them."""


def chosen_params(prompt: Prompt, config: ModelConfig, *, as_fallback: bool) -> dict[str, Any]:
    """The model's defaults under the run's own. A null removes a default."""
    own, defaults = prompt.params, config.model_params
    if as_fallback:
        own = {name: value for name, value in own.items() if name in _COMMON}
    if any(name in own for name in CAPS):
        defaults = {name: value for name, value in defaults.items() if name not in CAPS}
    params = {
        name: value
        for name, value in (defaults | own).items()
        if value is not None and name not in _OURS and name not in config.strip_fields
    }
    if not prompt.tools:
        params.pop("parallel_tool_calls", None)
    wanted = as_object(params.get("response_format"))
    if config.strip_fields and "schema" in (inner := as_object(wanted.get("json_schema"))):
        schema = without_keywords(as_object(inner["schema"]), config.strip_fields)
        params["response_format"] = {**wanted, "json_schema": {**inner, "schema": schema}}
    return params


def token_cap(params: Mapping[str, Any]) -> Any:
    """The most tokens that a reply may have, under any API's name for it."""
    return next((params[name] for name in CAPS if name in params), None)


def without_cap(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in CAPS}


def named_tools(choice: object) -> list[str]:
    """The tools that a `tool_choice` names."""
    fields = as_object(choice)
    listed = as_list(as_object(fields.get("allowed_tools")).get("tools")) or [fields]
    names = (as_str(as_object(as_object(tool).get("function")).get("name")) for tool in listed)
    return [name for name in names if name]


def forces_a_call(choice: str | dict[str, Any] | None) -> list[str] | None:
    """The tools of which one must be called, with none named if any will do. Otherwise None."""
    match choice:
        case "required" | {"type": "function"} | {"allowed_tools": {"mode": "required"}}:
            return named_tools(choice)
    return None

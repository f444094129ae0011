"""What the model is asked in a run's next turn. It depends only on what is stored with the run.

An `output_schema` goes in the system message, because some servers stop calling tools when they get
a `response_format`. A model that has tools usually gets it only after its first reply, or a small
one would fill it in with a guess. A strict `response_format` is sent as it was given, and its
answer is checked in the same way. `return_direct` has no effect in a run with a schema.
"""

import re
from collections.abc import Mapping
from typing import Any

from toolrelay.jsontext import dumps
from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.records import Message, ToolSpec

from ..providers import Prompt
from ..providers.params import REASONING_PARAMS
from .images import Parts
from .own_tools import with_own_tools

_ABOUT_THE_ANSWER = (
    "Your final answer must be JSON, with no other text, that fits this JSON Schema: {}\n"
    "Do not guess. First call any tools that you need, and answer only once you have their results."
)
_CALL_AS_TEXT = re.compile(r"""<tool_call>\s*\{\s*"name":\s*"([\w-]+)|<function=([\w-]+)""")


def limit_reached(transcript: Transcript) -> str | None:
    """The limit that makes the next turn the closing one, in which the model may only answer."""
    plan, (turns, calls) = transcript.plan, transcript.spent()
    if plan.max_tool_calls is not None and calls > plan.max_tool_calls:
        return "max_tool_calls"
    return "max_iterations" if turns >= plan.max_iterations else None


def _is_call_as_text(text: object, tools: Mapping[str, ToolSpec]) -> bool:
    """A server passes on as text a call that the model wrote in not quite the right form."""
    found = _CALL_AS_TEXT.search(text) if isinstance(text, str) else None
    return found is not None and (found[1] or found[2]) in tools


def prompt_for(
    transcript: Transcript,
    tools: Mapping[str, ToolSpec],
    images: Parts,
    *,
    max_calls: int,
    conversation: tuple[str, str],
    defaults: Mapping[str, Any],
) -> Prompt:
    """`conversation` is its tenant and its id, and `defaults` are the model's parameters."""
    plan, history = transcript.plan, transcript.history()
    assert plan.model is not None
    schema = plan.output_schema
    tells = schema is not None and not (tools and _may_skip_its_tools(transcript, defaults))
    said = [plan.instructions, _ABOUT_THE_ANSWER.format(dumps(schema)) if tells else None]
    system = [{"role": "system", "content": "\n\n".join(filter(None, said))}] if any(said) else []

    # A choice that stayed forced would never let the model answer.
    holds = "turn:1" not in transcript.fields or plan.tool_choice in ("auto", "none")
    only_answers = limit_reached(transcript) or transcript.corrections()
    choice = "none" if only_answers else plan.tool_choice if holds else None
    # If it could only answer now, the model would invent the result of the call that it meant.
    if only_answers and plan.tool_choice != "none" and _must_call_again(transcript, tools):
        only_answers, choice = False, "required"
    return Prompt(
        model=plan.model,
        messages=[*system, *(_with_images(m, images) for m in history)]
        if images
        else [*system, *history],
        tools=list(with_own_tools(tools, transcript).values()),
        tool_choice=choice,
        params=plan.model_params,
        stream=plan.stream,
        max_calls=max_calls,
        taken_ids=transcript.call_ids(),
        natives={index + len(system): native for index, native in transcript.natives().items()},
        failed_calls=transcript.failed_calls(),
        detached_calls=transcript.detached_calls(),
        answer_schema=schema
        if only_answers and schema and schema.get("type") == "object"
        else None,
        conversation=":".join(conversation),
        tenant=conversation[0],
    )


def _must_call_again(transcript: Transcript, tools: Mapping[str, ToolSpec]) -> bool:
    match transcript.history()[-2:]:
        case [{"role": "assistant", "content": text}, {"role": "user"}] if transcript.corrections():
            return _is_call_as_text(text, tools) and not limit_reached(transcript)
    return False


def _may_skip_its_tools(transcript: Transcript, defaults: Mapping[str, Any]) -> bool:
    """A small model that sees the schema before it has called a tool fills it in with a guess.

    A model that is told to reason does not, and its reasoning is lost when the system message
    changes.
    """
    plan = transcript.plan
    params = {**defaults, **plan.model_params}
    return (
        plan.tool_choice in (None, "auto")
        and not transcript.corrections()
        and not any(params.get(name) not in (None, "none") for name in REASONING_PARAMS)
        and not any(message.get("role") == "tool" for message in transcript.history())
    )


def _with_images(message: Message, images: Parts) -> Message:
    match message:
        case {"role": "tool", "tool_call_id": call_id, "content": str(text)} if call_id in images:
            return {**message, "content": [{"type": "text", "text": text}, *images[call_id]]}
    return message

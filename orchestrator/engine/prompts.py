"""What the model is asked in a run's next turn. It depends only on what is stored with the run."""

from collections.abc import Mapping

from toolrelay.jsontext import dumps
from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.records import Message, ToolSpec

from ..providers import Prompt
from .images import Parts

# Said in words, since some servers stop calling tools when they are given a `response_format`.
# The tools come last, or a small model fills in the schema at once with values that it invents.
_ABOUT_THE_ANSWER = (
    "Your final answer must be JSON, with no other text, that fits this JSON Schema: {}\n"
    "Do not guess. First call any tools that you need, and answer only once you have their results."
)


def limit_reached(transcript: Transcript) -> str | None:
    """The limit that makes the next turn the closing one, in which the model may only answer."""
    plan, (turns, calls) = transcript.plan, transcript.spent()
    if plan.max_tool_calls is not None and calls > plan.max_tool_calls:
        return "max_tool_calls"
    return "max_iterations" if turns >= plan.max_iterations else None


def prompt_for(
    transcript: Transcript, tools: Mapping[str, ToolSpec], images: Parts, *, max_calls: int
) -> Prompt:
    plan, history = transcript.plan, transcript.history()
    assert plan.model is not None
    schema = plan.output_schema
    said = [plan.instructions, None if schema is None else _ABOUT_THE_ANSWER.format(dumps(schema))]
    system = [{"role": "system", "content": "\n\n".join(filter(None, said))}] if any(said) else []

    # A choice that stayed forced would never let the model answer.
    holds = len(history) == len(plan.input) or plan.tool_choice in ("auto", "none")
    only_answers = limit_reached(transcript) or transcript.corrections()
    return Prompt(
        model=plan.model,
        messages=[*system, *(_with_images(m, images) for m in history)]
        if images
        else [*system, *history],
        tools=list(tools.values()),
        tool_choice="none" if only_answers else plan.tool_choice if holds else None,
        params=plan.model_params,
        stream=plan.stream,
        max_calls=max_calls,
        taken_ids=transcript.call_ids(),
        natives={index + len(system): native for index, native in transcript.natives().items()},
        failed_calls=transcript.failed_calls(),
        answer_schema=schema
        if only_answers and schema and schema.get("type") == "object"
        else None,
    )


def _with_images(message: Message, images: Parts) -> Message:
    match message:
        case {"role": "tool", "tool_call_id": call_id, "content": str(text)} if call_id in images:
            return {**message, "content": [{"type": "text", "text": text}, *images[call_id]]}
    return message

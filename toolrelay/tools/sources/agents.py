"""Tools that are agents: each call is a run of its own."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, cast

from pydantic import BaseModel, ValidationError

from ...errors import ToolDefinitionError
from ...jsontext import digest, dumps
from ...records.outcome import MAX_RESULT_CHARS, Delegation
from ...records.runs import NOT_MODEL_PARAMS
from ...schemas.answers import flaw_in_schema
from ..definition import Tool, tool
from ..options import Options

_PARAMETERS = {
    "type": "object",
    "properties": {
        "task": {
            "type": "string",
            "minLength": 1,
            "description": "What to do, with every detail that it needs. The agent sees nothing "
            "else of this conversation.",
        }
    },
    "required": ["task"],
    "additionalProperties": False,
}
_NOT_FOR_AGENTS = {
    "timeout": "Limit its time with run_timeout.",
    "session": "Give the session to its tools. Each sub-agent then gets its own.",
    "deferred": "Its call already waits without a worker.",
    "cache": "Give cache= to the tools that it calls.",
    "render": "Say in its instructions how it should answer.",
}


def agent_tool(
    *,
    name: str,
    description: str,
    instructions: str,
    tools: Sequence[str],
    model: str | None = None,
    model_params: Mapping[str, Any] | None = None,
    output_schema: Mapping[str, Any] | type[BaseModel] | None = None,
    max_iterations: int = 10,
    max_tool_calls: int | None = None,
    max_total_tokens: int | None = None,
    run_timeout: float | None = None,
    on_tool_failure: Literal["report", "fail"] = "report",
    **options: Unpack[Options],
) -> Tool[..., Any]:
    """A tool that hands a task to a sub-agent, and whose result is that agent's answer.

    - It inherits the tenant, customer, priority, context, secrets, conversation, metadata,
      `webhook_url` and the key's limits on tools.
    - It gets the files that its parent was given or that the task names. The parent gets those that
      the answer names.
    - Its usage counts in its parent's `usage` and `max_total_tokens`. It is cancelled when its
      parent is cancelled or times out.
    - It cannot call itself or an agent above it, and one top run has at most 1,000 runs under way.
    - Its call keeps its place under `max_concurrency`, and its `dedupe` key, until its run ends. If
      agents therefore wait for each other, one call fails as `deadlock`.

    Args:
        description: What the calling model is told of it.
        instructions: The sub-agent's system message.
        tools: Names or patterns of the tools that the sub-agent may call.
        model: By default, that of the calling run.
        options: Those of `tool`, such as `approval`. The other arguments are those of a run.
    """
    if isinstance(output_schema, type):
        output_schema = output_schema.model_json_schema()
    try:
        brief = Delegation(
            tool=name,
            instructions=instructions,
            tools=cast(list[str], list(tools) if isinstance(tools, tuple) else tools),
            model=model,
            model_params=dict(model_params or {}),
            output_schema=None if output_schema is None else dict(output_schema),
            max_iterations=max_iterations,
            max_tool_calls=max_tool_calls,
            max_total_tokens=max_total_tokens,
            run_timeout=run_timeout,
            on_tool_failure=on_tool_failure,
            max_result_chars=options.get("max_result_chars", MAX_RESULT_CHARS),
        )
    except ValidationError as invalid:
        error = invalid.errors()[0]
        hint = ' Give a list of names, such as ["get_order"].' * (error["loc"][0] == "tools")
        raise ToolDefinitionError(
            f"Tool {name!r}: {error['loc'][0]} is not usable: {error['msg']}.{hint}"
        ) from None
    if flaw := _flaw(brief, options):
        raise ToolDefinitionError(f"Tool {name!r}: {flaw}")

    async def delegate(task: str) -> Delegation:
        from ...telemetry.tracing import open_run_span, traceparent_of  # Slow to import.

        return brief.model_copy(update={"task": task, "trace": open_run_span(traceparent_of())})

    made = tool(delegate, name=name, description=description, parameters=_PARAMETERS, **options)
    # An approval holds for one version, so the version covers what the agent may do.
    made.spec.agent = True
    made.spec.version = digest(made.spec.version, brief.model_dump(exclude_defaults=True))
    return made


def _flaw(brief: Delegation, options: Options) -> str | None:
    for option in _NOT_FOR_AGENTS.keys() & options.keys():
        return f"an agent takes no {option}. {_NOT_FOR_AGENTS[option]}"
    for param in NOT_MODEL_PARAMS.keys() & brief.model_params.keys():
        return f"model_params cannot have {param}, which toolrelay sets."
    try:
        dumps([brief.model_params, brief.output_schema])
    except (TypeError, ValueError) as error:
        return f"model_params and output_schema must hold only JSON: {error}."
    if brief.output_schema is not None and (flaw := flaw_in_schema(brief.output_schema)):
        return f"output_schema: {flaw}"
    return None

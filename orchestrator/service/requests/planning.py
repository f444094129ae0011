"""Turns a request's body into a run for the ledger, or says which field stands in the way."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import httpx2

from toolrelay.config.settings import Settings
from toolrelay.jsontext import digest
from toolrelay.ledger.codec import Turn
from toolrelay.ledger.new_run import NewRun, Webhook
from toolrelay.ledger.snapshot import Snapshot
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.records import Format, Message, ToolSpec
from toolrelay.records.ids import new_run_id
from toolrelay.records.runs import title_of
from toolrelay.schemas.answers import flaw_in_schema

from ...engine.decisions import answer_schema
from ...engine.toolset import first_unmatched, list_names, screen, select
from ...engine.webhooks import is_allowed_host
from ...providers import Models, read_calls
from ..caller import Caller
from ..errors import InvalidRequest
from .conversations import asked_in, asker_of
from .inputs import RunRequest, StartBody, ToolCallsRequest
from .utterances import said_in, text_of


def plan_run(
    caller: Caller,
    body: StartBody,
    format: Format,
    tools: Mapping[str, ToolSpec],
    settings: Settings,
    models: Models,
) -> NewRun:
    turn = scope = None
    customer, context = caller.customer_for(body.customer), {**body.context, **caller.context}
    if isinstance(body, RunRequest):
        plan = _plan_with_model(caller, body, tools, models)
        title = _last_question(plan.input)
    else:
        plan, turn = _plan_without_model(body, format, tools, settings)
        plan.allowed_tools, plan.default_model = caller.tools, models.default  # For sub-agents.
        title = ", ".join(call.tool for call in turn.calls)
        if body.conversation_id is None:
            scope = digest(caller.name, caller.tenant, customer, context)[:24]
    run_id = new_run_id()
    run = NewRun(
        id=run_id,
        tenant=caller.tenant,
        customer=customer,
        low_priority=body.priority == "low",
        secrets=body.secrets,
        title=title_of(title),
        plan=plan,
        turn=turn,
        context=context,
        conversation_id=body.conversation_id or run_id,
        scope=scope,
        said=said_in(plan.input),
        spoke=isinstance(body, RunRequest) and isinstance(body.input, str),
        metadata=body.metadata,
        run_timeout=body.run_timeout,
        fail_fast=isinstance(body, RunRequest) and body.on_tool_failure == "fail",
        webhook=None if body.webhook_url is None else _webhook(body.webhook_url, settings),
    )
    return replace(run, asked_digest=asked_in(plan.input, asker_of(caller, run)))


async def usable_tools(
    caller: Caller, body: StartBody, catalog: Snapshot
) -> Mapping[str, ToolSpec]:
    index = await first_unmatched(catalog, body.tools, caller.tools)
    if index is None:
        return await select(catalog, body.tools, caller.tools)
    known = await select(catalog, ["*"], caller.tools)
    remedy = (
        f"The tools are: {list_names(known)}."
        if known
        else "Start a worker that has it, or `toolrelay publish` its module."
    )
    raise InvalidRequest(f"tools[{index}]", f"No tool matches {body.tools[index]!r}. {remedy}")


def _plan_with_model(
    caller: Caller, body: RunRequest, tools: Mapping[str, ToolSpec], models: Models
) -> Plan:
    model = body.model or models.default
    if model is None:
        raise InvalidRequest("model", "Name a model, or set TOOLRELAY_MODEL on the orchestrator.")
    if models.listed and model not in models.listed:
        raise InvalidRequest("model", f"Must be one of: {', '.join(models.listed)}.")
    _check_tool_choice(body.tool_choice, tools)
    asked = body.input
    plan = Plan(
        input=[{"role": "user", "content": asked}] if isinstance(asked, str) else asked,
        tools=body.tools,
        allowed_tools=caller.tools,
        model=model,
        instructions=body.instructions,
        tool_choice=body.tool_choice,
        max_iterations=body.max_iterations,
        max_tool_calls=body.max_tool_calls,
        max_total_tokens=body.max_total_tokens,
        model_params=body.model_params,
        stream=body.stream,
        output_schema=body.output_schema,
        run_timeout=body.run_timeout,
    )
    if (schema := answer_schema(plan)) and (flaw := flaw_in_schema(schema)):
        given = "output_schema" if body.output_schema else "model_params.response_format"
        raise InvalidRequest(given, flaw)
    return plan


def _check_tool_choice(choice: str | dict[str, Any] | None, tools: Mapping[str, ToolSpec]) -> None:
    match choice:
        case None | "auto" | "none":
            return
        case "required" | {"type": "allowed_tools"} if tools:
            return
        case {"type": "function", "function": {"name": str(name)}} if name in tools:
            return
        case "required" | {"type": "function", "function": {"name": str()}}:
            problem = (
                f"Must be met by one of the run's tools: {list_names(tools) or 'it has none'}."
            )
        case _:
            problem = (
                'Must be "auto", "none", "required" or '
                '{"type": "function", "function": {"name": ...}}.'
            )
    raise InvalidRequest("tool_choice", problem)


def _plan_without_model(
    body: ToolCallsRequest, format: Format, tools: Mapping[str, ToolSpec], settings: Settings
) -> tuple[Plan, Turn]:
    if len(body.tool_calls) > settings.max_calls_per_turn:
        raise InvalidRequest(
            "tool_calls",
            f"Holds more than {settings.max_calls_per_turn} calls, which is "
            "TOOLRELAY_MAX_CALLS_PER_TURN: send them in several requests.",
        )
    given = [_chat_form(index, item, format) for index, item in enumerate(body.tool_calls)]
    read = read_calls(given, ())
    # The caller's history has the ids as it gave them, even where they are unusable here.
    given_ids = [
        item["id"] if isinstance(item.get("id"), str) else call.id
        for item, (call, _) in zip(given, read, strict=True)
    ]
    message = {"role": "assistant", "tool_calls": [replayed for _, replayed in read]}
    return (
        Plan(tools=body.tools, given_ids=given_ids, format=format),
        Turn(message=message, calls=[screen(call, tools) for call, _ in read]),
    )


def _chat_form(index: int, item: dict[str, Any], format: Format) -> dict[str, Any]:
    if format == "chat" and isinstance(item.get("function"), dict):
        return item
    if format == "responses" and item.get("type") == "function_call":
        function = {"name": item.get("name"), "arguments": item.get("arguments")}
        return {"id": item.get("call_id"), "type": "function", "function": function}
    shape = {
        "chat": '{"id", "function": {"name", "arguments"}}; for function_call items, add '
        "?format=responses",
        "responses": '{"type": "function_call", "call_id", "name", "arguments"}',
    }
    raise InvalidRequest(f"tool_calls[{index}]", f"Must be {shape[format]}.")


def _webhook(address: str, settings: Settings) -> Webhook:
    try:
        url = httpx2.URL(address)  # The parser that sends it, so both see the same host.
    except (httpx2.InvalidURL, UnicodeError):
        raise InvalidRequest("webhook_url", "Is not a URL.") from None
    if url.scheme not in ("http", "https") or url.userinfo:
        raise InvalidRequest("webhook_url", "Must be an http or https URL, with no password in it.")
    if url.port is not None and not 1 <= url.port <= 65535:
        raise InvalidRequest("webhook_url", "Its port must be from 1 to 65535.")
    host = f"{url.raw_host.decode()}:{url.port or (443 if url.scheme == 'https' else 80)}"
    if not is_allowed_host(host, settings):
        raise InvalidRequest("webhook_url", "Its host is not in TOOLRELAY_WEBHOOK_HOSTS.")
    return Webhook(str(url), host)


def _last_question(messages: list[Message]) -> str:
    return next((text_of(m) for m in reversed(messages) if m["role"] == "user"), "")

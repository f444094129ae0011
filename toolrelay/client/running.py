"""Starting a run and waiting for it, described once for both clients."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from secrets import token_hex
from typing import Any, Literal, TypedDict, Unpack

from pydantic import BaseModel

from ..errors import ToolrelayError
from ..records import FileInfo, Run, is_at_rest
from .errors import APIError
from .link import Link, Operation, plain, segment

Item = Mapping[str, Any] | BaseModel
"""A message or a tool call: a dict, or the openai SDK's object."""

_POLL_SECONDS = 25
"""Below the 30 s after which many proxies give up on a silent request."""
_APPROVAL_POLL_SECONDS = 1


class RunOptions(TypedDict, total=False):
    """The optional fields of `POST /v1/runs`. None leaves one to the orchestrator."""

    instructions: str | None
    model: str | None
    tool_choice: str | Mapping[str, Any] | None
    context: Mapping[str, Any] | None
    conversation_id: str | None
    customer: str | None
    priority: Literal["normal", "low"] | None
    secrets: Mapping[str, str] | None
    files: Sequence[str | FileInfo] | None
    max_iterations: int | None
    max_tool_calls: int | None
    max_total_tokens: int | None
    run_timeout: float | None
    on_tool_failure: Literal["report", "fail"] | None
    model_params: Mapping[str, Any] | None
    stream: bool | None
    metadata: Mapping[str, Any] | None
    webhook_url: str | None
    previous_run_id: str | None
    output_schema: Mapping[str, Any] | type[BaseModel] | None


def start(
    link: Link,
    input: str | Sequence[Item],
    *,
    tools: Sequence[str] | None = None,
    idempotency_key: str | None = None,
    **options: Unpack[RunOptions],
) -> Operation[Run]:
    """Start a run, and return it at once. It takes what `run` does."""
    return run(link, input, tools=tools, idempotency_key=idempotency_key, max_wait=0, **options)


def run(
    link: Link,
    input: str | Sequence[Item],
    *,
    tools: Sequence[str] | None = None,
    idempotency_key: str | None = None,
    max_wait: float | None = None,
    until_reply: bool = False,
    **options: Unpack[RunOptions],
) -> Operation[Run]:
    """Start a run, and return it when it has ended or needs a person.

    Args:
        input: A question, or Chat Completions messages to go on from.
        tools: Names or patterns of the tools that the model may call; `["*"]` is all. It is
            required, unless a `previous_run_id` gives it.
        idempotency_key: The same key gives the same run, from any process. By default a new one.
        max_wait: Seconds after which to return the run as it stands.
        until_reply: Return at the model's first reply, even if detached calls go on.
    """
    if tools is None and options.get("previous_run_id") is None:
        raise TypeError('A run needs tools=, such as ["*"] for all of them or [] for none.')
    body = {"input": input, "tools": tools, **options}
    if isinstance(schema := options.get("output_schema"), type):
        body["output_schema"] = schema.model_json_schema()
    return _submit(link, "/v1/runs", None, body, idempotency_key, max_wait, until_reply)


def send_message(
    link: Link,
    run_id: str,
    input: str | Sequence[Item],
    *,
    files: Sequence[str | FileInfo] | None = None,
    secrets: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
    max_wait: float | None = None,
    until_reply: bool = True,
) -> Operation[Run]:
    """Send a user's message, and return the run that answers it once it has replied.

    That is this run if it is under way. Otherwise it is its newest continuation, or a new one.

    Args:
        secrets: They replace the run's. A new continuation has only these.
        until_reply: If false, wait for the run's end, as `run` does.
    """
    body = {"input": input, "files": files, "secrets": secrets}
    path = f"/v1/runs/{segment(run_id)}/messages"
    return _submit(link, path, None, body, idempotency_key, max_wait, until_reply)


def fork(
    link: Link,
    run_id: str,
    iteration: int,
    *,
    model: str | None = None,
    instructions: str | None = None,
    tools: Sequence[str] | None = None,
    model_params: Mapping[str, Any] | None = None,
    secrets: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
    max_wait: float | None = None,
) -> Operation[Run]:
    """Start a run that keeps this one's turns before `iteration`, and return it as `run` does.

    What is left out is as in that run, and its limits start from zero. A call that succeeded in
    that run gets that result, unless its tool is `idempotent`. A run with over 10,000 such calls,
    or over 2,000 sub-agents, cannot be forked.
    """
    body = {
        "iteration": iteration,
        "model": model,
        "instructions": instructions,
        "tools": tools,
        "model_params": model_params,
        "secrets": secrets,
    }
    return _submit(link, f"/v1/runs/{segment(run_id)}/fork", None, body, idempotency_key, max_wait)


def call_tools(
    link: Link,
    tool_calls: Iterable[Item] | None,
    *,
    tools: Sequence[str],
    context: Mapping[str, Any] | None = None,
    conversation_id: str | None = None,
    customer: str | None = None,
    priority: Literal["normal", "low"] | None = None,
    secrets: Mapping[str, str] | None = None,
    files: Sequence[str | FileInfo] | None = None,
    run_timeout: float | None = None,
    metadata: Mapping[str, Any] | None = None,
    webhook_url: str | None = None,
    idempotency_key: str | None = None,
    max_wait: float | None = None,
) -> Operation[Run]:
    """Run the calls that your own model loop got, and return when they end or need a person.

    The run's `messages` are the results, to be appended to what you send the model next.

    Args:
        tool_calls: A Chat Completions `message.tool_calls`, or a Responses `response.output`,
            of which only the `function_call` items are run.
        tools: Names or patterns of the tools that the model may call; `["*"]` is all.
    """
    items = [plain(item) for item in tool_calls or ()]
    if not all(isinstance(item, dict) for item in items):
        raise TypeError("call_tools takes a list: `message.tool_calls` or `response.output`.")
    function_calls = [item for item in items if item.get("type") == "function_call"]
    chat = any("function" in item or "custom" in item for item in items)
    if chat and function_calls:
        raise ToolrelayError("Give call_tools Chat Completions calls or Responses items, not both.")
    if not (chat or function_calls) and any("name" in item for item in items):
        raise ToolrelayError(
            "call_tools got no tool call in a form that it knows. Write each as "
            '{"id": "call_1", "function": {"name": "add", "arguments": "JSON text"}}.'
        )
    if not chat and not function_calls:
        raise ToolrelayError("call_tools got no tool call: check for one before calling it.")
    body = {
        "tool_calls": function_calls or items,
        "tools": tools,
        "context": context,
        "conversation_id": conversation_id,
        "customer": customer,
        "priority": priority,
        "secrets": secrets,
        "files": files,
        "run_timeout": run_timeout,
        "metadata": metadata,
        "webhook_url": webhook_url,
    }
    format = "responses" if function_calls else None
    return _submit(link, "/v1/tool-calls", format, body, idempotency_key, max_wait)


def wait(
    link: Link,
    run_id: str,
    *,
    max_wait: float | None = None,
    until_ended: bool = False,
    until_reply: bool = False,
) -> Operation[Run]:
    """Return a run when it has ended or needs a person.

    Args:
        max_wait: Seconds after which to return the run as it stands.
        until_ended: Wait through approvals and questions too, for someone else to decide.
        until_reply: Return once the model has replied to the latest message.
    """
    if until_ended and until_reply:
        raise TypeError("Give until_ended or until_reply, not both.")
    until = "reply" if until_reply else None if until_ended else "person"
    deadline, delay = _deadline(max_wait), 0.0
    while True:
        seconds = _poll_seconds(deadline)
        try:
            response = yield from link.send(
                "GET",
                f"/v1/runs/{segment(run_id)}",
                query={"wait": seconds, "until": until},
                long_poll=seconds,
                delay=delay,
            )
        except APIError as error:
            error.run_id = run_id
            raise
        run = link.read(Run, response.content)
        at_rest = is_at_rest(run, until_person=not until_ended, until_reply=until_reply)
        if run.ended or (at_rest and not until_ended) or not _poll_seconds(deadline):
            return run
        # The orchestrator does not hold a request for a run that needs a person.
        delay = min(_APPROVAL_POLL_SECONDS, _poll_seconds(deadline)) if at_rest else 0


def _submit(
    link: Link,
    path: str,
    format: str | None,
    body: Mapping[str, object],
    idempotency_key: str | None,
    max_wait: float | None,
    until_reply: bool = False,
) -> Operation[Run]:
    key = token_hex(16) if idempotency_key is None else idempotency_key
    if not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise ToolrelayError("An idempotency key must be one line of ASCII, without outer spaces.")
    tools = body.get("tools")
    if isinstance(tools, list | tuple) and not all(isinstance(name, str) for name in tools):
        raise TypeError('tools takes names, such as ["get_order"], not tools or their definitions.')
    if isinstance(files := body.get("files"), list | tuple):
        body = {**body, "files": [f.id if isinstance(f, FileInfo) else f for f in files]}
    automatic = {"X-Toolrelay-Automatic-Key": "true"} if idempotency_key is None else {}
    deadline = _deadline(max_wait)
    seconds, until = _poll_seconds(deadline), "reply" if until_reply else "person"
    response = yield from link.send(
        "POST",
        path,
        query={"wait": seconds or None, "until": until if seconds else None, "format": format},
        body=body,
        headers={"Idempotency-Key": key, **automatic},
        long_poll=seconds,
    )
    run = link.read(Run, response.content)
    if is_at_rest(run, until_person=True, until_reply=until_reply) or not _poll_seconds(deadline):
        return run
    left = deadline - time.monotonic()
    return (yield from wait(link, run.id, max_wait=left, until_reply=until_reply))


def _deadline(max_wait: float | None) -> float:
    return math.inf if max_wait is None else time.monotonic() + max_wait


def _poll_seconds(deadline: float) -> float:
    """How long the next long poll may last."""
    return round(min(_POLL_SECONDS, max(0, deadline - time.monotonic())), 3)

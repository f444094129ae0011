"""The routes that take one request, described once for both clients."""

import fnmatch
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from ..errors import ToolrelayError
from ..records import (
    Call,
    CallPage,
    Check,
    Event,
    Format,
    ModelRequest,
    QueueInfo,
    Retried,
    Run,
    RunPage,
    SessionPage,
    ToolInfo,
    ToolStats,
    WorkerInfo,
)
from .link import Link, Operation, moment, segment

_DOCTOR_SECONDS = 60
_RETRY_SECONDS = 60


class _Trace(BaseModel):
    events: list[Event]


class _Tools(BaseModel):
    tools: list[ToolInfo]


class _Stats(BaseModel):
    tools: list[ToolStats]


class _Queues(BaseModel):
    queues: list[QueueInfo]


class _Workers(BaseModel):
    workers: list[WorkerInfo]


class Checks(BaseModel):
    checks: list[Check]


def get_run(link: Link, run_id: str) -> Operation[Run]:
    """A run as it stands."""
    return link.get(Run, f"/v1/runs/{segment(run_id)}")


def runs(
    link: Link,
    *,
    status: str | None = None,
    conversation_id: str | None = None,
    parent_run_id: str | None = None,
    children: bool = False,
    customer: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Operation[RunPage]:
    """A page of runs, newest first. Its `next` is the `cursor` for the page after it.

    Args:
        parent_run_id: Only this run's sub-agents.
        children: List the runs of sub-agents too.
    """
    return link.get(
        RunPage,
        "/v1/runs",
        status=status,
        conversation_id=conversation_id,
        parent_run_id=parent_run_id,
        children=children or None,
        customer=customer,
        since=moment(since),
        until=moment(until),
        limit=limit,
        cursor=cursor,
    )


def trace(link: Link, run_id: str) -> Operation[list[Event]]:
    """A run's events so far."""
    return (yield from link.get(_Trace, f"/v1/runs/{segment(run_id)}/trace")).events


def get_model_request(link: Link, run_id: str, iteration: int) -> Operation[ModelRequest]:
    """What the model was sent for one turn of a run, counted from 1."""
    return link.get(ModelRequest, f"/v1/runs/{segment(run_id)}/model-requests/{iteration:d}")


def cancel_run(link: Link, run_id: str) -> Operation[Run]:
    """Stop a run."""
    return link.post(Run, f"/v1/runs/{segment(run_id)}/cancel")


def set_secrets(link: Link, run_id: str, secrets: Mapping[str, str]) -> Operation[None]:
    """Replace all of a run's secrets, as when a token has been refreshed."""
    yield from link.send("PUT", f"/v1/runs/{segment(run_id)}/secrets", body={"secrets": secrets})


def get_call(link: Link, call_id: str) -> Operation[Call]:
    """A call as it stands, by its `id` (not its `tool_call_id`)."""
    return link.get(Call, f"/v1/calls/{segment(call_id)}")


def calls(
    link: Link,
    *,
    tool: str | None = None,
    status: str | None = None,
    in_doubt: bool | None = None,
    failed: bool | None = None,
    error_type: str | None = None,
    tool_call_id: str | None = None,
    worker: str | None = None,
    build: str | None = None,
    customer: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Operation[CallPage]:
    """A page of calls, newest first. Its `next` is the `cursor` for the page after it.

    Args:
        failed: Only calls with a status that counts as a failure.
        worker: Only calls that had an attempt on it. The same goes for `build`.
        since: A time without a zone is local.
    """
    return link.get(
        CallPage,
        "/v1/calls",
        tool=tool,
        status=status,
        in_doubt=in_doubt,
        failed=failed,
        error_type=error_type,
        tool_call_id=tool_call_id,
        worker=worker,
        build=build,
        customer=customer,
        since=moment(since),
        until=moment(until),
        limit=limit,
        cursor=cursor,
    )


def call_path(call: str | Call, action: str) -> str:
    return f"/v1/calls/{segment(call if isinstance(call, str) else call.id)}/{action}"


def cancel_call(link: Link, call_id: str, *, reason: str | None = None) -> Operation[Call]:
    """Stop one call. Its run goes on."""
    return link.post(Call, call_path(call_id, "cancel"), reason=reason)


def retry(link: Link, call_id: str, *, secrets: Mapping[str, str] | None = None) -> Operation[Call]:
    """Run an ended call again under its idempotency key, and return the new call.

    If its run had `secrets` and has ended, give new ones.
    """
    return link.post(Call, call_path(call_id, "retry"), secrets=secrets)


def retry_failed(
    link: Link,
    tool: str,
    *,
    since: datetime,
    until: datetime | None = None,
    customer: str | None = None,
    error_type: str | None = None,
    error_group: str | None = None,
    include_uncertain: bool = False,
    dry_run: bool = False,
) -> Operation[Retried]:
    """Retry a tool's failed calls, apart from those that may have had their effect.

    `include_uncertain` takes those too, unless they are in doubt. With `dry_run`, only count them.
    """
    wanted = {"tool": tool, "customer": customer, "error_type": error_type, "dry_run": dry_run}
    wanted |= {"error_group": error_group, "include_uncertain": include_uncertain}
    times = {"since": moment(since), "until": moment(until or datetime.now(UTC))}
    total = Retried()
    while True:
        body = {**wanted, **times, "cursor": total.next}
        response = yield from link.send("POST", "/v1/retries", body=body, long_poll=_RETRY_SECONDS)
        total += link.read(Retried, response.content)
        if total.next is None:
            return total


def resolve(
    link: Link, call_id: str, *, happened: bool, note: str | None = None
) -> Operation[Call]:
    """Say whether a call had its effect: one in doubt, or one that failed after it had started."""
    return link.post(Call, call_path(call_id, "resolve"), happened=happened, note=note)


def tools(link: Link, *, format: Format = "chat") -> Operation[list[ToolInfo]]:
    """The tools that this key may use, each with its `definition` in this format."""
    return (yield from link.get(_Tools, "/v1/tools", format=format)).tools


def definitions(
    link: Link, names: Sequence[str] = ("*",), *, format: Format = "chat"
) -> Operation[list[Any]]:
    """What to pass as a model's `tools`, for these names or patterns."""
    # `Any`, so that a type checker lets the list through to the openai SDK's TypedDicts.
    if isinstance(names, str):
        raise TypeError(f"definitions takes a list of names, such as [{names!r}].")
    catalog = yield from tools(link, format=format)
    available = [tool.name for tool in catalog]
    chosen: set[str] = set()
    for name in names:
        if not (matches := fnmatch.filter(available, name)):
            raise ToolrelayError(f"No tool matches {name!r}: `toolrelay tools` lists them.")
        chosen.update(matches)
    return [tool.definition for tool in catalog if tool.name in chosen]


def pause(link: Link, tool: str) -> Operation[ToolInfo]:
    """Hold a tool's calls, with their clocks stopped."""
    return link.post(ToolInfo, f"/v1/tools/{segment(tool)}/pause")


def resume(link: Link, tool: str) -> Operation[ToolInfo]:
    """Release a paused tool's calls."""
    return link.post(ToolInfo, f"/v1/tools/{segment(tool)}/resume")


def stats(
    link: Link, *, window: int = 300, group_by: Literal["worker", "build"] | None = None
) -> Operation[list[ToolStats]]:
    """Each tool's figures for the last `window` seconds, worst first.

    With `group_by`, a tool has a row for each worker or build, and the rows count attempts.
    """
    return (yield from link.get(_Stats, "/v1/tools/stats", window=window, group_by=group_by)).tools


def queues(link: Link) -> Operation[list[QueueInfo]]:
    """Each queue's backlog and capacity."""
    return (yield from link.get(_Queues, "/v1/queues")).queues


def get_queue(link: Link, name: str) -> Operation[QueueInfo]:
    """One queue's backlog and capacity."""
    return link.get(QueueInfo, f"/v1/queues/{segment(name)}")


def forget_queue(link: Link, name: str) -> Operation[None]:
    """Retire a queue that has no worker and no calls, and with it its last known tools."""
    yield from link.send("DELETE", f"/v1/queues/{segment(name)}")


def workers(link: Link) -> Operation[list[WorkerInfo]]:
    """The live workers, those that are draining included."""
    return (yield from link.get(_Workers, "/v1/workers")).workers


def drain_worker(link: Link, name: str) -> Operation[WorkerInfo]:
    """Give a worker no more calls. It finishes those that it has, and exits with 0."""
    return link.post(WorkerInfo, f"/v1/workers/{segment(name)}/drain")


def sessions(
    link: Link, *, worker: str | None = None, limit: int | None = None, cursor: str | None = None
) -> Operation[SessionPage]:
    """A page of the open sessions, newest first."""
    return link.get(SessionPage, "/v1/sessions", worker=worker, limit=limit, cursor=cursor)


def doctor(link: Link) -> Operation[list[Check]]:
    """Have the orchestrator check Redis, the model and a round trip through each queue."""
    response = yield from link.send("POST", "/v1/doctor", long_poll=_DOCTOR_SECONDS)
    return link.read(Checks, response.content).checks

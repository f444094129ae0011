"""Tables of runs, calls, tools, statistics and checks."""

import shlex
from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from ...display import FAILING_RATE, count, percentage
from ...records import (
    CallPage,
    CallStatus,
    Check,
    QueueInfo,
    RunPage,
    ToolInfo,
    ToolStats,
    needs_person,
)
from .approvals import call_with_revision
from .text import (
    age,
    arguments,
    badge,
    block,
    colour,
    duration,
    line,
    mark,
    print_hint,
    print_line,
    reason,
    running_time,
    span,
)


def print_runs(console: Console, page: RunPage) -> None:
    if not page.runs:
        print_hint("No runs match. `toolrelay run QUESTION` starts one.")
        return
    table = new_table("run", "status", ">calls", ">age", "request")
    for run in page.runs:
        table.add_row(
            line(run.id),
            badge(run.status),
            str(run.call_count),
            age(run.created_at),
            line(run.title),
        )
    console.print(table)
    print_next(page.next)


def print_calls(console: Console, page: CallPage) -> None:
    """Not a table: an id must be whole to be copied, and it takes most of a line."""
    if not page.calls:
        print_hint("No calls match.")
    for call in page.calls:
        facts = [f"{age(call.created_at)} ago"]
        if took := running_time(call):
            facts.append(f"took {took}")
        if call.retry_of:
            facts.append("a retry")
        if call.duplicate_of:
            facts.append("a repeat")
        if call.cached:
            facts.append("from the cache")
        if call.waiting_for and not needs_person(call):
            facts.append(f"waiting for {call.waiting_for}")
        print_line(
            console,
            badge(call.status, in_doubt=call.in_doubt),
            "  ",
            line(call.tool, "bold"),
            "(",
            line(arguments(call.arguments)),
            ")",
        )
        if call.error:
            print_line(console, "  ", line(reason(call), colour(call.status)))
        elif call.preview and needs_person(call):
            print_line(console, "  ", line(call.preview, "yellow"))
        undecided = call.status == CallStatus.AWAITING_APPROVAL
        name = call_with_revision(call) if undecided else call.id
        console.print(block(f"  {name} · {' · '.join(facts)}", "dim"), soft_wrap=True)
    print_next(page.next)


def print_tools(console: Console, tools: Sequence[ToolInfo]) -> None:
    if not tools:
        print_hint("The catalog is empty. `toolrelay worker MODULE` adds a module's tools.")
        return
    table = new_table("tool", "queue", ">workers", "description")
    for tool in tools:
        table.add_row(
            line(tool.name, "bold"),
            line(tool.queue),
            Text(str(tool.workers), "" if tool.workers else "red"),
            Text(" ").join([*tool_alerts(tool), line(tool.description, "dim")]),
        )
    console.print(table)


def tool_alerts(tool: ToolInfo) -> list[Text]:
    alerts = {
        "paused": tool.paused,
        "limit paused": tool.limit_paused_until,
        "breaker open": tool.breaker_open,
        f"{tool.held} held": tool.held,
    }
    return [Text(f"[{alert}]", "yellow") for alert, raised in alerts.items() if raised]


def stats_view(
    window: int, tools: Sequence[ToolStats], queues: Sequence[QueueInfo]
) -> RenderableType:
    by_tool = new_table("tool", ">calls", ">failing", ">p50", ">p95", ">wait p95", "errors")
    for tool in tools:
        errors = sorted(tool.by_error.items(), key=lambda item: -item[1])
        if invalid := tool.by_status.get(CallStatus.INVALID):
            errors.append(("invalid", invalid))
        by_tool.add_row(
            line(tool.name, "bold" if tool.calls else "dim"),
            f"{tool.calls:,}",
            failure_rate(tool.failure_rate),
            *(
                "-" if ms is None else duration(ms / 1000)
                for ms in (tool.p50_ms, tool.p95_ms, tool.queue_p95_ms)
            ),
            line(", ".join(f"{number:,} {name}" for name, number in errors)),
        )
    by_queue = new_table("queue", ">ready", ">running", ">oldest", ">workers", ">capacity", "")
    for queue in queues:
        by_queue.add_row(
            line(queue.name, "bold"),
            f"{queue.depth:,}",
            f"{queue.running:,}",
            duration(queue.oldest_seconds) if queue.depth else "-",
            str(queue.workers),
            f"{queue.capacity:,}",
            _queue_alert(queue),
        )
    heading = f"Calls that ended in the last {span(window, exact=True)}"
    parts: list[RenderableType] = [heading, "", by_tool if tools else Text("None.", "dim")]
    if causes := [block(tool.cause) for tool in tools if tool.cause]:
        parts += ["", *causes]
    elif tools and not any(tool.calls for tool in tools):
        parts += ["", Text("For earlier calls, use a longer --window, or toolrelay errors.", "dim")]
    return Group(*parts, "", by_queue) if queues else Group(*parts)


def print_checks(console: Console, checks: Sequence[Check]) -> None:
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for check in checks:
        detail = block(check.detail, "dim" if check.status == "ok" else colour(check.status))
        table.add_row(mark(check.status), line(check.name, "bold").append(" "), detail)
    console.print(table)


def new_table(*heads: str) -> Table:
    """A heading that starts with > is right-aligned. Only the last column is cut to fit."""
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for head in heads[:-1]:
        name = head.removeprefix(">")
        # 28 keeps a run's id whole, and a long name from squeezing the figures out.
        table.add_column(
            name, justify="left" if name == head else "right", no_wrap=True, max_width=28
        )
    table.add_column(heads[-1], ratio=1, no_wrap=True)
    return table


def _queue_alert(queue: QueueInfo) -> Text:
    if queue.stuck:
        alert = f"{count(queue.stuck, 'slot')} stuck"
        return Text(alert, "yellow" if queue.capacity else "red")
    return Text("" if queue.workers else "no worker", "red" if queue.depth else "dim")


def failure_rate(rate: float | None) -> Text:
    if rate is None:
        return Text("-", "dim")
    if rate == 0:
        return Text("0%", "green")
    return Text(percentage(rate), "red" if rate >= FAILING_RATE else "yellow")


def print_next(cursor: str | None) -> None:
    if cursor:
        print_hint(f"For older ones, add --cursor {shlex.quote(cursor)}")

"""One call, or one tool, in full."""

from collections.abc import Mapping

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...records import Attempt, Call, CallStatus, Policy, Resolution, ToolInfo, needs_person
from .approvals import decision_commands
from .listings import tool_alerts
from .text import (
    arguments,
    badge,
    block,
    colour,
    decider,
    duration,
    is_long,
    line,
    pretty,
    print_hint,
    print_whole,
)


def print_call(console: Console, call: Call) -> None:
    status = badge(call.status, in_doubt=call.in_doubt)
    console.print(Text.assemble(line(call.tool, "bold"), "  ", status))
    error, progress = call.error, call.progress
    _print_fields(
        console,
        {
            "id": call.id,
            "tool_call_id": call.tool_call_id,
            "customer": call.customer,
            "queue": call.queue,
            "created": f"{call.created_at.astimezone():%Y-%m-%d %H:%M:%S %Z}",
            "waiting for": call.waiting_for,
            "arguments": pretty(call.arguments),
            "preview": call.preview,
            "choices": "\n".join(call.choices or ()),
            "sub-agent": call.child_run_id,
            "revision": str(call.revision) if call.revision else None,
            "decided by": decider(call.decided_by, call.decided_by_person),
            "progress": progress.message if progress and not call.ended else None,
            "attempts": Text("\n").join(
                _attempt(number, attempt) for number, attempt in enumerate(call.attempts, 1)
            ),
            "result": None if call.result is None else pretty(call.result),
            "files": "\n".join(map(str, call.files)),
            "error": block(f"{error.type}: {error.message}", colour(call.status))
            if error
            else None,
            "model is told": None if call.status == CallStatus.SUCCEEDED else call.content,
            "resolved": _verdict(call.resolution) if call.resolution else None,
            "from the cache": "yes" if call.cached else None,
            "repeat of": call.duplicate_of,
            "retry of": call.retry_of,
            "retried by": call.retried_by,
            "idempotency key": call.idempotency_key,
        },
    )
    if call.traceback:
        console.print(block(f"\n{call.traceback.rstrip()}"), soft_wrap=True)
    if call.in_doubt:
        print_hint(
            "\nFind out whether it had its effect, then say so:\n"
            f"toolrelay resolve {call.id} --happened\n"
            f"toolrelay resolve {call.id} --did-not-happen"
        )
    elif needs_person(call):
        print_hint(f"\n{decision_commands(call)}")


def print_tool(console: Console, tool: ToolInfo) -> None:
    console.print(Text(" ").join([line(tool.name, "bold"), *tool_alerts(tool)]))
    options = tool.model_dump(include=set(Policy.model_fields) - {"queue"}, exclude_defaults=True)
    _print_fields(
        console,
        {
            "description": tool.description,
            "queue": tool.queue,
            "workers": str(tool.workers),
            "options": arguments(options),
            "version": tool.version,
            "parameters": pretty(tool.parameters),
        },
    )


def _attempt(number: int, attempt: Attempt) -> Text:
    facts = [f"queued {duration((attempt.started_at - attempt.queued_at).total_seconds())}"]
    if attempt.ended_at:
        facts.append(f"took {duration((attempt.ended_at - attempt.started_at).total_seconds())}")
    outcome = attempt.outcome or CallStatus.RUNNING
    build = f" (build {attempt.build})" if attempt.build else ""
    where = block(f" on {attempt.worker}{build}, {', '.join(facts)}")
    return Text.assemble(f"{number}. ", line(outcome, colour(outcome)), where)


def _verdict(resolution: Resolution) -> str:
    verdict = f"{'happened' if resolution.happened else 'did not happen'}, says {resolution.by}"
    return f"{verdict}: {resolution.note}" if resolution.note else verdict


def _print_fields(console: Console, fields: Mapping[str, str | Text | None]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    below = {}
    for name, value in fields.items():
        if value:
            text = value if isinstance(value, Text) else block(value)
            if is_long(text):
                below[name], text = text, Text("(below)", "dim")
            table.add_row(name, text)
    console.print(table)
    for name, text in below.items():
        console.print(f"\n{name}", style="dim")
        print_whole(console, text)

"""The commands that change a run, a call or a tool."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from ..connecting import connect
from .options import (
    AsJSON,
    CallId,
    Customer,
    Secrets,
    Since,
    Until,
    Yes,
    confirmed,
    read_json,
    read_secrets,
    read_values,
    refuse_other_ids,
)
from .reading import hint_if_unknown

if TYPE_CHECKING:
    from ...client import Client
    from ...records import Call, Run, ToolInfo

Reason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why.")]
Revision = Annotated[
    int | None,
    typer.Option(
        "--revision",
        min=0,
        metavar="N",
        help="Decide only if the call is still at this revision. A second approval needs it.",
    ),
]
Person = Annotated[str | None, typer.Option("--person", metavar="NAME", help="Record who decided.")]
ToolName = Annotated[str, typer.Argument(metavar="TOOL", help="A tool's name.")]


def approve(
    call_id: CallId,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=TEXT", help="Change one argument; KEY:=JSON too."),
    ] = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Replace all the arguments.")
    ] = None,
    reason: Reason = None,
    revision: Revision = None,
    person: Person = None,
    as_json: AsJSON = False,
) -> None:
    """Let a call that awaits approval run."""
    edited = None if arguments is None else read_values([arguments], "--arguments")
    changed = read_values(changes, "--set")
    with connect() as client, _showing_a_newer_prompt(client, call_id, revision):
        if changed:
            given = client.get_call(call_id).arguments if edited is None else edited
            edited = {**given, **changed} if isinstance(given, dict) else changed
        call = client.approve(
            call_id, arguments=edited, reason=reason, revision=revision, person=person
        )
    _report("Approved", call, as_json)


def deny(
    call_id: CallId,
    reason: Reason = None,
    revision: Revision = None,
    person: Person = None,
    as_json: AsJSON = False,
) -> None:
    """Refuse a call that awaits approval."""
    with connect() as client, _showing_a_newer_prompt(client, call_id, revision):
        call = client.deny(call_id, reason=reason, revision=revision, person=person)
    _report("Denied", call, as_json)


def answer(
    call_id: CallId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What the model is told.")],
    person: Person = None,
    as_json: AsJSON = False,
) -> None:
    """Answer a call's question."""
    with connect() as client:
        _report("Answered", client.answer(call_id, text, person=person), as_json)


def complete(
    call_id: CallId,
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="What the job came to.")
    ] = None,
    files: Annotated[
        list[str] | None, typer.Option("--file", "-f", metavar="ID", help="An upload. Repeats.")
    ] = None,
    error: Annotated[str | None, typer.Option(metavar="TEXT", help="Why the job failed.")] = None,
    happened: Annotated[
        bool | None,
        typer.Option("--happened/--did-not-happen", help="Whether a failed job had any effect."),
    ] = None,
    as_json: AsJSON = False,
) -> None:
    """End a deferred call, in place of its job."""
    if (result is None) == (error is None) or (error is None) != (happened is None):
        raise typer.BadParameter("give --result, or --error with --happened or --did-not-happen.")
    value = None if result is None else read_json(result, "--result")
    with connect() as client:
        was_over = client.get_call(call_id).ended
        call = client.complete(call_id, value, files=files, error=error, happened=happened)
    _report("Too late to complete" if was_over else "Completed", call, as_json)


def cancel(
    id: Annotated[str, typer.Argument(metavar="ID", help="The id of a run or of a call.")],
    reason: Reason = None,
    as_json: AsJSON = False,
) -> None:
    """Stop a run and its background calls that have not started, or stop one call."""
    is_call = "." in id
    if reason is not None and not is_call:
        raise typer.BadParameter("only a call takes a reason.", param_hint="--reason")
    with connect() as client:
        record = client.cancel_call(id, reason=reason) if is_call else client.cancel_run(id)
    calls = getattr(record, "calls", ())
    if record.status == "cancelled":
        _report("Cancelled", record, as_json)
    elif any(call.background and call.status == "cancelled" for call in calls):
        _report("Cancelled the background calls that had not started in", record, as_json)
    else:
        _report("Too late to cancel" if record.ended else "Stopping", record, as_json)


def retry(
    call_id: Annotated[
        str | None, typer.Argument(metavar="CALL", help="A call's id, as `calls` lists it.")
    ] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="This tool's calls.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="All those that failed.")] = False,
    since: Since = None,
    until: Until = None,
    customer: Customer = None,
    error_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Only with this error.")
    ] = None,
    error_group: Annotated[
        str | None, typer.Option(metavar="ID", help="This group's calls, as `errors` lists it.")
    ] = None,
    include_uncertain: Annotated[
        bool,
        typer.Option("--include-uncertain", help="Also those that may have had their effect."),
    ] = False,
    secret: Secrets = None,
    yes: Yes = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and show how they ended.")] = False,
    as_json: AsJSON = False,
) -> None:
    """Run an ended call again, or all that failed in an outage.

    Each runs under its idempotency key. With --error-group, or with --tool, --failed and --since,
    it shows how many there are and asks first. It skips calls that had their effect or may have,
    and those that were already retried or asked for again.

    With --wait it exits with 1 unless every retry succeeded. It does not wait for a person, and
    Ctrl-C cancels nothing.
    """
    from ...display import count
    from ..render.text import print_hint, print_json
    from ..retrying import Endings, retries_since, start_of_next_calls

    filters = (tool, failed, since, until, customer, error_type, error_group, include_uncertain)
    if call_id and not any(filters):
        refuse_other_ids(
            call_id,
            for_group=f"toolrelay retry --error-group {call_id}",
            for_run="toolrelay calls --failed",
        )
        return _retry_one(call_id, read_secrets(secret), wait=wait, as_json=as_json)
    if call_id or secret or not (error_group or (tool and failed and since)):
        raise typer.BadParameter(
            "give a call's id, or --tool NAME --failed --since TIME, or --error-group ID."
        )
    with connect() as client:
        tool = tool or client.get_error_group(error_group or "").tool
        wanted = partial(
            client.retry_failed,
            tool,
            error_group=error_group,
            since=since or datetime.fromtimestamp(0, UTC),
            until=until or datetime.now(UTC),
            customer=customer,
            error_type=error_type,
            include_uncertain=include_uncertain,
        )
        found = wanted(dry_run=True)
        if not (found.retried or found.skipped):
            hint_if_unknown(client, tool)
        skipped = ", ".join(f"{n:,} {why.replace('_', ' ')}" for why, n in found.skipped.items())
        print_hint(f"{count(found.retried, 'call')} to retry. Skipped: {skipped or 'none'}.")
        if "uncertain" in found.skipped:
            print_hint(
                "Uncertain calls failed after they had started, so they may have had their effect. "
                "`toolrelay resolve` them, or add --include-uncertain."
            )
        start = None
        if found.retried and confirmed("Retry them?", yes=yes):
            start = start_of_next_calls(client, tool)
            found = wanted()
        if not as_json:
            print(f"Retried {count(found.retried, 'call')}", flush=True)
        if start:
            listing = ["toolrelay", "calls", "--tool", tool, "--since", start.isoformat()]
            listing += ["--customer", customer] if customer else []
            print_hint(f"To see how they end: {shlex.join(listing)}")
        if not wait:
            return print_json(found) if as_json else None
        endings = Endings(client, retries_since(client, start, tool, customer) if start else ())
    if as_json:
        print_json({**found.model_dump(), "by_status": endings.by_status})
    else:
        endings.print()
    raise typer.Exit(int(bool(endings.unsuccessful)))


def _retry_one(call_id: str, secrets: dict[str, str] | None, *, wait: bool, as_json: bool) -> None:
    from ..render.details import print_call
    from ..render.text import make_console, print_hint, print_json
    from ..retrying import wait_for_call

    with connect() as client:
        call = client.retry(call_id, secrets=secrets)
        if not (wait and as_json):
            _report("Retrying as", call, as_json)
        if call.ended and call.status != "succeeded":  # A call has one retry, however often asked.
            print_hint(f"That retry has ended. For another: toolrelay retry {call.id}")
        elif not wait:
            print_hint(f"For its result: toolrelay calls {call.id}")
        if not wait:
            return
        call = wait_for_call(client, call)
    if as_json:
        print_json(call)
    else:
        print_call(make_console(), call)
    raise typer.Exit(int(call.status != "succeeded"))


def resolve(
    call_ids: Annotated[
        list[str], typer.Argument(metavar="CALL...", help="Calls' ids, as `calls` lists them.")
    ],
    happened: Annotated[
        bool, typer.Option("--happened/--did-not-happen", help="Whether it had its effect.")
    ],
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="How you know.")] = None,
    as_json: AsJSON = False,
) -> None:
    """Settle calls in doubt, or calls that failed after they had started."""
    from ...client import APIError
    from ..render.text import print_hint

    refused = 0
    with connect() as client:
        for call_id in call_ids:
            try:
                _report("Resolved", client.resolve(call_id, happened=happened, note=note), as_json)
            except APIError as error:
                if len(call_ids) == 1 or error.status not in (404, 409):
                    raise
                print_hint(f"{call_id}: {error}")
                refused += 1
    if refused:
        raise typer.Exit(1)


def pause(tool: ToolName, as_json: AsJSON = False) -> None:
    """Hold a tool's calls, with their clocks stopped."""
    with connect() as client:
        _report("Paused", client.pause(tool), as_json)


def resume(tool: ToolName, as_json: AsJSON = False) -> None:
    """Release a paused tool's calls."""
    with connect() as client:
        _report("Resumed", client.resume(tool), as_json)


def forget(
    queue: Annotated[str, typer.Argument(metavar="QUEUE", help="A queue's name.")],
    as_json: AsJSON = False,
) -> None:
    """Retire a queue that has no worker, and its tools."""
    from ...display import inert
    from ..render.text import print_json

    with connect() as client:
        client.forget_queue(queue)
    return print_json({"forgotten": queue}) if as_json else print(f"Forgot {inert(queue)}")


@contextmanager
def _showing_a_newer_prompt(client: "Client", call_id: str, revision: int | None) -> Iterator[None]:
    """If a decision is refused because the call has changed, show what it has become."""
    from ...client import APIError
    from ..approving import newer_prompt
    from ..render.approvals import decision_commands, print_approval_prompt
    from ..render.text import make_console, print_hint

    try:
        yield
    except APIError as error:
        if error.status == 409 and (call := newer_prompt(client, call_id, revision)):
            print_approval_prompt(make_console(stderr=True), call)
            print_hint(decision_commands(call))
        raise


def _report(done: str, record: "Call | Run | ToolInfo", as_json: bool) -> None:
    from rich.text import Text

    from ...records import ToolInfo
    from ..render.text import badge, line, make_console, print_json

    if as_json:
        print_json(record)
        return
    subject = line(record.name if isinstance(record, ToolInfo) else record.id, "bold")
    if not isinstance(record, ToolInfo) and record.status != done.lower():
        subject = Text.assemble(subject, "  ", badge(record.status))
    make_console().print(Text.assemble(done, " ", subject), soft_wrap=True)

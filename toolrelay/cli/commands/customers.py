"""The commands about customers: `usage`, `audit` and `erase`."""

import sys
import time
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

import typer

from ..connecting import connect
from .options import (
    AsJSON,
    Cursor,
    Customer,
    Limit,
    Since,
    Until,
    Yes,
    confirmed,
    seconds,
    split_commas,
)

AsCSV = Annotated[bool, typer.Option("--csv", help="Print all of it as CSV, for a spreadsheet.")]


def usage(
    group_by: Annotated[
        list[str] | None,
        typer.Option("--group-by", "--by", metavar="A,B", help="customer, model, tool or day."),
    ] = None,
    customer: Customer = None,
    since: Since = None,
    until: Until = None,
    as_csv: AsCSV = False,
    as_json: AsJSON = False,
) -> None:
    """Show runs, calls, tokens and cost, by default for each customer.

    It counts whole days in UTC: from the day of --since, and up to but not including the day of
    --until.

    In a CSV, a name that a spreadsheet would take for a formula, a number or a date starts with an
    apostrophe.
    """
    from ... import spreadsheets
    from ...records import UsageRow
    from ..render.customers import print_usage
    from ..render.text import make_console, print_hint, print_json

    for option, given in (("--since", since), ("--until", until)):
        if given and given.timestamp() % 86400 and given < datetime.now(UTC):
            day = given.astimezone(UTC).date()
            print_hint(f"Usage is kept by days in UTC, so {option} is taken as the start of {day}.")
    groups = split_commas(group_by) or ["customer"]
    with connect() as client:
        read = partial(client.usage, group_by=groups, customer=customer, since=since, until=until)
        page = read(limit=10_000)
        while page.next:
            more = read(limit=10_000, cursor=page.next)
            page.usage, page.next = page.usage + more.usage, more.next
    if as_csv:
        sys.stdout.buffer.write(spreadsheets.as_csv(page.usage, UsageRow))
    elif as_json:
        print_json(page)
    else:
        print_usage(make_console(), page, groups)


def audit(
    customer: Customer = None,
    action: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as approve, retry or erase.")
    ] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    as_csv: AsCSV = False,
    as_json: AsJSON = False,
) -> None:
    """Show who decided what, newest first."""
    from ... import spreadsheets
    from ...records import AuditEntry
    from ..render.customers import print_audit
    from ..render.text import make_console, print_json

    with connect() as client:
        read = partial(client.audit, customer=customer, action=action, since=since, until=until)
        page = read(limit=200 if as_csv else limit, cursor=cursor)
        if not as_csv:
            return print_json(page) if as_json else print_audit(make_console(), page)
        sys.stdout.buffer.write(spreadsheets.as_csv(page.entries, AuditEntry))
        while page.next:
            page = read(limit=200, cursor=page.next)
            sys.stdout.buffer.write(spreadsheets.as_csv(page.entries, None))
    return None


def erase(
    customer: Customer = None,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="A conversation.")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="A run.")] = None,
    older_than: Annotated[
        float | None,
        typer.Option(parser=seconds, metavar="TIME", help="Ended runs that began so long ago."),
    ] = None,
    yes: Yes = False,
    as_json: AsJSON = False,
) -> None:
    """Delete a customer's, a conversation's or a run's content for good.

    It works within your key's tenant. It cancels what is under way, also deletes forks and
    continuations, and waits until it is complete.

    An upload stays if it also belongs to a run that is not erased. `dedupe` still works, but a
    repeat is told only that it was done.

    --older-than cancels nothing. It spares newer continuations, the runs that they refer to, and
    runs with a call in doubt.
    """
    from ...display import count, inert
    from ..render.text import print_hint, print_json, span

    asked = {
        f"all the runs and files of the customer {customer}": customer,
        f"the conversation {conversation}": conversation,
        f"{run}": run,
        f"every ended run older than {span(older_than or 0)}": older_than,
    }
    if len(given := [what for what, value in asked.items() if value is not None]) != 1:
        raise typer.BadParameter("give one of --customer, --conversation, --run and --older-than.")
    confirmed(f"Erase {inert(given[0])}? This cannot be undone.", yes=yes)
    with connect() as client:
        erasure = client.erase(
            customer=customer, conversation_id=conversation, run_id=run, older_than=older_than
        )
        print_hint(f"{erasure.id} has begun. It goes on even if you stop this command.")
        while erasure.completed_at is None:
            time.sleep(0.5)
            erasure = client.get_erasure(erasure.id)
    done = f"Erased {count(erasure.runs, 'run')} and {count(erasure.files, 'file')}"
    return print_json(erasure) if as_json else print(done)

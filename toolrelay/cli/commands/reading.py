"""The commands that only look."""

import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, TypeVar

import typer

from ...errors import ToolrelayError
from ..connecting import connect
from .options import AsJSON, Cursor, Customer, Limit, Since, Until, refuse_other_ids, seconds

if TYPE_CHECKING:
    from ...client import Client
    from ...records import Alert, CallPage, Check, Run, RunPage
    from ...records.timeline import Children

Page = TypeVar("Page", "RunPage", "CallPage")

_WATCH_SECONDS = 2

Status = Annotated[str | None, typer.Option("--status", metavar="STATUS", help="Only these.")]


def runs(
    status: Status = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this conversation's.")
    ] = None,
    parent: Annotated[
        str | None, typer.Option(metavar="RUN", help="Only this run's sub-agents.")
    ] = None,
    children: Annotated[bool, typer.Option("--children", help="List sub-agents too.")] = False,
    customer: Customer = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    as_json: AsJSON = False,
) -> None:
    """List runs, newest first."""
    from ..render.listings import print_runs
    from ..render.text import make_console, print_json

    with connect() as client:
        read = partial(
            client.runs,
            status=status,
            conversation_id=conversation,
            parent_run_id=parent,
            children=children,
            customer=customer,
            since=since,
            until=until,
        )
        page = _filled(read, lambda page: page.runs, limit, cursor)
    if as_json:
        print_json(page)
    else:
        print_runs(make_console(), page)


def trace(
    run_id: Annotated[
        str | None, typer.Argument(metavar="RUN", help="By default, the newest run.")
    ] = None,
    request: Annotated[
        int | None,
        typer.Option(metavar="TURN", min=1, help="Print what the model was sent, as JSON."),
    ] = None,
    as_json: AsJSON = False,
) -> None:
    """Show a run's model turns and calls on a timeline."""
    from ..render.text import make_console, print_json
    from ..render.timeline import print_trace

    with connect() as client:
        if run_id is None:
            if not (newest := _filled(client.runs, lambda page: page.runs, 1, None).runs):
                raise ToolrelayError("There is no run yet: start one with `toolrelay run`.")
            run_id = newest[0].id
        run_id = run_id.partition(".")[0]  # A call's id stands for its run.
        if request:
            print_json(client.get_model_request(run_id, request))
        elif as_json:
            print_json({"events": client.trace(run_id)})
        else:
            run = client.get_run(run_id)
            print_trace(make_console(), run, client.trace(run_id), _children(client, run))


def calls(
    call_id: Annotated[
        str | None, typer.Argument(metavar="CALL", help="Show this one in full.")
    ] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's.")] = None,
    status: Status = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only failed, timed out, lost or expired.")
    ] = False,
    in_doubt: Annotated[
        bool, typer.Option("--in-doubt", help="Only those that may have had their effect.")
    ] = False,
    error_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Only with this error.")
    ] = None,
    tool_call_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Only with this id from the model.")
    ] = None,
    worker: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only with an attempt on this worker.")
    ] = None,
    build: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only with an attempt by this build.")
    ] = None,
    customer: Customer = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    as_json: AsJSON = False,
) -> None:
    """List calls, newest first, or show one."""
    from ..render.details import print_call
    from ..render.listings import print_calls
    from ..render.text import make_console, print_json

    with connect() as client:
        if call_id is not None:
            refuse_other_ids(
                call_id,
                for_group=f"toolrelay errors {call_id}",
                for_run=f"toolrelay trace {call_id}",
            )
            call = client.get_call(call_id)
            return print_json(call) if as_json else print_call(make_console(), call)
        read = partial(
            client.calls,
            tool=tool,
            status=status,
            failed=failed or None,
            in_doubt=in_doubt or None,
            error_type=error_type,
            tool_call_id=tool_call_id,
            worker=worker,
            build=build,
            customer=customer,
            since=since,
            until=until,
        )
        page = _filled(read, lambda page: page.calls, limit, cursor)
        if tool and not (page.calls or as_json):
            hint_if_unknown(client, tool)
    return print_json(page) if as_json else print_calls(make_console(), page)


def hint_if_unknown(client: "Client", tool: str) -> None:
    """For a filter that matched nothing. Not an error, since a tool's calls outlive it."""
    from ..render.text import print_hint

    if all(each.name != tool for each in client.tools()):
        print_hint(f"No worker offers a tool named {tool!r}. For the list: toolrelay tools")


def tools(
    name: Annotated[
        str | None, typer.Argument(metavar="TOOL", help="Show this one in full.")
    ] = None,
    as_json: AsJSON = False,
) -> None:
    """List the catalog, or show one tool."""
    from ..render.details import print_tool
    from ..render.listings import print_tools
    from ..render.text import make_console, print_json

    with connect() as client:
        catalog = client.tools()
    if name is None:
        return print_json({"tools": catalog}) if as_json else print_tools(make_console(), catalog)
    for tool in catalog:
        if tool.name == name:
            return print_json(tool) if as_json else print_tool(make_console(), tool)
    raise ToolrelayError(f"There is no tool {name!r}: `toolrelay tools` lists them.")


def stats(
    window: Annotated[
        float,
        typer.Option(
            parser=seconds,
            metavar="TIME",
            help="How far back to look, up to 90d.",
            show_default="5m",
        ),
    ] = 300,
    by: Annotated[
        Literal["worker", "build"] | None,
        typer.Option(help="Count each tool's attempts by one of these."),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    as_json: AsJSON = False,
) -> None:
    """Show each tool's failure rate, worst first, the queues, and any alerts that fire."""
    from rich.console import Group, RenderableType
    from rich.live import Live

    from ...client import APIError
    from ..render.builds import attempts_view
    from ..render.listings import stats_view
    from ..render.monitoring import firing_lines
    from ..render.text import block, make_console, print_json

    if not 1 <= window <= seconds("90d"):
        raise typer.BadParameter("--window must be from 1s to 90d.")
    console, whole = make_console(), round(window)
    with connect() as client:

        def firing() -> "list[Alert]":
            return [alert for alert in client.alerts() if not alert.resolved_at]

        def view() -> RenderableType:
            tools = client.stats(window=whole, group_by=by)
            tables = (
                attempts_view(whole, tools, by) if by else stats_view(whole, tools, client.queues())
            )
            return Group(*firing_lines(firing()), tables)

        if watch and console.is_interactive and not as_json:
            with Live(view(), console=console, screen=True) as live:
                while True:
                    time.sleep(_WATCH_SECONDS)
                    try:
                        live.update(view())
                    except APIError as error:  # An outage is when someone most wants to watch.
                        live.update(block(f"{error}\nTrying again.", "red"))
        while True:
            if as_json:
                figures = {
                    "tools": client.stats(window=whole, group_by=by),
                    "queues": client.queues(),
                    "alerts": firing(),
                }
                print_json({"window": whole, **figures}, one_line=watch)
            else:
                console.print(view())
            if not watch:
                return
            time.sleep(_WATCH_SECONDS)


def doctor(as_json: AsJSON = False) -> None:
    """Check the storage, the model, and a round trip through each queue."""
    from ...client import APIError
    from ...records import Check

    try:
        with connect() as client:
            reached = Check(name="orchestrator", status="ok", detail=f"Answers at {client.url}.")
            checks = [reached, *client.doctor()]
    except APIError as error:
        if error.status in (401, 403):
            advice = "Set TOOLRELAY_API_KEY to a key with the `operate` scope."
            checks = [reached, Check(name="key", status="failed", detail=f"{error} {advice}")]
        else:
            checks = [Check(name="orchestrator", status="failed", detail=str(error))]
    except ToolrelayError as error:
        checks = [Check(name="settings", status="failed", detail=str(error))]
    report_checks(checks, as_json=as_json)


def report_checks(checks: "list[Check]", *, as_json: bool) -> NoReturn:
    """Print the checks, and exit with 1 if any has failed."""
    from ..render.listings import print_checks
    from ..render.text import make_console, print_json

    if as_json:
        print_json({"checks": checks})
    else:
        print_checks(make_console(), checks)
    raise typer.Exit(int(any(check.status == "failed" for check in checks)))


def _children(client: "Client", run: "Run") -> "Children":
    """Its first few sub-agents, the nearest first. One may have expired, or been erased."""
    from ...client import APIError
    from ...records.timeline import MAX_CHILDREN, child_ids

    found, waiting = {}, child_ids(run)
    for child_id in islice(waiting, MAX_CHILDREN):
        try:
            found[child_id] = (child := client.get_run(child_id)), client.trace(child_id)
            waiting += child_ids(child)
        except APIError as error:
            if error.status != 404:
                raise
    return found


def _filled(
    read: Callable[..., Page], entries: Callable[[Page], list[Any]], limit: int, cursor: str | None
) -> Page:
    """Read on until there are `limit` entries, since a filtered page may be short or empty."""
    page = read(limit=limit, cursor=cursor)
    while page.next and (missing := limit - len(entries(page))) > 0:
        more = read(limit=missing, cursor=page.next)
        entries(page).extend(entries(more))
        page.next = more.next
    return page

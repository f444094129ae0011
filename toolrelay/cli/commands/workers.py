"""`toolrelay workers`, the commands under it, and `toolrelay sessions`."""

from typing import Annotated

import typer

from ..connecting import connect
from .options import AsJSON, Cursor, Limit

group = typer.Typer(subcommand_metavar="[COMMAND]")

WorkerName = Annotated[str, typer.Argument(metavar="NAME", help="A worker's name.")]


@group.callback(invoke_without_command=True)
def workers(ctx: typer.Context, as_json: AsJSON = False) -> None:
    """List the workers, or drain or readmit one."""
    if ctx.invoked_subcommand:
        return None
    from ..render.text import make_console, print_json
    from ..render.workers import print_workers

    with connect() as client:
        listed, builds = client.workers(), client.builds()
    return (
        print_json({"workers": listed})
        if as_json
        else print_workers(make_console(), listed, builds)
    )


@group.command()
def drain(name: WorkerName, as_json: AsJSON = False) -> None:
    """Have a worker finish its calls and exit."""
    from ...display import inert
    from ..render.text import print_json

    with connect() as client:
        worker = client.drain_worker(name)
    return print_json(worker) if as_json else print(f"Draining {inert(worker.name)}")


@group.command()
def readmit(name: WorkerName, as_json: AsJSON = False) -> None:
    """Give an ejected worker its calls again."""
    from ...display import inert
    from ..render.text import print_json

    with connect() as client:
        worker = client.readmit_worker(name)
    return print_json(worker) if as_json else print(f"Readmitted {inert(worker.name)}")


def sessions(
    worker: Annotated[str | None, typer.Option(metavar="NAME", help="Only this worker's.")] = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    as_json: AsJSON = False,
) -> None:
    """List the open sessions, newest first."""
    from ..render.text import make_console, print_json
    from ..render.workers import print_sessions

    with connect() as client:
        page = client.sessions(worker=worker, limit=limit, cursor=cursor)
    return print_json(page) if as_json else print_sessions(make_console(), page)

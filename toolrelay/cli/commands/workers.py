"""`toolrelay workers`, and the commands under it."""

from typing import Annotated

import typer

from ..connecting import connect
from .options import AsJSON

group = typer.Typer(subcommand_metavar="[COMMAND]")

WorkerName = Annotated[str, typer.Argument(metavar="NAME", help="A worker's name.")]


@group.callback(invoke_without_command=True)
def workers(ctx: typer.Context, as_json: AsJSON = False) -> None:
    """List the workers, or drain one."""
    if ctx.invoked_subcommand:
        return None
    from ..render.text import make_console, print_json
    from ..render.workers import print_workers

    with connect() as client:
        listed = client.workers()
    return print_json({"workers": listed}) if as_json else print_workers(make_console(), listed)


@group.command()
def drain(name: WorkerName, as_json: AsJSON = False) -> None:
    """Have a worker finish its calls and exit."""
    from ...display import inert
    from ..render.text import print_json

    with connect() as client:
        worker = client.drain_worker(name)
    return print_json(worker) if as_json else print(f"Draining {inert(worker.name)}")

"""The commands for a compose project in the current folder: `init`, `deploy` and `scale`."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated

import typer

from .local import unwind_on_signals


def init(
    modules: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODULE", help="A dotted name, a .py file, or a .json file of MCP servers."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the compose file and the Dockerfile.")
    ] = False,
    upgrade: Annotated[
        bool,
        typer.Option(
            "--upgrade", help="Only replace the project's copy of toolrelay with this one."
        ),
    ] = False,
) -> None:
    """Write a Docker Compose project for your tools into this folder.

    An existing .env, .gitignore or .dockerignore only gains the lines that it lacks, and an
    existing requirements.txt is used as it is.
    """
    from ...deployment.project import upgrade_project, write_project
    from ...errors import ToolrelayError

    if not (modules or upgrade):
        raise typer.BadParameter("Name your tools, as in `toolrelay init tools.py`.")
    try:
        report = upgrade_project() if upgrade else write_project(modules or [], force=force)
    except OSError as error:
        raise ToolrelayError(f"Cannot use {error.filename}: {error.strerror}.") from None
    for verb, paths in (("Wrote", report.written), ("Added to", report.extended)):
        for path in paths:
            typer.echo(f"{verb} {path}")
    if not (report.written or report.extended):
        typer.echo("The project is up to date.")
    elif upgrade:
        typer.echo("\nRead the changelog, take a backup, and run: docker compose up -d --build")
    else:
        typer.echo("\nStart the fleet with: docker compose up -d")
        typer.echo("Then sign in at http://127.0.0.1:8000 with TOOLRELAY_API_KEY from .env.")
        typer.echo("".join(f"\n- {note}" for note in report.notes))


def deploy(
    start_timeout: Annotated[
        float,
        typer.Option(min=1, metavar="SECONDS", help="Roll back if a worker takes longer to start."),
    ] = 300,
) -> None:
    """Deploy a change to your tools, and roll it back if it fails.

    It builds the image, starts its workers beside the old ones, and follows the new build's trial.
    It then drains the old workers, or it drains the new ones and exits with 1. Ctrl-C during the
    trial rolls back too.
    """
    from ...deployment.fleet import Fleet
    from ...deployment.rollout import Rollout

    unwind_on_signals()
    Rollout(Fleet(), _say, start_seconds=start_timeout).run()


def scale(
    queue: Annotated[str, typer.Argument(metavar="QUEUE", help="A queue's name.")],
    least: Annotated[int, typer.Option("--min", min=0, metavar="N", help="Fewest workers.")] = 1,
    most: Annotated[int, typer.Option("--max", min=1, metavar="N", help="Most workers.")] = 4,
    down_after: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="Remove a worker once unneeded for this long."),
    ] = 60,
) -> None:
    """Keep as many workers for a queue as its demand needs, until stopped.

    A worker finishes its calls before it is removed, and idle ones go first.

    It keeps the workers that have sessions, and adds more when new sessions find no room. It
    changes nothing while a deploy is on trial, the orchestrator does not answer, or a new worker
    would get a withdrawn build or settings that are not deployed.
    """
    from ...deployment.fleet import Fleet
    from ...deployment.scaling import Scaler, Sizer

    if least > most:
        raise typer.BadParameter(f"--min {least} is more than --max {most}.")
    unwind_on_signals()
    scaler = Scaler(Fleet(), queue, Sizer(least, most, down_after), _say)
    _say(f"Scaling {scaler.service.name} between {least} and {most} workers. Ctrl-C stops.")
    with suppress(KeyboardInterrupt):
        scaler.keep_scaling()
    _say("Stopped. The workers stay as they are.")


def _say(line: str) -> None:
    from ..render.text import block

    typer.echo(f"{datetime.now().astimezone():%H:%M:%S} {block(line).plain}")

"""The commands that run the whole system on this machine: `demo` and `dev`."""

import signal
from typing import Annotated

import typer

from .processes import Modules


def demo(
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this real model, with the key or URL that is set."),
    ] = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Stay up afterwards, with the dashboard.")
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="The port to listen on. By default a free one: with --keep, 8000 if it is.",
        ),
    ] = None,
) -> None:
    """Run the whole system on the example tools, with nothing to set up."""
    from ..demo_tour import run_demo

    unwind_on_signals()
    run_demo(model=model, keep=keep, port=port)


def dev(
    modules: Modules,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    """Run Redis, an orchestrator and a worker for your tools, reloading on change.

    It reloads when `.env`, a file of MCP servers or a .py file changes, under this folder or beside
    a module. Runs and files are kept in .toolrelay/ between starts, whatever storage `.env` names.
    """
    from ..dev_session import run_dev

    unwind_on_signals()
    run_dev(modules, port=port)


def unwind_on_signals() -> None:
    """Have SIGTERM, and a terminal that closes, unwind the stack as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)

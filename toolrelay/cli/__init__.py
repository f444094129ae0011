"""The `toolrelay` command.

The modules that declare commands import only typer at the top, and the rest inside each command,
so that `--help` is instant.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..errors import ToolrelayError
from .commands import (
    acting,
    builds,
    customers,
    deploying,
    files,
    local,
    monitoring,
    processes,
    reading,
    running,
    workers,
)

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_SECTIONS: dict[str, list[Callable[..., None]]] = {
    "Start": [local.demo, local.dev, processes.serve, processes.worker, processes.publish],
    "Deploy with Docker Compose": [deploying.init, deploying.deploy, deploying.scale],
    "Run and inspect": [
        running.run,
        running.call,
        running.send,
        running.fork,
        reading.runs,
        reading.trace,
        reading.calls,
        reading.tools,
        files.upload,
        files.download,
    ],
    "Decide": [
        acting.approve,
        acting.deny,
        acting.answer,
        acting.complete,
        acting.cancel,
        acting.retry,
        acting.resolve,
    ],
    "Customers": [customers.usage, customers.audit, customers.erase],
    "Operate": [
        reading.stats,
        monitoring.errors,
        monitoring.alerts,
        workers.workers,
        builds.builds,
        workers.sessions,
        reading.doctor,
        acting.pause,
        acting.resume,
        acting.forget,
        processes.migrate,
    ],
}
_GROUPS: dict[object, typer.Typer] = {workers.workers: workers.group, builds.builds: builds.group}
"""The commands that have others under them."""


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    (name.ljust(8), self.commands[name].get_short_help_str(limit=100))
                    for name in (command.__name__ for command in commands)
                )


app = typer.Typer(
    cls=_InSections,
    no_args_is_help=True,
    add_completion=False,
    # Plain help takes a third of the time, and does not show a flag as if it took a value.
    rich_markup_mode=None,
    # Typer's tracebacks can show local variables, and so keys and context values.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _commands in _SECTIONS.values():
    for _command in _commands:
        if _group := _GROUPS.get(_command):
            app.add_typer(_group, name=_command.__name__)
        else:
            app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"toolrelay {version('toolrelay')}")
        raise typer.Exit


def _print_help(ctx: typer.Context, asked: bool) -> None:
    if asked:
        typer.echo(ctx.get_help())
        raise typer.Exit


@app.callback(add_help_option=False)
def _root(
    ctx: typer.Context,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
    # In place of typer's own, which imports pydantic on the way to each command's help.
    help: Annotated[
        bool,
        typer.Option(
            "--help", "-h", callback=_print_help, is_eager=True, help="Show this message and exit."
        ),
    ] = False,
) -> None:
    """Run a language model's tool calls on a fleet of workers."""
    # This must come before a server's libraries, or a user's tools, are imported.
    if ctx.invoked_subcommand in ("serve", "worker") and os.environ.get("OTEL_PROPAGATORS"):
        from ..telemetry.otel_variables import drop_unknown_propagators

        drop_unknown_propagators()


def main() -> None:
    # Imports make many objects and little garbage, and searching them for cycles as Python exits
    # takes a quarter of a short command's time. A server sets its own threshold in `tune_gc`.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal that is not UTF-8.
    try:
        app(prog_name="toolrelay")
    except ToolrelayError as error:
        from .render.failures import print_failure

        print_failure(error)
        sys.exit(1)

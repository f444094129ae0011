"""The `toolrelay` command.

The modules that declare commands import only typer at the top, and the rest inside each command,
so that `--help` is instant.
"""

import sys
from typing import Annotated

import typer

from ..errors import ToolrelayError
from . import processes

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks can show local variables, and so keys and context values.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _panel, _commands in {
    "Start": (processes.serve, processes.worker, processes.publish),
}.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"toolrelay {version('toolrelay')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Run a language model's tool calls on a fleet of workers."""


def main() -> None:
    try:
        app(prog_name="toolrelay")
    except ToolrelayError as error:
        from .failures import print_failure

        print_failure(error)
        sys.exit(1)

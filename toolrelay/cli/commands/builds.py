"""`toolrelay builds`, and the commands under it."""

from typing import Annotated

import typer

from ..connecting import connect
from .options import AsJSON

group = typer.Typer(subcommand_metavar="[COMMAND]")

BuildName = Annotated[str, typer.Argument(metavar="NAME", help="A build's name.")]


@group.callback(invoke_without_command=True)
def builds(ctx: typer.Context, as_json: AsJSON = False) -> None:
    """List the builds that workers run, or promote or withdraw one."""
    if ctx.invoked_subcommand:
        return None
    from ..render.builds import print_builds
    from ..render.text import make_console, print_json

    with connect() as client:
        listed = client.builds()
    return print_json({"builds": listed}) if as_json else print_builds(make_console(), listed)


@group.command()
def promote(name: BuildName, as_json: AsJSON = False) -> None:
    """Make a build active, whatever it fails."""
    from ...display import inert
    from ..render.text import print_json

    with connect() as client:
        build = client.promote_build(name)
    return print_json(build) if as_json else print(f"Promoted {inert(build.name)}")


@group.command()
def withdraw(name: BuildName, as_json: AsJSON = False) -> None:
    """Give a build no calls that another build can take."""
    from ...display import inert
    from ..render.text import print_hint, print_json

    with connect() as client:
        build = client.withdraw_build(name)
        is_alone = all(other.state == "withdrawn" for other in client.builds())
    if is_alone:
        print_hint("It still gets calls, until a worker of another build has its tools.")
    return print_json(build) if as_json else print(f"Withdrew {inert(build.name)}")

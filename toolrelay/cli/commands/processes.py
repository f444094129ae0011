"""The commands that work on Redis directly: `serve`, `worker`, `publish` and `migrate`."""

from pkgutil import resolve_name
from typing import Annotated, Literal

import typer

from .options import split_commas

Modules = Annotated[
    list[str],
    typer.Argument(
        metavar="MODULE", help="A dotted name, a .py file, or a .json file of MCP servers."
    ),
]


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    """Run an orchestrator: the HTTP API, the loop and the dashboard."""
    from ...config.settings import load_settings

    settings = load_settings()
    resolve_name("toolrelay.orchestrator.main:serve")(settings, host=host, port=port)


def worker(
    modules: Modules,
    queues: Annotated[
        list[str] | None,
        typer.Option(
            "--queues",
            "-Q",
            metavar="A,B",
            help="The queues to serve. By default, those of all its tools.",
        ),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(
            "--concurrency",
            "-c",
            min=1,
            metavar="N",
            help="Calls to run at once. By default 100, or with prefork one for each CPU and at "
            "least 2.",
        ),
    ] = None,
    pool: Annotated[
        Literal["async", "prefork"],
        typer.Option(help="prefork is for tools that hold the GIL or must be killable."),
    ] = "async",
    drain_timeout: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="How long calls may go on once it drains. By default, until their own timeouts.",
        ),
    ] = None,
    exit_when_idle: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Exit with 0 after this long with no work."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="What traces call this worker. No two live workers may share one. By default, "
            "the host name and a random suffix.",
        ),
    ] = None,
    build: Annotated[
        str | None,
        typer.Option(
            "--build",
            metavar="NAME",
            help="The name of its code. By default TOOLRELAY_BUILD, or a digest of the source.",
        ),
    ] = None,
    max_tasks_per_child: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Replace a prefork child after this many calls."),
    ] = None,
    max_memory_per_child: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="KIB", help="Replace a prefork child once it has used this much memory."
        ),
    ] = None,
) -> None:
    """Run a worker for the tools in these modules."""
    from ...config.settings import load_settings

    settings = load_settings()
    code = resolve_name("toolrelay.workers.main:run_worker")(
        settings,
        modules,
        queues=split_commas(queues) or None,
        concurrency=concurrency,
        pool=pool,
        drain_timeout=drain_timeout,
        exit_when_idle=exit_when_idle,
        name=name,
        build=build,
        max_tasks_per_child=max_tasks_per_child,
        max_memory_per_child=max_memory_per_child,
    )
    raise typer.Exit(code)


def publish(modules: Modules) -> None:
    """Put tools in the catalog before any worker runs."""
    import asyncio

    from ...config.settings import load_settings
    from ...display import count
    from ...ledger import Ledger
    from ...telemetry.logs import configure_logging
    from ...tools.loading import load_tools

    settings = load_settings()
    configure_logging(settings)
    toolbox = load_tools(modules)
    tools = dict(toolbox.tools)
    if toolbox.servers:
        from ...tools.sources.mcp.server import list_once

        tools |= asyncio.run(list_once(toolbox.servers, tools))
    specs = [tool.spec for tool in tools.values()]

    async def store() -> None:
        async with Ledger(settings) as ledger:
            await ledger.upgrade.run_if_stopped()
            await ledger.catalog.publish(specs)

    asyncio.run(store())
    typer.echo(f"Published {count(len(specs), 'tool')}: {', '.join(s.name for s in specs)}")


def migrate(
    take_over: Annotated[
        bool,
        typer.Option(
            "--take-over", help="Give the database to this new Redis, after the old one was lost."
        ),
    ] = False,
) -> None:
    """Start using the store with a Redis that already has data.

    First give every orchestrator and worker TOOLRELAY_STORE_URL. Any that lacks it stops, and the
    others go on with no restart. Run this with an orchestrator's settings.
    """
    import asyncio

    from ...config.settings import load_settings
    from ...ledger.upgrades.command import adopt
    from ...telemetry.logs import configure_logging

    settings = load_settings()
    configure_logging(settings)
    addresses = asyncio.run(adopt(settings, take_over=take_over))
    for kind, address in addresses.items():
        typer.echo(f"This Redis now belongs with the {kind} at {address}")

"""The table of builds, and attempts by worker or by build."""

from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.text import Text

from ...records import BuildInfo, ToolStats
from .listings import failure_rate, new_table
from .text import age, block, duration, line, print_hint, span

_COLOURS = {"active": "green", "trial": "cyan", "withdrawn": "red"}


def print_builds(console: Console, builds: Sequence[BuildInfo]) -> None:
    if not builds:
        print_hint("No worker is running. `toolrelay worker MODULE` starts one.")
        return
    table = new_table("build", "state", ">for", ">workers", "reason")
    # A name must be whole to be copied, and a reason ends with its counts.
    table.columns[0].max_width, table.columns[-1].no_wrap = None, False
    for build in builds:
        table.add_row(
            line(build.name, "bold"),
            line(build.state, _COLOURS.get(build.state, "")),
            age(build.since),
            f"{build.workers:,}",
            block(build.reason or ""),
        )
    console.print(table)


def attempts_view(window: int, rows: Sequence[ToolStats], by: str) -> RenderableType:
    """Each tool's rows stay together, and the tool with the worst row comes first."""
    table = new_table("tool", by, ">attempts", ">failing", ">p50", ">p95", "errors")
    places = {name: place for place, name in enumerate(dict.fromkeys(row.name for row in rows))}
    for row in sorted(rows, key=lambda row: places[row.name]):
        table.add_row(
            line(row.name, "bold"),
            line(getattr(row, by) or "-"),
            f"{row.calls:,}",
            failure_rate(row.failure_rate),
            *("-" if ms is None else duration(ms / 1000) for ms in (row.p50_ms, row.p95_ms)),
            line(", ".join(f"{number:,} {name}" for name, number in row.by_error.items())),
        )
    heading = f"Attempts that ended in the last {span(window, exact=True)}"
    return Group(heading, "", table if rows else Text("None.", "dim"))

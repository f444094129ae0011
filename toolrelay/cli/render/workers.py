"""The table of workers."""

from collections.abc import Sequence

from rich.console import Console

from ...records import WorkerInfo
from .listings import new_table
from .text import age, line, print_hint


def print_workers(console: Console, workers: Sequence[WorkerInfo]) -> None:
    if not workers:
        print_hint("No worker is running. `toolrelay worker MODULE` starts one.")
        return
    table = new_table("worker", "state", "pool", ">slots", ">age", "queues")
    for worker in workers:
        table.add_row(
            line(worker.name, "bold"),
            line(worker.state, "green" if worker.state == "active" else "yellow"),
            line(worker.pool),
            f"{worker.concurrency:,}" + (f" ({worker.stuck:,} stuck)" if worker.stuck else ""),
            age(worker.started_at),
            line(", ".join(worker.queues)),
        )
    console.print(table)

"""The tables of workers and of their sessions."""

from collections.abc import Sequence

from rich.console import Console

from ...records import BuildInfo, SessionPage, WorkerInfo
from .listings import new_table
from .text import age, block, line, print_hint


def print_workers(
    console: Console, workers: Sequence[WorkerInfo], builds: Sequence[BuildInfo]
) -> None:
    if not workers:
        print_hint("No worker is running. `toolrelay worker MODULE` starts one.")
        return
    withdrawn = {build.name for build in builds if build.state == "withdrawn"}
    table = new_table("worker", "state", "build", "pool", ">slots", ">age", "queues")
    for worker in workers:
        table.add_row(
            line(worker.name, "bold"),
            line("ejected" if worker.ejected else "withdrawn", "red")
            if worker.state == "active" and (worker.ejected or worker.build in withdrawn)
            else line(worker.state, "green" if worker.state == "active" else "yellow"),
            line(worker.build or "-"),
            line(worker.pool),
            f"{worker.concurrency:,}" + (f" ({worker.stuck:,} stuck)" if worker.stuck else ""),
            age(worker.started_at),
            line(", ".join(worker.queues)),
        )
    console.print(table)
    for worker in workers:
        for ejection in worker.ejections:
            console.print(block(f"\n{worker.name} is ejected. {ejection.reason}", "red"))


def print_sessions(console: Console, page: SessionPage) -> None:
    table = new_table(
        "session", "worker", ">open calls", ">age", ">last used", "customer", "conversation"
    )
    for session in page.sessions:
        table.add_row(
            line(session.name, "bold"),
            line(session.worker),
            f"{session.calls:,}",
            age(session.opened_at),
            age(session.used_at),
            line(session.customer or ""),
            line(session.conversation_id or ""),
        )
    if page.sessions:
        console.print(table)
    if page.next:
        print_hint(f"There are more: add --cursor {page.next}")
    elif not page.sessions:
        print_hint("No session is open.")

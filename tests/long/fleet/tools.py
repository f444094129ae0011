"""Limited tools that write down, outside Redis, when each call enters and leaves."""

import asyncio
import os
import time
from pathlib import Path

from toolrelay import Breaker, tool


def note(journal, step):
    with Path(journal).open("a") as file:  # One append for each line, so their order is true.
        file.write(f"{step} {os.getpid()} {time.time()}\n")


async def visit(journal: str, number: int, fail: bool = False) -> str:
    """Enter, stay for as long as the journal's gate is shut, and leave."""
    note(journal, "enter")
    while Path(journal).with_suffix(".shut").exists():
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.02)  # Long enough for a call that should not overlap it to do so.
    note(journal, "leave")
    if fail:
        raise ConnectionError("The service is down.")
    return "done"


tools = [
    tool(visit, name="unlimited"),
    tool(visit, name="three_at_once", max_concurrency=3),
    tool(visit, name="one_at_once", max_concurrency=1),
    tool(visit, name="ten_a_second", rate_limit="10/s"),
    tool(visit, name="slow_to_forgive", breaker=Breaker(min_calls=4, cooldown=3600)),
    tool(visit, name="quick_to_forgive", breaker=Breaker(min_calls=4, cooldown=0.5)),
]

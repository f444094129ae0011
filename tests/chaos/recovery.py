"""Measure, with default settings, how soon a killed worker's idempotent calls start elsewhere."""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.waiting import wait_for
from toolrelay.testing import LocalStack

from . import tools
from .journal import Journal

CALLS = 20
LIMIT_SECONDS = 15


def measure(journal):
    lookups = [
        {
            "id": f"call{n}",
            "type": "function",
            "function": {
                "name": "lookup_async",
                "arguments": json.dumps({"label": str(n), "seconds": 200}),
            },
        }
        for n in range(CALLS)
    ]
    env = {"CHAOS_JOURNAL": str(journal.path), "CHAOS_WORKER": "any"}
    with LocalStack(tools.__name__, env=env) as stack:
        victim = stack.workers[0]
        stack.client.call_tools(lookups, tools=["*"], context={"conversation": ""}, max_wait=0)
        wait_for(lambda: len(journal.effects()) == CALLS)
        stack.start_worker()
        killed_at = time.time()
        victim.kill()
        wait_for(lambda: len(journal.effects()) == 2 * CALLS)
        return journal.effects()[-1].at - killed_at


def main():
    with TemporaryDirectory() as folder:
        seconds = measure(Journal(Path(folder, "effects.jsonl")))
    print(f"The last of a killed worker's {CALLS} calls started elsewhere after {seconds:.1f} s.")
    if seconds > LIMIT_SECONDS:
        sys.exit(f"FAILED: the limit is {LIMIT_SECONDS} s.")


if __name__ == "__main__":
    main()

"""Making calls on a real stack, and watching what the tools in `tools.py` do."""

import itertools
import json
from pathlib import Path
from uuid import uuid4

import psutil

from tests.waiting import wait_for

TOOLS = Path(__file__).with_name("tools.py")
LEASE = 2
ENV = {"TOOLRELAY_LEASE_SECONDS": str(LEASE)}


class Spot:
    """A place, outside Redis, where one call's tool leaves marks and waits to be let go."""

    def __init__(self, path):
        self.path = path

    def marks(self, kind):
        """The pid of the process that left each mark of this kind."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [int(line.split()[1]) for line in lines if line.split()[0] == kind]

    def wait(self, kind="started", count=1):
        return wait_for(lambda: self.marks(kind)[count - 1 :])[0]

    def let_go(self):
        self.path.with_suffix(".go").touch()


class Bench:
    def __init__(self, stack, folder):
        self.stack = stack
        self.client = stack.client
        self.spots = []
        self._folder = folder
        self._numbers = itertools.count(1)

    def start_all(self, *calls, **options):
        tool_calls = [
            {
                "id": f"call_{next(self._numbers)}",
                "type": "function",
                "function": {"name": tool, "arguments": json.dumps(arguments)},
            }
            for tool, arguments in calls
        ]
        # With a context of its own, a request is never taken for the repeat of another.
        options.setdefault("context", {"request": uuid4().hex})
        return self.client.call_tools(tool_calls, tools=["*"], max_wait=0, **options).calls

    def start(self, tool, /, **arguments):
        return self.start_all((tool, arguments))[0]

    def call(self, tool, /, **arguments):
        return self.ended(self.start(tool, **arguments))

    def spot(self):
        self.spots.append(Spot(self._folder / f"spot-{len(self.spots)}"))
        return self.spots[-1]

    def hold(self, tool, /, **arguments):
        """Start a call, and wait until its tool is running."""
        spot = self.spot()
        call = self.start(tool, spot=str(spot.path), **arguments)
        spot.wait()
        return call, spot

    def until(self, call, condition):
        def check():
            now = self.client.get_call(call.id)
            return now if condition(now) else None

        return wait_for(check, interval=0.05)

    def ended(self, call):
        return self.until(call, lambda now: now.ended)

    def events(self, call, kind):
        trace = self.client.trace(call.run_id)
        return [e.details for e in trace if e.type == kind and e.tool_call_id == call.tool_call_id]

    def late_result(self, call):
        return wait_for(lambda: self.events(call, "call.late_result"), interval=0.05)[0]

    def listed(self):
        return [worker.name for worker in self.client.workers()]

    def draining(self):
        return [worker.name for worker in self.client.workers() if worker.state == "draining"]


def log_lines(process, event=None):
    """Fails on any line that is not one of our JSON records."""
    lines = [json.loads(line) for line in process.logs().rpartition("\n")[0].splitlines()]
    return [line for line in lines if event in (None, line["event"])]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

"""Sends calls through a played fleet, in which some workers or some calls fail."""

import json
from collections import Counter
from dataclasses import replace
from itertools import count

from tests.quick.ledger.desk import CRASHED, DONE
from tests.quick.ledger.fleet import Fleet

_BROKEN = replace(CRASHED, retry_after=3600)
"""So that no retry starts until a test says `fire`."""


class Traffic(Fleet):
    def __init__(self, desk):
        super().__init__(desk)
        self.broken = set()
        """The workers that fail every call."""
        self._numbers = count()

    def send(self, tool, calls=1, outcome=None, **fields):
        """One call after another, each ended at once. Gives how many each worker got."""
        used = Counter()
        for _ in range(calls):
            self.desk.start(tool, arguments=json.dumps({"n": next(self._numbers)}), **fields)
            for id in self.take():
                used[worker := self.running[id]] += 1
                self.finish(id, outcome or (_BROKEN if worker in self.broken else DONE))
        return used

    def fail_at_once(self):
        """The broken workers fail whatever they get, while the others' calls go on running."""
        failed = []
        while self.take() is not None and (ids := [i for n in self.broken for i in self.on(n)]):
            for id in ids:
                self.finish(id, CRASHED)
            failed += ids
        return failed

    def ejected(self):
        return {w.name: w.ejected for w in self.desk.catalog.workers() if w.ejected}

    def watch(self, tool):
        return json.loads(self.desk.redis.hget(f"tr:watch:{tool.name}", ""))

    def wait(self, tool, seconds):
        """As if the workers that are set aside had waited this long."""
        watch = self.watch(tool)
        for out in watch["out"].values():
            for field in ("probe_at", "failed_at"):
                out[field] -= seconds * 1000
        self.desk.redis.hset(f"tr:watch:{tool.name}", "", json.dumps(watch))
        self.desk.fire("watch", tool.name)

    def states(self):
        self.desk.builds.judge()
        return {build.name: build.state for build in self.desk.builds.list()}

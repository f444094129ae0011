"""Plays several workers against a desk's ledger."""

import json

from toolrelay.ledger.work import Grant, Load


class Fleet:
    def __init__(self, desk):
        self.desk = desk
        self.slots = {}
        self.running = {}
        """The worker of each running call, in the order of their starts."""

    def join(self, name, *tools, slots=1, **more):
        self.slots[name] = slots
        self.desk.register(name, *tools, slots=slots, **more)

    def start(self, *tools, **fields):
        """Like `Desk.start`, but no call is a repeat of another, should one end in doubt."""
        ids = self.desk.start(*tools, **fields)
        for id in ids:
            run_id, _, key = id.partition(".")
            self.desk.redis.hset(f"tr:run:{run_id}", f"arguments:{key}", json.dumps({"id": id}))
        return ids

    def beat(self, name):
        return self.desk.catalog.heartbeat(name, Load(self.slots[name], len(self.on(name))))

    def on(self, name):
        return [id for id, worker in self.running.items() if worker == name]

    def take(self):
        """Every worker claims what it has been sent. Gives the calls that started."""
        started = []
        while sent := [(id, name) for name in self.slots if (id := self.desk.pop(name))]:
            for id, name in sent:
                if isinstance(self.desk.claim(id, worker=name), Grant):
                    self.running[id] = name
                    started.append(id)
        return started

    def finish(self, id, *outcome, **options):
        del self.running[id]
        return self.desk.finish(id, *outcome, **options)

    def crash(self, name):
        """The worker's listing and its leases lapse, in one sweep."""
        lost = self.on(name)
        due = {f"call:{id}": at % 2 * 2 for at, id in enumerate(lost)} | {f"worker:{name}": 1}
        self.desk.redis.zadd("tr:deadlines", due)
        while self.desk.redis.zcount("tr:deadlines", 0, 2):
            self.desk.turns.sweep()
        for id in lost:
            del self.running[id]
        del self.slots[name]

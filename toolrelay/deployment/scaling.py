"""`toolrelay scale`: keeps a queue's compose service at the size that its demand needs."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Sequence

from ..display import count
from ..errors import ToolrelayError
from ..records import QueueInfo, ToolInfo
from .docker import WorkerService, image_id, sole_command
from .fleet import Fleet, Member, Say, without_repeats

_EVERY_SECONDS = 2
_STALLED_SECONDS = 3


class Sizer:
    """Goes up at once, and down only to the most that was needed in the last `patience` seconds."""

    def __init__(self, least: int, most: int, patience: float) -> None:
        self._least, self._most, self._patience = least, most, patience
        self._needs: deque[tuple[float, int]] = deque()

    def size(self, now: float, present: int, needed: int) -> int:
        if not self._needs:  # What came before this start is unknown.
            self._needs.append((now, present))
        self._needs.append((now, needed))
        while self._needs[0][0] < now - self._patience:
            self._needs.popleft()
        lately = max(need for _, need in self._needs)
        return max(self._least, min(self._most, max(needed, min(present, lately))))


def workers_needed(demand: int, slots: int | None, members: Sequence[Member]) -> int:
    """`slots` is a worker's concurrency, which is unknown until one has started."""
    for_calls = math.ceil(demand / slots) if slots else min(demand, 1)
    return max(for_calls, sum(bool(each.worker and each.worker.sessions) for each in members))


def is_stalled(queue: QueueInfo) -> bool:
    """Its calls wait although it has free slots."""
    return queue.oldest_seconds >= _STALLED_SECONDS and queue.running < queue.capacity


def workers_for_sessions(
    stalled: QueueInfo, tools: Sequence[ToolInfo], members: Sequence[Member]
) -> int:
    """How many workers give room to the sessions that wait. Zero if none can be waiting for it."""
    rooms = [t.session.per_worker for t in tools if t.session and t.queue == stalled.name]
    workers = [member.worker for member in members if member.worker]
    if not rooms or any(worker.sessions < min(rooms) for worker in workers):
        return 0
    return len(workers) + math.ceil(stalled.depth / max(rooms))


def idle_first(members: Sequence[Member]) -> list[Member]:
    """Of equals, the newest goes first."""

    def load(member: Member) -> tuple[int, int]:
        return (member.worker.sessions, member.worker.running) if member.worker else (0, -1)

    newest_first = reversed(members)
    return sorted(newest_first, key=load)


class Scaler:
    def __init__(self, fleet: Fleet, queue: str, sizer: Sizer, say: Say) -> None:
        self._fleet, self._sizer, self._say = fleet, sizer, without_repeats(say)
        fleet.client.get_queue(queue)  # It raises if there is none.
        self.service = self._service_of(queue)
        self._queues = {queue, *_queues_of(self.service)}
        given = self.service.option("--concurrency", "-c")
        self._slots = int(given[-1]) if given else None
        self._deployed: set[str] = set()
        """The config hashes of the last workers of an active build that were seen."""

    def keep_scaling(self) -> None:
        while True:
            try:
                with sole_command() as is_sole:
                    line = self._adjust() if is_sole else None
            except ToolrelayError as error:
                line = f"Leaving the workers as they are, and trying again. {error}"
            if line:
                self._say(line)
            time.sleep(_EVERY_SECONDS)

    def _adjust(self) -> str:
        members = self._fleet.members(self.service.name)
        by_state = self._by_build_state([each for each in members if not each.is_leaving])
        withdrawn = by_state["withdrawn"]
        staying = [each for each in members if not each.is_leaving and each not in withdrawn]
        if active := by_state["active"]:
            self._deployed = {member.container.config_hash for member in active}
        for worker in filter(None, (member.worker for member in staying)):
            self._slots = worker.concurrency
            self._queues.update(worker.queues)  # Its other queues need it too.
        queues = [queue for queue in self._fleet.client.queues() if queue.name in self._queues]
        demand = sum(queue.demand for queue in queues)
        needed = workers_needed(demand, self._slots, staying)
        for queue in filter(is_stalled, queues):
            needed = max(needed, workers_for_sessions(queue, self._fleet.client.tools(), staying))
        size = self._sizer.size(time.monotonic(), len(staying), needed)

        if size != len(staying):  # Also on the way down, since what goes could not be replaced.
            self._check_new_workers(withdrawn)
        if size > len(staying):
            self._fleet.compose.add(self.service.name, size - len(staying))
            return f"Demand is {demand}: going up from {len(staying)} to {count(size, 'worker')}."
        if size < len(staying):
            for member in idle_first(staying)[: len(staying) - size]:
                self._fleet.compose.stop(member.container)
            return f"Demand is {demand}: going down from {len(staying)} to {count(size, 'worker')}."
        others = {
            "starting": sum(not each.worker for each in staying),
            "draining": sum(each.is_leaving for each in members),
            "withdrawn": len(withdrawn),
        }
        states = [f"{n} {state}" for state, n in others.items() if n]
        return ", ".join([count(size - others["starting"], "worker"), *states]) + "."

    def _by_build_state(self, members: Sequence[Member]) -> defaultdict[str | None, list[Member]]:
        states = {build.name: build.state for build in self._fleet.client.builds()}
        found = defaultdict[str | None, list[Member]](list)
        for member in members:
            if member.worker:
                found[states.get(member.worker.build or "")].append(member)
        return found

    def _check_new_workers(self, withdrawn: Sequence[Member]) -> None:
        """Raises if the folder would give workers that are withdrawn, or that had no trial.

        A build's name is in its image, so new settings alone would pass for the active build.
        """
        settings = self._fleet.compose.config_hash(self.service.name)
        image = image_id(self.service.image) if withdrawn else None
        for container, worker, _ in withdrawn:
            if worker and (container.image, container.config_hash) == (image, settings):
                raise ToolrelayError(
                    f"A new worker would run build {worker.build}, which is withdrawn. "
                    "Mend or undo the change, and run `toolrelay deploy`."
                )
        if self._deployed and settings not in self._deployed:
            raise ToolrelayError(
                f"The compose file or .env gives {self.service.name} settings that are not "
                "deployed. Undo the change, or run `toolrelay deploy`."
            )

    def _service_of(self, queue: str) -> WorkerService:
        services = self._fleet.compose.worker_services()
        found = [service for service in services if queue in _queues_of(service)]
        if not found:  # A command that names no queue serves those of its tools.
            unnamed = [each for each in services if not _queues_of(each) and not each.is_off]
            found = [each for each in unnamed if self._may_serve(each, queue)]
        if len(found) != 1:
            raise ToolrelayError(
                f"Exactly one service must run `toolrelay worker ... --queues {queue}`, and "
                f"{' and '.join(each.name for each in found) + ' do' if found else 'none does'}."
            )
        return found[0]

    def _may_serve(self, service: WorkerService, queue: str) -> bool:
        listed = [member.worker for member in self._fleet.members(service.name) if member.worker]
        return all(queue in worker.queues for worker in listed)


def _queues_of(service: WorkerService) -> list[str]:
    return [queue for given in service.option("--queues", "-Q") for queue in given.split(",")]

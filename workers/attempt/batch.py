"""Keeping the attempts of a batch in step. Each call has its own, as any call does."""

import asyncio
from collections.abc import Callable

from toolrelay.ledger.work import Assignment, Grant
from toolrelay.records import Policy

from ..pools.interface import BatchJob, Halt, Listener
from .inbox import Inbox
from .stops import Stop


class Batch:
    """No call is claimed until all are validated, and the function starts when all are claimed.

    A call may drop out at any point. The slot is freed when the last has left.
    """

    def __init__(self, token: str, job: BatchJob, free_slot: Callable[[], None]) -> None:
        self.token = token
        self.job = job
        self._free_slot = free_slot
        self._present: set[str] = set()
        self._preparing: set[str] = set()
        self._claiming: set[str] = set()
        self._grants: dict[str, Grant] = {}
        self._running: dict[str, Inbox] = {}
        """The calls that the function has, or is about to have, and that are still wanted."""
        self._all_prepared = asyncio.Event()
        self._has_started = False

    def add(self, call_id: str, inbox: Inbox) -> "Member":
        """Add every call before any goes on."""
        self._present.add(call_id)
        self._preparing.add(call_id)
        return Member(self, call_id, inbox)

    async def wait_to_claim(self, call_id: str) -> bool:
        """False if the batch has started without this call, whose hooks were too slow."""
        if self._has_started:
            return False
        self._claiming.add(call_id)
        self._stop_waiting_for(call_id)
        # The last to come queues behind the others, since a permit may be kept for the first.
        await (asyncio.sleep(0) if self._all_prepared.is_set() else self._all_prepared.wait())
        return True

    def grant(self, call_id: str, grant: Grant, inbox: Inbox) -> None:
        self._grants[call_id], self._running[call_id] = grant, inbox
        self._claiming.discard(call_id)
        self._start_if_ready()

    def interrupt(self, call_id: str, inbox: Inbox) -> None:
        self._stop_waiting_for(call_id)
        was_running = self._running.pop(call_id, None)
        if self._grants.pop(call_id, None):
            inbox.answer(Halt.NEVER_BEGAN)
            return
        self.job.interrupt(call_id)
        # The function goes on for the others. Only its last call must wait for it to stop.
        if was_running and inbox.stop_reason in (Stop.CANCELLED, Stop.REVOKED):
            is_wanted = any(other.received is None for other in self._running.values())
            if is_wanted and not inbox.has_returned:
                inbox.answer(Halt.INTERRUPTED)

    def leave(self, call_id: str) -> None:
        self._present.discard(call_id)
        self._claiming.discard(call_id)
        self._running.pop(call_id, None)
        self._stop_waiting_for(call_id)
        self._start_if_ready()
        if not self._present:
            self._free_slot()

    def _stop_waiting_for(self, call_id: str) -> None:
        self._preparing.discard(call_id)
        if not self._preparing:
            self._all_prepared.set()

    def _start_if_ready(self) -> None:
        if self._grants and not self._claiming:
            self._has_started = True
            grants, self._grants = self._grants, {}
            self.job.invoke(grants)


class Member:
    """The `Job` of one call in a batch."""

    def __init__(self, batch: Batch, call_id: str, inbox: Inbox) -> None:
        self._batch = batch
        self._call_id = call_id
        self._inbox = inbox

    def prepare(self, assignment: Assignment, policy: Policy, listener: Listener) -> None:
        self._batch.job.prepare(assignment, policy, listener)

    def invoke(self, grant: Grant) -> None:
        self._batch.grant(self._call_id, grant, self._inbox)

    def interrupt(self) -> None:
        self._batch.interrupt(self._call_id, self._inbox)

    def kill(self) -> bool:
        return self._batch.job.kill()

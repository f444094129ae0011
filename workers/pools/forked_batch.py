"""A batch in a prefork child, as the parent sees it."""

from collections.abc import Mapping
from typing import Protocol

from toolrelay.ledger.work import Assignment, Grant
from toolrelay.records import Policy

from .interface import Halt, Listener
from .link import InBatch, InvokeBatch, Order, Prepare, tell


class _Child(Protocol):
    def send(self, message: object) -> None: ...

    def kill(self) -> bool: ...


class ForkedBatch:
    def __init__(self, child: _Child, *, dead: bool) -> None:
        self._child = child
        self._dead = dead
        self._listeners: dict[str, Listener] = {}
        self._answers_due: dict[str, None] = {}
        self._invoked: Mapping[str, Grant] = {}

    def prepare(self, assignment: Assignment, policy: Policy, listener: Listener) -> None:
        call_id = assignment.call_id
        self._listeners[call_id] = listener
        self._ask([call_id], InBatch(call_id, Prepare(assignment, policy)))

    def invoke(self, grants: Mapping[str, Grant]) -> None:
        self._invoked = grants
        self._ask(list(grants), InvokeBatch(grants))

    def interrupt(self, call_id: str) -> None:
        self._child.send(InBatch(call_id, Order.INTERRUPT))

    def kill(self) -> bool:
        return self._child.kill()

    def receive(self, said: InBatch) -> None:
        # A call that was dropped from the child's last batch may be answered only now.
        if said.call_id in self._answers_due and tell(self._listeners[said.call_id], said.message):
            del self._answers_due[said.call_id]

    def on_exit(self) -> None:
        """The child has died. Calls are validated in turn, so only the first that waits began."""
        self._dead = True
        for place, call_id in enumerate(self._answers_due):
            began = place == 0 or call_id in self._invoked
            self._listeners[call_id].answer(Halt.PROCESS_DIED if began else Halt.NEVER_BEGAN)
        self._answers_due.clear()

    def _ask(self, call_ids: list[str], message: object) -> None:
        if self._dead:
            for call_id in call_ids:
                self._listeners[call_id].answer(Halt.NEVER_BEGAN)
        else:
            self._answers_due.update(dict.fromkeys(call_ids))
            self._child.send(message)

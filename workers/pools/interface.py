"""What the two pools have in common, as the control loop sees them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from toolrelay.ledger.work import Assignment, Grant, InlineAssignment
from toolrelay.records import Policy, Progress
from toolrelay.records.outcome import MAX_RESULT_CHARS, Outcome
from toolrelay.records.repeat_keys import RepeatKeys

from ..celery.intake import CeleryPool


@dataclass(slots=True, kw_only=True)
class Prepared:
    """What validation and the approval hooks contribute to a `Claim`."""

    keys: RepeatKeys
    refusal: Outcome | None = None
    preview: str | None = None
    bound: str | None = None
    """With `preview`: the arguments that an approval would bind to."""
    edit: str | None = None
    """The validated arguments, where a person has edited them."""
    files: tuple[str, ...] = ()
    """The ids of the files that must be in the workspace when the tool starts."""
    max_result_chars: int = MAX_RESULT_CHARS


@dataclass(frozen=True, slots=True, kw_only=True)
class ChildLimits:
    """When a prefork child is replaced. Both are checked after each call."""

    calls: int | None = None
    memory_kib: int | None = None


class Halt(Enum):
    """How a step ended, where it has no result."""

    NEVER_BEGAN = auto()
    INTERRUPTED = auto()
    PROCESS_DIED = auto()


Answer = Prepared | Outcome | Halt


class Listener(Protocol):
    """Called from any thread."""

    def answer(self, answer: Answer) -> None: ...

    def returned(self) -> None:
        """The tool has returned or raised, and had not been asked to stop. Its answer follows."""

    def progress(self, progress: Progress) -> None: ...

    def checkpoint(self, text: str) -> None: ...


class Job(Protocol):
    """The user's code for one attempt, in two steps. Each gives the listener one answer."""

    def prepare(self, assignment: Assignment, policy: Policy, listener: Listener) -> None:
        """Validate, and run the approval hooks. An `Outcome` refuses the call."""

    def invoke(self, grant: Grant) -> None: ...

    def interrupt(self) -> None:
        """Ask the current step to stop."""

    def kill(self) -> bool:
        """Stop it by force. False where that cannot be done."""


class BatchJob(Protocol):
    """Like `Job`, for the calls of a batch. Each is prepared, and they are invoked together."""

    def prepare(self, assignment: Assignment, policy: Policy, listener: Listener) -> None: ...

    def invoke(self, grants: Mapping[str, Grant]) -> None: ...

    def interrupt(self, call_id: str) -> None: ...

    def kill(self) -> bool: ...


class Owner(Protocol):
    """The worker, as a pool sees it. To be called on the control loop."""

    def take(
        self,
        call_id: str,
        job: Job,
        done: Callable[[], object],
        inline: InlineAssignment | None = None,
    ) -> None: ...

    def on_capacity(self) -> None:
        """The pool's capacity has changed."""

    def drain(self, reason: str, code: int) -> None: ...


class Pool(Protocol):
    name: str
    concurrency: int

    @property
    def celery(self) -> CeleryPool:
        """The part of it that Celery deals with."""

    @property
    def capacity(self) -> int:
        """The slots that are in working order, busy or not."""

    def batch_job(self, job: Job) -> BatchJob:
        """Use the slot of one of this pool's jobs for a batch."""

    async def start(self) -> None:
        """Returns when calls can be run. Raises `ToolrelayError` if a `lifespan` does."""

    async def stop(self, timeout: float) -> None:
        """Leave each `lifespan`, taking no longer than `timeout`."""

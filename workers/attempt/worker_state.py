"""What the attempts of one worker share."""

import itertools
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from toolrelay.ledger.attempts import Attempts
from toolrelay.records import ToolSpec

from ..leases.keeper import Leases
from ..pools.interface import BatchJob, Job
from ..timing import Timing
from .inbox import YoungWaits
from .waiting_results import WaitingResults

if TYPE_CHECKING:
    from .runner import AttemptRunner


def _tokens() -> Iterator[str]:
    # Counted, because asking the system for random bytes gives up the GIL.
    prefix = secrets.token_hex(8)
    return (f"{prefix}{number:x}" for number in itertools.count())


@dataclass(slots=True, kw_only=True)
class WorkerState:
    worker: str
    specs: dict[str, ToolSpec]
    versions: dict[str, str]
    ledger: Attempts
    leases: Leases
    timing: Timing
    scratch: str
    """Where attempts keep their files."""
    on_lingering: Callable[[], None]
    """An attempt has begun or ceased to linger."""
    on_hung: Callable[[str], None]
    """The named tool has lingered for `timing.give_up` seconds."""
    start: Callable[[str, "AttemptRunner"], None]
    """Run one more attempt, in a slot that is already held."""
    batch_job: Callable[[Job], BatchJob]
    waiting_results: WaitingResults = field(default_factory=WaitingResults)
    young_waits: YoungWaits = field(default_factory=YoungWaits)
    tokens: Iterator[str] = field(default_factory=_tokens)
    preparing: set[tuple[str, int]] = field(default_factory=set)
    """The id and revision of each call whose hooks are running."""
    suspects: deque[tuple[str, int]] = field(default_factory=lambda: deque(maxlen=1000))
    """The id and revision of each call whose hooks were running when a child process died."""
    draining: bool = False
    stops_routinely: bool = False
    """It is draining because it was asked to, so its calls lose no attempt by that."""

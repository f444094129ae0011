"""A prefork child. It runs the user's code as its parent says, and never talks to Redis."""

import os
import resource
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from toolrelay.errors import ToolrelayError
from toolrelay.ledger.work import Grant
from toolrelay.records import Progress
from toolrelay.telemetry.tracing import flush_spans

from .. import framing
from .inherited import leave_inherited_state
from .interface import Answer, ChildLimits, Prepared
from .job import LocalJob
from .link import CallReceived, Checkpoint, InBatch, InvokeBatch, Notice, Order, Prepare, Started
from .local_batch import LocalBatch
from .runtime import Runtime

_PROGRESS_SECONDS = 0.1


def become_child(
    parent: socket.socket,
    runtime: Runtime,
    limits: ChildLimits,
    new_job: Callable[[], LocalJob] | None = None,
) -> "Child":
    # A group of its own, so that killing a tool also kills the programs that it started.
    os.setpgid(0, 0)
    # systemd sends SIGTERM to every process, and it is for the parent to say when the drain ends.
    signal.signal(signal.SIGTERM, lambda *_: None)
    # Or a process that a tool forked would hide this one's death.
    os.register_at_fork(after_in_child=parent.close)
    leave_inherited_state()
    return Child(parent, runtime, limits, new_job or partial(LocalJob, runtime))


class Child:
    def __init__(
        self,
        parent: socket.socket,
        runtime: Runtime,
        limits: ChildLimits,
        new_job: Callable[[], LocalJob],
    ) -> None:
        self._parent = parent
        self._runtime = runtime
        self._limits = limits
        self._new_job = new_job
        self._calls = 0
        self._sending = threading.Lock()
        self._done = threading.Event()
        try:
            runtime.start().result()
        except ToolrelayError as error:
            cause = traceback.format_exception(error.__cause__) if error.__cause__ else []
            self.send(Started(str(error), "".join(cause)))
            self._obey()
        threading.Thread(target=self._obey, name="link", daemon=True).start()
        self.send(Started())

    def offer(self, call_id: str) -> None:
        self._done.clear()
        self.send(CallReceived(call_id))
        self._done.wait()

    def send(self, message: object) -> None:
        encoded = framing.encode(message)
        with self._sending, suppress(OSError):  # The parent is gone, which `_obey` deals with.
            self._parent.sendall(encoded)

    def _send_in_batch(self, call_id: str, message: object) -> None:
        self.send(InBatch(call_id, message))

    def _obey(self) -> NoReturn:
        try:
            stream = open(self._parent.fileno(), "rb", closefd=False)  # noqa: SIM115
            batch = LocalBatch(self._runtime)
            while (message := framing.read(stream)) is not Order.EXIT:
                match message:
                    case Prepare(assignment, policy):
                        job = self._new_job()
                        job.prepare(assignment, policy, _Relay(self.send))
                    case Grant():
                        self._calls += 1
                        job.invoke(message)
                    case Order.INTERRUPT:
                        job.interrupt()
                    case InBatch(call_id, Prepare(assignment, policy)):
                        relay = _Relay(partial(self._send_in_batch, call_id))
                        batch.prepare(assignment, policy, relay)
                    case InvokeBatch(grants):
                        self._calls += 1
                        batch.invoke(grants)
                    case InBatch(call_id, Order.INTERRUPT):
                        batch.interrupt(call_id)
                    case Order.DONE if self._is_spent():
                        # Celery takes this child for busy until it dies, and sends it no call.
                        self.send(Notice.RETIRING)
                        break
                    case Order.DONE:
                        batch = LocalBatch(self._runtime)
                        self._done.set()
            self._runtime.stop().result()
            flush_spans()
            sys.stdout.flush()
            os._exit(0)
        finally:  # The parent has died, and nobody is renewing the lease.
            os.killpg(0, signal.SIGKILL)

    def _is_spent(self) -> bool:
        calls, memory_kib = self._limits.calls, self._limits.memory_kib
        if calls is not None and self._calls >= calls:
            return True
        return memory_kib is not None and _peak_memory_kib() > memory_kib


def _peak_memory_kib() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak


class _Relay:
    """Passes on one job's answers, and its latest progress and checkpoint at a bounded rate."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._unsent: dict[type, Progress | Checkpoint] = {}
        self._resting = False
        self._over = False

    def answer(self, answer: Answer) -> None:
        with self._lock:
            self._send_news()
            # A thread that the tool left behind must not report into the child's next call.
            self._over = not isinstance(answer, Prepared)
            self._send(answer)

    def returned(self) -> None:
        self._send(Notice.RETURNED)

    def progress(self, progress: Progress) -> None:
        self._pass_on(progress)

    def checkpoint(self, text: str) -> None:
        self._pass_on(Checkpoint(text))

    def _pass_on(self, news: Progress | Checkpoint) -> None:
        self._unsent[type(news)] = news
        if not self._resting:
            self._send_and_rest()

    def _send_and_rest(self) -> None:
        with self._lock:
            self._resting = False
            if self._send_news():
                self._resting = True
                timer = threading.Timer(_PROGRESS_SECONDS, self._send_and_rest)
                timer.daemon = True
                timer.start()

    def _send_news(self) -> bool:
        kinds = [] if self._over else list(self._unsent)
        for kind in kinds:
            self._send(self._unsent.pop(kind))
        return bool(kinds)

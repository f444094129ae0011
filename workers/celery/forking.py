"""Celery's prefork pool, with a hook around each fork and one at the start of each child."""

import logging
import multiprocessing
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import billiard
from billiard.util import get_logger as billiard_logger
from celery.concurrency import asynpool
from celery.concurrency.prefork import TaskPool
from celery.signals import setup_logging
from celery.utils.sysinfo import cpu_budget  # type: ignore[attr-defined]

OnCall = Callable[[str], None]
"""Runs in a child, with the id of each call that Celery gives it. Returns when the call is over."""

_on_call: OnCall | None = None


class ChildProcess:
    """A child, as its parent sees it."""

    def __init__(self, process: Any) -> None:
        self._process = process
        self.pid: int = process.pid

    def expect_exit(self) -> None:
        """Keep Celery from logging this child's end as an error."""
        self._process._controlled_termination = True


class Fork(NamedTuple):
    in_child: Callable[[], OnCall]
    """Runs in the new child, which is given no call until this has returned."""
    in_parent: Callable[[ChildProcess], None]


AroundFork = Callable[[], AbstractContextManager[Fork]]
"""Entered on Celery's thread before each fork, and left after it."""


class Forking:
    pool_class: type = TaskPool

    def __init__(self, around_fork: AroundFork) -> None:
        self._around_fork = around_fork

    def attach(self, pool: Any, hub: Any) -> None:
        # On macOS billiard would start fresh interpreters, which have not imported the tools.
        billiard.set_start_method("fork", force=True)
        billiard_logger().propagate = True  # It says how a child died.
        billiard_logger().setLevel(logging.WARNING)
        pool.Pool = partial(_HookedPool, self._around_fork)
        pool.options["max_restarts"] = None  # A tool may well time out many times a second.


def usable_cpus() -> int:
    """How many CPUs this process may use, given its container's quota."""
    return int(cpu_budget(use_cgroup_quota=True).count)


def run_task(call_id: str) -> None:
    """The one Celery task. Only a prefork child runs it: the other pool goes by the message."""
    assert _on_call is not None
    _on_call(call_id)


@setup_logging.connect
def _keep_our_logging(**_: object) -> None:
    """With any receiver of this signal, Celery leaves a child's handlers alone."""


class _HookedWorker(asynpool.Worker):
    in_child: Callable[[], OnCall]
    main_process: object

    def on_loop_start(self, pid: int) -> None:
        global _on_call
        # billiard has put its own record of this process into `multiprocessing`, which can start
        # no process from it: it is a daemon, and its key cannot be passed to a spawned one.
        multiprocessing.process._current_process = self.main_process  # type: ignore[attr-defined]
        _on_call = self.in_child()
        super().on_loop_start(pid)


class _HookedPool(asynpool.AsynPool):
    Worker = _HookedWorker

    def __init__(self, around_fork: AroundFork, **options: Any) -> None:
        self._around_fork = around_fork
        super().__init__(**options)
        # At exit, this finalizer would race Celery's thread, which is still running.
        self._terminate.cancel()  # type: ignore[attr-defined]

    def WorkerProcess(self, worker: _HookedWorker) -> Any:
        worker.in_child = self._fork.in_child
        worker.main_process = multiprocessing.current_process()
        return super().WorkerProcess(worker)

    def _create_worker_process(self, i: int) -> Any:
        with self._around_fork() as self._fork:
            process = super()._create_worker_process(i)  # type: ignore[misc]
            self._fork.in_parent(ChildProcess(process))
        return process

    def destroy_queues(self, queues: Any, proc: Any) -> Any:
        # Celery would keep the closed pipe's number, and after its next reconnection to Redis read
        # from whatever has that number by then, such as our link to another child.
        pipes = self._fileno_to_outq  # type: ignore[attr-defined]
        if pipes.get(proc.outqR_fd) is proc:
            del pipes[proc.outqR_fd]
        return super().destroy_queues(queues, proc)

"""Prints whether Celery reads a socket that has taken the number of a dead child's pipe.

It is a program of its own, since it forks.
"""

import os
import signal
import socket
from contextlib import nullcontext
from types import SimpleNamespace

from kombu.asynchronous import Hub

from toolrelay.workers.celery.forking import Fork, Forking

fork = Fork(in_child=signal.pause, in_parent=lambda _: None)
celery = SimpleNamespace(options={})
Forking(lambda: nullcontext(fork)).attach(celery, None)
pool = celery.Pool(processes=1, threads=False)
pool.register_with_event_loop(Hub())
[child] = pool._pool
number = child.outqR_fd
ours, _ = socket.socketpair()

os.kill(child.pid, signal.SIGKILL)
child.join()
# What Celery does when a child dies with a call that it has not acknowledged.
pool.destroy_queues(pool._find_worker_queues(child), child)
os.dup2(ours.fileno(), number)

pool.register_with_event_loop(hub := Hub())  # And this when it has reconnected to Redis.
print(number in hub.readers, flush=True)
os._exit(0)

"""What a prefork child inherits from the import of the user's modules, and cannot use as it is."""

import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import structlog

from toolrelay.tools.loading import Toolbox, load_tools

from .descriptors import count_connections, noting_descriptors, unshare
from .seeds import noting_seeds, repeats_in_each_child, reseed

log = structlog.get_logger()


def load_for_forking(modules: Sequence[str]) -> Toolbox:
    """Call this in the parent, before it starts any thread of its own."""
    with noting_seeds(), noting_descriptors():
        toolbox = load_tools(modules)
    _warn_of_inherited_state(toolbox)
    return toolbox


def _warn_of_inherited_state(toolbox: Toolbox) -> None:
    if connections := count_connections():
        log.warning(
            "worker.connections_at_import",
            connections=connections,
            remedy="Each prefork child finds these closed. A pool opens others by itself. "
            "Open any other connection in lifespan().",
        )
    if threads := [t.name for t in threading.enumerate() if t is not threading.main_thread()]:
        log.warning(
            "worker.threads_at_import",
            threads=threads,
            remedy="A prefork child has none of these threads, so a tool that waits for one "
            "hangs. Start them, and any thread pool, in lifespan().",
        )
    if names := [name for name, value in _globals(toolbox) if repeats_in_each_child(value)]:
        log.warning(
            "worker.shared_random_state",
            variables=names,
            remedy="These were given a seed, so every prefork child draws the same numbers. "
            "If you do not want that, leave the seed out.",
        )


def leave_inherited_state() -> None:
    """Call this in the child, before any of the user's code."""
    reseed()
    unshare()


def _globals(toolbox: Toolbox) -> Iterator[tuple[str, Any]]:
    """The variables of each module that defines a tool."""
    for module in sorted({tool.__module__ for tool in toolbox.tools.values()} & set(sys.modules)):
        for name, value in list(vars(sys.modules[module]).items()):
            yield f"{module}.{name}", value

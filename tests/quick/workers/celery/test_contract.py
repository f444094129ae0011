"""What workers/celery/ relies on in Celery, kombu and billiard, and that nothing else does.

A library that renames a private method raises no error: our override is just never called again.
"""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

from tests.paths import ROOT

FOLDER = ROOT / "workers/celery"
LIBRARIES = ("celery", "kombu", "billiard")

OUR_OWN = {
    "Channel": {
        "vacancies",
        "_subscribe_at",
        "_primary",
        "_connected_to",
        "_dropped",
        "check_connection",
    },
    "_Consumer": {"_last_error", "_on_failed_try"},
}
"""The names that a subclass adds. Every other name in it must override one of the library's."""

USED = {
    "kombu.transport.redis:Channel": [
        "self._in_poll",
        "self._in_listen",
        "self._brpop_sent_at",
        "self._queue_cycle",
        "self._fanout_queues",
        "self._expires",
        "self.auto_delete_queues",
        "self.active_fanout_queues",
        "self.connection._deliver(",
        "def _get_subscribe_topic(self, queue)",
    ],
    "kombu.transport.redis:MultiChannelPoller": ["self._channels"],
    "kombu.transport.redis:Transport": ["self.cycle = MultiChannelPoller()"],
    "celery.concurrency.prefork:TaskPool": ["self.Pool", "**self.options"],
    "celery.worker.consumer:Consumer": ["self.restart_count"],
    "celery.worker.request:Request": ["self.acknowledged"],
    "celery.worker.state": ["reserved_requests =", "total_count =", "def task_ready("],
    "celery.worker.control": ["def shutdown(", "def stats(", "def active("],
    "billiard.pool:Pool": ["self._terminate = Finalize(", "'_controlled_termination'"],
    "billiard.process": ["_mproc._current_process = process"],
}
"""The private names that we read or set, by where the library defines them."""


def is_library(cls):
    return cls.__module__.partition(".")[0] in LIBRARIES


def subclasses():
    for path in sorted(FOLDER.glob("[!_]*.py")):
        module = import_module(f"toolrelay.workers.celery.{path.stem}")
        for node in ast.parse(path.read_text()).body:
            cls = getattr(module, node.name) if isinstance(node, ast.ClassDef) else object
            if any(map(is_library, cls.__mro__)):
                yield cls


def overrides():
    return [
        pytest.param(cls, name, id=f"{cls.__name__}.{name}")
        for cls in subclasses()
        for name in vars(cls)
        if not name.startswith(("__", "_abc_")) and name not in OUR_OWN.get(cls.__name__, ())
    ]


def parameters(function):
    return list(inspect.signature(function).parameters.values())


@pytest.fixture(scope="module")
def library_source():
    folders = [Path(import_module(name).__file__).parent for name in LIBRARIES]
    return "\n".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))


def test_the_subclasses_are_found():
    assert {"Channel", "_HookedPool", "_Request"} <= {cls.__name__ for cls in subclasses()}


@pytest.mark.parametrize(("cls", "name"), overrides())
def test_each_override_replaces_something_that_the_library_still_uses(cls, name, library_source):
    ours, theirs = vars(cls)[name], inspect.getattr_static(cls.__base__, name)
    assert re.search(rf"\.{name}\b", library_source)
    if inspect.isfunction(ours) and all(p.kind < p.VAR_POSITIONAL for p in parameters(ours)):
        assert len(parameters(ours)) == len(parameters(theirs))


@pytest.mark.parametrize("place", USED)
def test_each_private_name_that_we_use_is_still_there(place):
    module, _, name = place.partition(":")
    found = import_module(module)
    owners = filter(is_library, getattr(found, name).__mro__) if name else [found]
    source = "\n".join(map(inspect.getsource, owners))
    assert [text for text in USED[place] if text not in source] == []


def test_no_other_folder_imports_these_libraries():
    importing = re.compile(rf"^\s*(from|import) ({'|'.join(LIBRARIES)})\b", re.MULTILINE)
    folders = {
        path.parent
        for top in ("toolrelay", "orchestrator", "workers")
        for path in (ROOT / top).rglob("*.py")
        if importing.search(path.read_text())
    }
    assert folders == {FOLDER}

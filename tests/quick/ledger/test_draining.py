"""What the ledger does for a worker on its way out."""

import json
from datetime import UTC, datetime

import pytest

from tests.quick.ledger.desk import spec
from tests.quick.ledger.fleet import Fleet

WORK = spec()


@pytest.fixture
def fleet(desk):
    return Fleet(desk)


def drain(desk, name):
    return desk.catalog.drain(name, by="ana", tenant="acme")


def states(desk):
    return {worker.name: worker.state for worker in desk.catalog.workers()}


def test_a_draining_worker_keeps_its_running_calls_and_gets_no_others(desk, fleet):
    fleet.join("old", WORK, slots=5)
    (running,) = desk.start(WORK)
    fleet.take()
    unread = desk.start(WORK, WORK)
    fleet.join("new", WORK, slots=2)
    assert not fleet.beat("old").draining

    assert drain(desk, "old")
    assert (desk.messages("old"), desk.messages("new")) == ([], unread)
    assert fleet.beat("old").draining
    assert states(desk) == {"old": "draining", "new": "active"}
    (queue,) = desk.stats.queues()
    assert (queue.workers, queue.capacity, queue.running) == (1, 2, 1)
    desk.start(WORK)
    assert fleet.finish(running).status == "succeeded"
    assert desk.messages("old") == []
    desk.catalog.deregister("old")
    assert states(desk) == {"new": "active"}
    assert desk.redis.hlen("tr:pools") == 1


def test_nothing_waits_for_the_version_of_a_draining_worker(desk, fleet):
    fleet.join("new", spec(version="2"), slots=5)
    fleet.join("old", WORK)
    ids = desk.start(WORK, WORK)
    drain(desk, "old")
    assert sorted(desk.messages("new")) == ids
    catalog = desk.catalog.read()
    assert (catalog.tools["work"].version, catalog.workers["work"]) == ("2", 1)


def test_a_drain_is_in_the_audit_log_once(desk, fleet):
    fleet.join("old", WORK)
    assert [drain(desk, name) for name in ("old", "old", "nobody")] == [True, True, False]
    (entry,) = desk.list_audit().entries
    assert (entry.action, entry.worker, entry.by) == ("drain", "old", "ana")


def test_registering_again_does_not_end_a_drain(desk, fleet):
    started_at = datetime.now(UTC)
    fleet.join("old", WORK, started_at=started_at)
    drain(desk, "old")
    (info,) = desk.catalog.workers()
    desk.start(WORK)
    fleet.join("old", WORK, started_at=started_at)  # Its tools changed before it had heard.
    assert (states(desk), desk.messages("old")) == ({"old": "draining"}, [])
    desk.fire("worker", "old")
    desk.catalog.register(info, [WORK], capacity=1, take_up=3600)
    assert (states(desk), desk.messages("old")) == ({"old": "draining"}, [])


def test_a_draining_worker_leaves_a_successor_of_the_same_name_alone(desk, fleet):
    fleet.join("w1", WORK)
    drain(desk, "w1")
    (old,) = desk.catalog.workers()
    fleet.join("w1", WORK)
    assert not desk.catalog.begin_drain(old)
    desk.catalog.register(old, [WORK], capacity=1, take_up=3600)
    desk.catalog.deregister("w1", old.started_at)
    assert states(desk) == {"w1": "active"}
    assert desk.start(WORK) == desk.messages("w1")


def test_a_worker_that_has_just_been_given_a_call_is_not_idle(desk, fleet):
    fleet.join("w1", WORK)
    (info,) = desk.catalog.workers()
    (call,) = desk.start(WORK)
    assert not desk.catalog.begin_drain(info, if_idle=True)
    fleet.take()
    fleet.finish(call)
    assert desk.catalog.begin_drain(info, if_idle=True)
    assert desk.list_audit().entries == []


def test_suspects_are_not_kept_waiting_for_a_worker_that_drains(desk, fleet):
    safe = spec(idempotent=True)
    ids = fleet.start(safe, safe)
    for name in ("first", "second"):
        fleet.join(name, safe, slots=2)
        fleet.take()
        fleet.crash(name)
    fleet.join("kept", safe, slots=2)
    fleet.take()
    assert json.loads(desk.redis.hget("tr:queues", "default"))["isolating"] == "kept"
    drain(desk, "kept")
    fleet.join("other", safe, slots=2)
    fleet.take()
    assert sorted(fleet.running) == ids

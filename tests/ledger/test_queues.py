import json
from datetime import UTC, datetime

import pytest
from celery import Celery
from kombu import Connection

from tests.ledger.desk import CRASHED, spec
from toolrelay.ledger.work import ASSIGNMENT_HEADER, BROKER_PREFIX, TASK_NAME
from toolrelay.records import WorkerInfo
from toolrelay.redis.errors import Conflict


def a_lease_later(desk):
    """Sweep, age what that sweep saw by one lease, and sweep again."""
    for _ in range(2):
        desk.redis.delete("tr:sweep")
        desk.turns.sweep()
        for head in desk.redis.zrange("tr:heads:default", 0, -1):
            desk.redis.zincrby("tr:heads:default", -3_600_000, head)


def join(desk, name, *tools, queues=("default",)):
    now, names = datetime.now(UTC), [tool.name for tool in tools]
    worker = WorkerInfo(
        name=name, queues=queues, pool="async", concurrency=4, tools=names, started_at=now
    )
    desk.catalog.register(worker, tools)


def test_the_envelope_says_what_celerys_own_send_task_says(desk, url):
    (id,) = desk.start(spec())
    options = {"global_keyprefix": BROKER_PREFIX}
    with Celery(broker=url, broker_transport_options=options, set_as_current=False) as app:
        app.send_task(TASK_NAME, [id], task_id=id, queue="default")
    with Connection(url, transport_options=options) as connection:
        ours, theirs = (connection.default_channel.basic_get("default", True) for _ in range(2))
    assert ours.decode() == theirs.decode()
    assert (ours.content_type, ours.content_encoding) == (
        theirs.content_type,
        theirs.content_encoding,
    )
    del ours.headers[ASSIGNMENT_HEADER]
    assert ours.headers.items() <= theirs.headers.items()
    for name in ("correlation_id", "delivery_mode", "priority", "delivery_info"):
        assert ours.properties[name] == theirs.properties[name]


def enclosures(desk):
    listed = reversed(desk.redis.lrange("tr:celery:default", 0, -1))
    return [json.loads(message)["headers"].get(ASSIGNMENT_HEADER) for message in listed]


def test_an_enclosed_assignment_is_the_one_that_a_worker_would_read(desk):
    arguments = '{"n": 12345678901234567890, "none": [], "text": "\\ud800 é/\\""}'
    (id,) = desk.start(spec(), arguments=arguments, context={"user": {"roles": []}})
    (enclosed,) = enclosures(desk)
    read = desk.attempts.read(id, {"work": "1"})
    assert (read.arguments, read.context) == (arguments, {"user": {"roles": []}})
    desk.redis.flushdb()
    assert enclosed is not None
    assert desk.attempts.read(id, {"work": "1"}, enclosed) == read


def test_nothing_is_enclosed_for_a_large_call_or_one_with_hooks_or_a_second_time(desk):
    desk.start(spec(), arguments=json.dumps({"text": "x" * 1024}))
    desk.start(spec(), context={"text": "x" * 1024})
    desk.start(spec("asks", approval=True), spec("once", dedupe=True))
    (id,) = desk.start(spec())
    desk.attempts.hand_over(id)
    assert [each is not None for each in enclosures(desk)] == [False] * 4 + [True, False]


@pytest.mark.parametrize("fate", ["started", "cancelled", "forgotten"])
def test_a_stale_enclosure_starts_and_ends_nothing(desk, fate):
    (id,) = desk.start(spec())
    (enclosed,), bid = enclosures(desk), desk.bid(id)
    if fate == "started":
        desk.claim(id)
    elif fate == "cancelled":
        desk.calls.cancel(id, tenant=None, by="someone")
    else:
        desk.redis.flushdb()
    assert desk.attempts.read(id, {"work": "another"}, enclosed) is None
    stale = desk.attempts.read(id, {"work": "1"}, enclosed)
    assert desk.attempts.claim(bid).stale
    assert desk.attempts.refuse(stale, CRASHED).stale


def test_a_mere_backlog_is_never_republished(desk):
    ids = desk.start(*[spec()] * 3)
    a_lease_later(desk)
    assert desk.messages() == ids


@pytest.mark.parametrize("popped", [1, 3])
def test_a_message_popped_and_never_claimed_is_republished_after_a_lease(desk, popped):
    ids = desk.start(*[spec()] * 3)
    desk.redis.rpop("tr:celery:default", popped)
    desk.turns.sweep()
    assert desk.messages() == ids[popped:]
    a_lease_later(desk)
    assert desk.messages() == ids[popped:] + ids[:popped]


def test_a_call_that_kills_every_worker_before_the_claim_ends(desk):
    (id,) = desk.start(spec())
    for _ in range(6):
        desk.redis.delete("tr:celery:default")
        a_lease_later(desk)
    call = desk.call(id)
    assert (call.status, call.error.type, call.in_doubt) == ("lost", "never_claimed", False)


def test_a_call_that_no_worker_starts_expires_and_its_message_is_dropped(desk):
    (id,) = desk.start(spec(queue_timeout=0))
    desk.turns.sweep()
    assert (desk.call(id).status, desk.messages()) == ("expired", [])


def test_handing_a_call_over_does_not_restart_its_clock(desk):
    (id,) = desk.start(spec())
    deadline = desk.deadline("call", id)
    for _ in range(4):
        desk.attempts.hand_over(id)
    assert desk.call(id).waiting_for == "worker"
    desk.fire("call", id)
    assert desk.deadline("call", id) == deadline


def test_a_worker_with_another_version_learns_the_calls_policy_and_whether_a_match_lives(desk):
    old = spec(version="old", approval=True)
    join(desk, "old", old)
    (id,) = desk.start(old)
    assert desk.attempts.read(id, {"work": "old"}).other_policy is None
    assert desk.attempts.read(id, {"work": "new"}).better_worker
    desk.catalog.deregister("old")
    assignment = desk.attempts.read(id, {"work": "new"})
    assert (assignment.better_worker, assignment.other_policy.approval) == (False, True)


def test_a_queues_tools_are_its_live_workers_or_else_the_last_known(desk):
    desk.catalog.publish([spec("early"), spec("report", queue="slow")])
    assert list(desk.catalog.read().tools) == ["early", "report"]
    join(desk, "w1", spec("a"), spec("b"))
    join(desk, "w2", spec("b", version="2"))
    catalog = desk.catalog.read()
    assert catalog.workers == {"a": 1, "b": 2}
    assert (list(catalog.tools), catalog.tools["b"].version) == (["a", "b", "report"], "2")
    assert desk.catalog.read() is catalog

    desk.fire("worker", "w1")
    assert (desk.catalog.heartbeat("w1"), desk.catalog.heartbeat("w2")) == (False, True)
    with pytest.raises(Conflict, match="live worker"):
        desk.catalog.forget("default")
    desk.catalog.deregister("w2")
    desk.catalog.forget("slow")
    assert list(desk.catalog.read().tools) == ["b"]


def test_a_queue_reports_its_depth_demand_and_capacity(desk):
    join(desk, "w1", spec())
    join(desk, "w2", spec(), queues=["default", "idle"])
    running, *_ = desk.start(*[spec()] * 3)
    desk.claim(running)
    shown = [json.loads(q.model_dump_json(exclude={"oldest_seconds"})) for q in desk.stats.queues()]
    assert shown == [
        {
            "name": "default",
            "depth": 2,
            "running": 1,
            "demand": 3,
            "workers": 2,
            "capacity": 8,
            "stuck": 0,
        },
        {
            "name": "idle",
            "depth": 0,
            "running": 0,
            "demand": 0,
            "workers": 1,
            "capacity": 4,
            "stuck": 0,
        },
    ]

import json
from collections import Counter

import pytest
from celery import Celery
from kombu import Connection

from tests.quick.ledger.desk import CRASHED, messages_of, spec
from toolrelay.ledger.work import ASSIGNMENT_HEADER, BROKER_PREFIX, TASK_NAME, Load, worker_queue
from toolrelay.redis.errors import Conflict


def join(desk, name, *tools, queues=("default",)):
    desk.register(name, *tools, slots=4, queues=queues)


def test_the_envelope_says_what_celerys_own_send_task_says(desk, url):
    join(desk, name := 'a "worker" \\ named é', spec())
    (id,), queue = desk.start(spec()), worker_queue(name)
    options = {"global_keyprefix": BROKER_PREFIX}
    with Celery(broker=url, broker_transport_options=options, set_as_current=False) as app:
        app.send_task(TASK_NAME, [id], task_id=id, queue=queue)
    with Connection(url, transport_options=options) as connection:
        ours, theirs = (connection.default_channel.basic_get(queue, True) for _ in range(2))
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
    listed = reversed(desk.redis.lrange(messages_of("w1"), 0, -1))
    return [json.loads(message)["headers"].get(ASSIGNMENT_HEADER) for message in listed]


def test_an_enclosed_assignment_is_the_one_that_a_worker_would_read(desk):
    join(desk, "w1", spec())
    arguments = '{"n": 12345678901234567890, "none": [], "text": "\\ud800 é/\\""}'
    (id,) = desk.start(spec(), arguments=arguments, context={"user": {"roles": []}})
    (enclosed,) = enclosures(desk)
    read = desk.attempts.read(id, {"work": "1"})
    assert (read.arguments, read.context) == (arguments, {"user": {"roles": []}})
    desk.redis.flushdb()
    assert enclosed is not None
    assert desk.attempts.read(id, {"work": "1"}, enclosed) == read


def test_nothing_is_enclosed_for_a_large_call_or_one_with_hooks_or_a_second_time(desk):
    desk.register("w1", spec(), spec("asks"), spec("once"), slots=10)
    desk.start(spec(), arguments=json.dumps({"text": "x" * 1024}))
    desk.start(spec(), context={"text": "x" * 1024})
    desk.start(spec("asks", approval=True), spec("once", dedupe=True))
    (id,) = desk.start(spec())
    desk.attempts.put_back(id, "w1")
    desk.catalog.heartbeat("w1", Load(10))
    assert [each is not None for each in enclosures(desk)] == [False] * 4 + [True, False]


@pytest.mark.parametrize("fate", ["started", "cancelled", "forgotten"])
def test_a_stale_enclosure_starts_and_ends_nothing(desk, fate):
    join(desk, "w1", spec())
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


def test_a_call_that_no_worker_starts_expires(desk):
    (id,) = desk.start(spec(queue_timeout=0))
    desk.turns.sweep()
    assert (desk.call(id).status, desk.ready()) == ("expired", [])


def test_a_worker_with_another_version_learns_the_calls_policy(desk):
    (id,) = desk.start(spec(version="old", approval=True))
    assert desk.attempts.read(id, {"work": "old"}).other_policy is None
    assert desk.attempts.read(id, {"work": "new"}).other_policy.approval


def test_new_runs_are_shared_between_versions_by_their_workers_slots(desk):
    renamed = spec(version="renamed").model_copy(update={"parameters": {"required": ["x"]}})
    desk.register("w1", renamed, spec("other"), slots=20)
    desk.register("w2", spec(version="old"), spec("other"), slots=30)
    desk.register("w3", spec(version="old"), slots=30)
    desk.register("w4", spec(version="new"), spec("added"), slots=20)
    catalog = desk.catalog.read()

    def shares(**how):
        offered = [catalog.for_new_run(**how).tools for _ in range(100)]
        assert {tuple(tools) for tools in offered} == {("added", "other", "work")}
        return Counter(tools["work"].version for tools in offered)

    assert shares() == pytest.approx({"renamed": 20, "old": 60, "new": 20}, abs=2)
    assert shares(has_arguments=True) == pytest.approx({"old": 75, "new": 25}, abs=2)
    for name in ("w1", "w2", "w3"):
        desk.catalog.deregister(name)
    catalog = desk.catalog.read()
    assert catalog.for_new_run() is catalog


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
    assert [bool(desk.catalog.heartbeat(name, Load(4))) for name in ("w1", "w2")] == [False, True]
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

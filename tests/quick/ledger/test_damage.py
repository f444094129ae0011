"""One bad record costs only itself, and is reported."""

import pytest

from tests.quick.ledger.desk import Desk, spec
from toolrelay.ledger.turns import Ending
from toolrelay.local.redis_server import RedisServer
from toolrelay.records import RunStatus

DAMAGE = ["not JSON", "[]", '{"id": 5}']


@pytest.fixture(scope="module")
def own_redis(tmp_path_factory):
    """The usual audit of a Redis would itself trip over what these tests leave."""
    with RedisServer(tmp_path_factory.mktemp("redis"), {"appendfsync": "no"}) as server:
        yield server


@pytest.fixture
def desk(own_redis):
    with Desk(own_redis.url) as desk:
        yield desk
        desk.redis.flushall()


def reported(desk):
    return {report.record for report in desk.stats.damaged()}


def sweep(desk):
    for _ in range(3):
        desk.turns.sweep()


@pytest.mark.parametrize(
    "key",
    [
        *("tool-counts:work", "by-second:work", "by-minute:work", "counted-tools", "run-counts"),
        *("running", "permits:work", "ready-runs", "index:calls", "damage"),
        *("ready-calls:default", "queues", "fair-line:default:all:normal:acme:-"),
    ],
)
def test_a_key_of_the_wrong_type_stops_no_transition_half_way(desk, key):
    (id,) = desk.start(spec(max_concurrency=1))
    desk.claim(id)
    desk.redis.set(f"tr:{key}", "a string")

    assert desk.finish(id).status == "succeeded"
    assert desk.deadline("call", id) is None
    (run,) = desk.turns.claim(1).runs
    desk.turns.commit(run, ending=Ending(status=RunStatus.COMPLETED))
    assert desk.run(id).status == "completed"
    assert desk.work(*desk.start(spec(max_concurrency=1))).status == "succeeded"
    if key != "damage":
        assert reported(desk) == {f"tr:{key}"}
        assert desk.redis.get(f"tr:damaged:tr:{key}") == "a string"


@pytest.mark.parametrize("text", [*DAMAGE, None])
def test_a_damaged_call_ends_in_doubt_and_its_run_and_its_permit_go_on(desk, text):
    tool = spec(max_concurrency=1)
    bad, held = desk.start(tool, tool)
    desk.claim(bad)
    assert desk.claim(held).waiting_for == "limit"
    run_id, key = bad.split(".")
    desk.redis.hdel(f"tr:run:{run_id}", f"call:{key}")
    if text:
        desk.redis.hset(f"tr:run:{run_id}", f"call:{key}", text)
    assert [call.id for call in desk.run(bad).calls] == [held]

    desk.fire("call", bad)
    sweep(desk)
    call = desk.call(bad)
    assert (call.status, call.in_doubt, call.error.type) == ("lost", True, "damaged_record")
    assert reported(desk) == {bad}
    desk.fire("held", "work")
    assert desk.work(held).status == "succeeded"
    assert [run.id for run in desk.turns.claim(5).runs] == [run_id]
    assert desk.stats.totals().open_calls == 0


@pytest.mark.parametrize("text", [*DAMAGE, None])
def test_a_damaged_run_hides_no_other_and_leaves_the_backlog(desk, text):
    bad, good = (desk.runs.create(desk.new_run()) for _ in range(2))
    if text:
        desk.redis.hset(f"tr:run:{bad}", "state", text)
    else:
        desk.redis.delete(f"tr:run:{bad}")

    assert [run.id for run in desk.list_runs().runs] == [good]
    assert [run.id for run in desk.turns.claim(5).runs] == [good]
    sweep(desk)
    assert reported(desk) == {bad}
    assert desk.stats.totals().open_runs == 1


def test_a_repeat_is_not_run_when_the_record_of_the_first_is_damaged(desk):
    first, repeat = desk.start(*[spec(dedupe=True)] * 2)
    desk.work(first)
    (key,) = desk.redis.keys("tr:dedupe:*")
    desk.redis.set(key, "not JSON")

    desk.claim(repeat)
    call = desk.call(repeat)
    assert (call.attempts, call.in_doubt, call.error.type) == ([], True, "damaged_record")
    assert reported(desk) == {key}


def test_a_trace_whose_events_are_gone_is_answered_and_goes_on(desk):
    (id,) = desk.start(spec())
    run_id = id.partition(".")[0]
    desk.redis.delete(f"tr:events:{run_id}")
    assert desk.runs.trace(run_id, tenant=None)[:2] == ([], False)

    desk.work(id)
    assert [(event.id, event.type) for event in desk.events(id)] == [
        (3, "call.started"),
        (4, "call.finished"),
    ]
    assert [event.id for event in desk.runs.trace(run_id, tenant=None, after=3).events] == [4]


def test_a_damaged_listing_hides_no_other_worker(desk):
    desk.register("good", spec())
    desk.redis.hset("tr:workers", "bad", "not JSON")
    assert [worker.name for worker in desk.catalog.workers()] == ["good"]
    assert list(desk.catalog.read().tools) == ["work"]
    assert [queue.workers for queue in desk.stats.queues()] == [1]

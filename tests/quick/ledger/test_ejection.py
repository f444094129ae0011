"""Setting aside a worker that fails a tool while others do not, and bringing it back."""

import random
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, RETRY, STOPPED, spec
from tests.quick.ledger.traffic import Traffic
from toolrelay.ledger.work import Grant
from toolrelay.records import BreakerPolicy
from toolrelay.records.policy import SessionPolicy

WORK, OTHER = spec(), spec("other")
SAFE = spec("safe", idempotent=True)
GUARDED = spec("guarded", breaker=BreakerPolicy(failure_rate=0.25, min_calls=8, cooldown=3600))
FORBIDDEN = replace(CRASHED, error_type="forbidden", harmless=True, final=True)


@pytest.fixture
def fleet(desk):
    return Traffic(desk)


def join(fleet, names, *broken, slots=10):
    for name in names:
        fleet.join(name, WORK, OTHER, SAFE, GUARDED, slots=slots)
    fleet.broken = set(broken)


def eject(fleet, tool=WORK):
    join(fleet, "abc", "a")
    assert fleet.send(tool, 21)["a"] == 5
    assert fleet.ejected() == {"a": [tool.name]}


def test_a_worker_is_ejected_for_the_one_tool_and_the_reason_has_the_counts(desk, fleet):
    eject(fleet)
    (ejection,) = desk.catalog.workers()[0].ejections
    assert ejection.reason == (
        "It failed work 5 times in a row, last with ValueError. "
        "On other workers, 16 attempts succeeded."
    )
    fleet.broken = set()
    assert fleet.send(OTHER, 9)["a"] > 0
    assert fleet.send(WORK, 9)["a"] == 0


@pytest.mark.parametrize("broken", ["a", "ab"])
def test_a_worker_that_fails_at_once_does_not_take_a_burst(desk, fleet, broken):
    join(fleet, "abcd", *broken)
    ids = [id for _ in range(5) for id in fleet.start(*[WORK] * 100)]
    assert len(fleet.fail_at_once()) <= 14 * len(broken)
    assert fleet.ejected() == {}  # Nothing shows yet that the others do better.

    for id in fleet.running:
        (attempt,) = desk.stored(id)["attempts"]
        desk.plant(id, attempts=[attempt | {"started_at": attempt["started_at"] - 60_000}])
    desk.fire("watch", "work")
    assert fleet.ejected() == {name: ["work"] for name in broken}
    assert desk.catalog.workers()[0].ejections[0].reason.endswith("calls of it went on running.")
    assert set(desk.ready()) <= set(ids)


def test_it_loses_its_unclaimed_calls_and_cannot_claim_one_whose_message_it_has(desk, fleet):
    join(fleet, "a", "a")
    ids = fleet.start(*[WORK] * 8)
    join(fleet, "b", "a", slots=1)
    popped = [desk.pop("a") for _ in range(7)]
    for id in popped[:5]:
        desk.claim(id, worker="a")
        desk.finish(id, CRASHED)
    assert (desk.messages("a"), len(desk.messages("b"))) == ([], 1)
    assert not any(isinstance(desk.claim(id, worker="a"), Grant) for id in popped[5:])
    for _ in range(3):
        fleet.finish(*fleet.take())
    assert [desk.call(id).status for id in ids[5:]] == ["succeeded"] * 3


def test_probes_come_one_at_a_time_after_growing_pauses_and_a_success_ends_them(desk, fleet):
    eject(fleet)
    pauses = []
    for _ in range(5):
        out = fleet.watch(WORK)["out"]["a"]
        pauses.append((out["probe_at"] - out["failed_at"]) / 1000)
        fleet.wait(WORK, pauses[-1])
        fleet.start(*[WORK] * 4)
        fleet.take()
        assert len(fleet.on("a")) == 1
        for id, worker in list(fleet.running.items()):
            fleet.finish(id, CRASHED if worker == "a" else DONE)
    assert pauses == [5, 10, 20, 30, 30]
    assert "It has failed 5 probes since." in desk.catalog.workers()[0].ejections[0].reason

    fleet.broken = set()
    fleet.wait(WORK, 30)
    assert fleet.send(WORK) == {"a": 1}
    assert fleet.ejected() == {}
    assert fleet.send(WORK, 9) == {"a": 3, "b": 3, "c": 3}


def test_a_probe_is_taken_from_the_backlog_when_the_others_stay_full(desk, fleet):
    eject(fleet)
    fleet.start(*[WORK] * 40)
    fleet.take()
    assert fleet.on("a") == []
    fleet.wait(WORK, 5)
    (probe,) = fleet.take()
    fleet.finish(probe)
    fleet.take()
    assert len(fleet.on("a")) == 10


def test_a_probe_that_never_starts_is_replaced(desk, fleet):
    eject(fleet)
    fleet.wait(WORK, 5)
    (id,) = fleet.start(WORK)
    assert desk.messages("a") == [id]
    desk.calls.cancel(id, tenant=None, by="test")
    fleet.wait(WORK, 0)
    assert fleet.send(WORK) == {"a": 1}


@pytest.mark.parametrize("others", [0, 30], ids=["with room", "from the backlog"])
def test_an_operators_retry_is_never_a_probe(desk, fleet, others):
    eject(fleet)
    failed = [call.id for call in desk.list_calls(tool="work").calls if call.status == "failed"]
    for _ in range(others):
        fleet.start(OTHER)
    fleet.take()
    for id in fleet.on("a"):
        fleet.finish(id)
    fleet.wait(WORK, 5)
    retries = [desk.calls.retry(id, tenant=None, by="ops").id for id in failed]
    fleet.wait(WORK, 0)
    fleet.take()
    while fleet.running:
        fleet.finish(next(iter(fleet.running)))
        fleet.take()
    assert len(retries) == 5
    assert {desk.call(id).attempts[0].worker for id in retries} <= {"b", "c"}
    assert fleet.send(WORK) == {"a": 1}


@pytest.mark.parametrize(("others", "expected"), [("b", "b"), ("", "a")])
def test_an_operators_retry_goes_to_another_worker_if_there_is_one(desk, fleet, others, expected):
    join(fleet, "a", "a")
    fleet.send(WORK)
    join(fleet, others, slots=1)
    (failed,) = desk.list_calls(tool="work").calls
    retry = desk.calls.retry(failed.id, tenant=None, by="ops")
    fleet.take()
    assert fleet.running == {retry.id: expected}


def test_a_retry_is_never_a_probe_and_a_failed_idempotent_probe_puts_off_the_others(desk, fleet):
    eject(fleet)
    fleet.send(SAFE, 21)
    assert fleet.ejected() == {"a": ["safe", "work"]}
    retried = next(call for call in desk.list_calls(tool="safe").calls if not call.ended)
    fleet.wait(SAFE, 2)
    desk.fire("call", retried.id)
    fleet.finish(*fleet.take())
    assert desk.call(retried.id).attempts[-1].worker != "a"

    assert fleet.send(SAFE) == {"a": 1}
    fleet.wait(WORK, 5)
    assert fleet.send(WORK)["a"] == 0
    fleet.wait(WORK, 45)
    assert fleet.send(WORK) == {"a": 1}


@pytest.mark.parametrize(("names", "broken", "most"), [("a", "a", 0), ("abcde", "abcd", 2)])
def test_at_most_half_of_a_tools_workers_are_ejected(fleet, names, broken, most):
    join(fleet, names, *broken)
    assert fleet.send(WORK, 60).total() == 60
    assert len(fleet.ejected()) == most


def test_it_comes_back_when_the_others_have_gone(desk, fleet):
    eject(fleet)
    for name in "bc":
        desk.catalog.deregister(name)
        del fleet.slots[name]
    assert fleet.send(WORK) == {"a": 1}
    desk.fire("watch", "work")
    assert fleet.ejected() == {}


@pytest.mark.parametrize("slots", [(10, 10, 10), (100, 10, 1), (10, 1)])
def test_an_outage_ejects_nobody_even_where_one_worker_meets_it_first(fleet, slots):
    for name, size in zip("abc", slots, strict=False):
        join(fleet, name, slots=size)
    fleet.send(WORK, 10)
    for _ in range(40):
        fleet.send(WORK, outcome=CRASHED)
        assert fleet.ejected() == {}
    fleet.send(WORK, 10)
    assert (fleet.ejected(), fleet.watch(WORK)["out"]) == ({}, {})


def test_an_ejected_worker_comes_back_when_all_the_others_fail_too(fleet):
    eject(fleet)
    fleet.send(WORK, 10, CRASHED)
    assert fleet.ejected() == {}


def test_timeouts_that_end_after_an_outage_eject_nobody(fleet):
    join(fleet, "abc")
    fleet.start(*[WORK] * 24)
    fleet.take()
    late = {name: fleet.on(name) for name in "abc"}
    fleet.send(WORK, 18, CRASHED)
    fleet.finish(late["b"].pop())
    for id in late["a"]:
        fleet.finish(id, CRASHED)
    assert fleet.watch(WORK)["out"] == {}


def test_one_customers_bad_input_ejects_nobody(fleet):
    join(fleet, "a", slots=100)
    join(fleet, "bc")
    for _ in range(4):
        fleet.send(WORK, 6, CRASHED, customer="clumsy")
        fleet.send(WORK, 3, customer="careful")
        assert fleet.ejected() == {}
    assert fleet.watch(WORK)["out"] == {}


def test_a_tool_that_fails_often_everywhere_ejects_nobody(fleet):
    join(fleet, "abc")
    draw = random.Random(1).random
    for _ in range(400):
        fleet.send(WORK, outcome=CRASHED if draw() < 0.5 else DONE)
        assert fleet.desk.catalog.ejections() == {}


@pytest.mark.parametrize("outcome", [FORBIDDEN, REFUSED, STOPPED])
def test_some_endings_are_not_held_against_a_worker(fleet, outcome):
    join(fleet, "a", slots=100)
    join(fleet, "b")
    assert fleet.send(WORK, 12, outcome) == {"a": 12}


def test_a_validator_that_raises_on_one_worker_ejects_it_too(desk, fleet):
    join(fleet, "a", slots=100)
    join(fleet, "b")
    for _ in range(5):
        fleet.start(WORK)
        desk.attempts.refuse(desk.attempts.read(desk.pop("a"), {"work": "1"}), CRASHED)
    assert fleet.send(WORK) == {"b": 1}
    assert fleet.ejected() == {"a": ["work"]}


def test_a_person_can_readmit_a_worker_and_it_then_stays(desk, fleet):
    eject(fleet)
    assert [desk.catalog.readmit("a", by="ada", tenant="acme") for _ in "12"] == [True, False]
    assert fleet.send(WORK, 30)["a"] == 10
    (entry,) = desk.list_audit().entries
    assert (entry.action, entry.worker, entry.by) == ("readmit", "a", "ada")


def test_an_ejection_outlasts_a_new_listing_but_not_a_restart(desk, fleet):
    eject(fleet)
    started_at = desk.catalog.workers()[0].started_at
    fleet.join("a", WORK, slots=10, started_at=started_at)
    assert fleet.beat("a")
    assert (fleet.send(WORK, 6)["a"], fleet.ejected()) == (0, {"a": ["work"]})
    fleet.join("a", WORK, slots=10)
    assert fleet.ejected() == {}
    fleet.send(WORK, 3)
    desk.fire("watch", "work")
    assert fleet.send(WORK, 30)["a"] >= 4
    assert fleet.ejected() == {"a": ["work"]}


def test_a_worker_comes_back_if_the_record_of_its_ejection_is_lost(desk, fleet):
    eject(fleet)
    desk.redis.delete("tr:watch:work")
    fleet.beat("a")
    assert fleet.send(WORK, 3)["a"] == 1


def test_nothing_is_kept_of_a_tool_that_has_not_failed_lately(desk, fleet):
    join(fleet, "ab")
    fleet.send(WORK, 4)
    assert desk.redis.keys("tr:watch:*") == []
    fleet.send(WORK, outcome=CRASHED)
    stored = desk.redis.hget("tr:watch:work", "")
    desk.redis.hset("tr:watch:work", "", stored.replace('"failed_at":1', '"failed_at":'))
    desk.fire("watch", "work")
    assert (desk.redis.keys("tr:watch:*"), desk.deadline("watch", "work")) == ([], None)


def is_open(desk):
    return desk.catalog.states(["guarded"])["guarded"].breaker_open


@pytest.mark.parametrize("slots", [10, 100])
def test_one_workers_failures_never_open_a_breaker(desk, fleet, slots):
    join(fleet, "a", slots=slots)
    join(fleet, "bc", "a")
    assert fleet.send(GUARDED, 30).total() == 30
    desk.catalog.readmit("a", by="ada", tenant="acme")
    assert fleet.send(GUARDED, 30).total() == 30
    assert not is_open(desk)


def test_the_death_of_one_of_two_workers_opens_no_breaker(desk, fleet):
    join(fleet, "ab")
    fleet.start(*[GUARDED] * 20)
    fleet.take()
    desk.fire("worker", "a")
    fleet.crash("a")
    assert len(desk.list_calls(status="lost").calls) == 10
    assert not is_open(desk)


@pytest.mark.parametrize("slots", [(10,), (10, 10, 10), (100, 10)])
def test_failures_everywhere_open_a_breaker(desk, fleet, slots):
    for name, size in zip("abc", slots, strict=False):
        join(fleet, name, slots=size)
    fleet.send(GUARDED, 9, CRASHED)
    assert is_open(desk)


@pytest.mark.parametrize(("pause_limit", "ejected"), [(True, {}), (False, {"a": ["work"]})])
def test_a_services_rate_limit_ejects_nobody_but_another_retry_does(fleet, pause_limit, ejected):
    join(fleet, "a")
    join(fleet, "b", slots=1)
    later = replace(RETRY, retry_after=3600, pause_limit=pause_limit)
    assert fleet.send(WORK, 5, later) == {"a": 5}
    fleet.send(WORK)
    assert fleet.ejected() == ejected


def test_a_refusal_of_one_caller_opens_no_breaker_but_a_revoked_key_does(desk, fleet):
    join(fleet, "a")
    fleet.send(GUARDED, 10, FORBIDDEN)
    assert not is_open(desk)
    fleet.send(GUARDED, 8, replace(FORBIDDEN, error_type="unauthorized"))
    assert is_open(desk)


TAB = SessionPolicy(name="tab", idle=900, per_worker=100)
CLICK = spec("click", session=TAB)


def test_a_worker_keeps_its_sessions_and_gets_a_new_one_only_as_a_probe(desk, fleet):
    for name in "ab":
        fleet.join(name, CLICK, slots=10)
    (owner,) = fleet.send(CLICK, conversation_id="kept")
    fleet.broken = {owner}
    assert fleet.send(CLICK, 20)[owner] < 7
    fleet.send(CLICK, 5, conversation_id="kept")
    fleet.send(CLICK)
    assert fleet.ejected() == {owner: ["click"]}
    assert fleet.send(CLICK, conversation_id="kept") == {owner: 1}

    fleet.broken = set()
    assert owner not in fleet.send(CLICK, 5)
    fleet.wait(CLICK, 5)
    assert (fleet.send(CLICK), fleet.ejected()) == ({owner: 1}, {})

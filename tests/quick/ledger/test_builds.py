"""Trials, withdrawal, and what a person decides about a build."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, spec
from tests.quick.ledger.traffic import Traffic
from toolrelay.records.policy import SessionPolicy

WORK, OTHER = spec(), spec("other")
OLD, NEW = spec(version="old"), spec(version="new")


@pytest.fixture
def fleet(desk):
    return Traffic(desk)


def deploy(fleet, *broken, old=WORK, new=WORK, slots=10):
    fleet.join("old", old, build="v1", slots=slots)
    fleet.join("new", new, build="v2", slots=slots)
    fleet.broken = set(broken)


def withdraw(fleet):
    deploy(fleet, "new")
    fleet.send(WORK, 45)
    assert fleet.states() == {"v2": "withdrawn", "v1": "active"}


def leave(fleet, name):
    fleet.desk.catalog.deregister(name)
    del fleet.slots[name]


def overrule(desk, name, state):
    return desk.builds.overrule(name, state, by="ada", tenant="acme")


def versions_of_new_runs(desk):
    catalog = desk.catalog.read()
    return Counter(catalog.for_new_run().tools["work"].version for _ in range(100))


def test_a_new_build_gets_a_tenth_of_the_calls_and_whatever_the_old_has_no_room_for(desk, fleet):
    deploy(fleet)
    assert fleet.states() == {"v2": "trial", "v1": "active"}
    assert 9 <= fleet.send(WORK, 100)["new"] <= 11
    assert "It failed 0 of 1" in desk.builds.list()[0].reason
    fleet.start(*[WORK] * 30)
    fleet.take()
    assert Counter(fleet.running.values()) == {"old": 10, "new": 10}


def test_a_trial_ends_after_100_attempts(desk, fleet):
    deploy(fleet)
    fleet.start(*[WORK] * 130)
    for _ in range(100):
        assert fleet.states()["v2"] == "trial"
        fleet.take()
        fleet.finish(fleet.on("new")[0])
    assert fleet.states()["v2"] == "active"
    assert desk.builds.list()[0].reason.startswith("It passed its trial. It failed 0 of 100 ")


def test_a_trial_ends_after_five_minutes_and_the_build_is_still_judged(desk, fleet):
    deploy(fleet, "new")
    record = json.loads(desk.redis.hget("tr:builds", "v2"))
    desk.redis.hset("tr:builds", "v2", json.dumps(record | {"since": record["since"] - 300_000}))
    assert fleet.states()["v2"] == "active"
    assert fleet.send(WORK, 10) == {"old": 5, "new": 5}
    assert fleet.states()["v2"] == "withdrawn"


@pytest.mark.parametrize("way", ["leaves", "drains", "crashes"])
def test_a_trial_ends_when_the_older_build_has_gone_and_going_back_needs_none(desk, fleet, way):
    deploy(fleet)
    if way == "drains":
        desk.catalog.drain("old", by="ada", tenant="acme")
    else:
        fleet.crash("old") if way == "crashes" else leave(fleet, "old")
    assert [(b.name, b.state) for b in desk.builds.list()] == [("v2", "active")]
    fleet.join("back", WORK, build="v1", slots=10)
    assert fleet.states() == {"v2": "active", "v1": "active"}
    assert [deploy.build for deploy in desk.builds.deploys()] == ["v1", "v2", "v1"]


def test_a_restart_is_no_deploy_and_a_build_of_other_tools_has_no_trial(desk, fleet):
    for _ in range(2):
        fleet.join("old", WORK, build="v1")
        fleet.join("gpu", spec("paint", queue="gpu"), build="g1", queues=["gpu"])
    fleet.join("beside", OTHER, build="o1")
    assert set(fleet.states().values()) == {"active"}
    deploys = [(deploy.build, *deploy.queues) for deploy in desk.builds.deploys()]
    assert deploys == [("o1", "default"), ("g1", "gpu"), ("v1", "default")]


def test_a_withdrawn_build_gets_nothing_and_fails_its_health_check_while_another_serves(
    desk, fleet
):
    withdraw(fleet)
    build = desk.builds.list()[0]
    assert (build.tool, build.workers) == ("work", 1)
    assert "4 of 4 attempts (100%) at work, while older builds failed 0 of 41." in build.reason
    assert [fleet.beat(name).withdrawn for name in ("old", "new")] == [False, True]
    assert desk.register("late", WORK, build="v2")
    fleet.start(*[WORK] * 15)
    fleet.take()
    assert set(fleet.running.values()) == {"old"}

    leave(fleet, "old")
    assert not fleet.beat("new").withdrawn
    assert {fleet.running[id] for id in fleet.take()} == {"new"}
    fleet.join("fixed", WORK, build="v3")
    assert fleet.states() == {"v3": "active", "v2": "withdrawn"}
    assert fleet.beat("new").withdrawn


def test_a_withdrawn_build_loses_its_unclaimed_calls_and_keeps_tools_that_only_it_has(desk, fleet):
    fleet.join("old", WORK, build="v1")
    fleet.join("new", WORK, OTHER, build="v2", slots=5)
    *_, own = desk.start(WORK, WORK, WORK, OTHER)
    assert len(desk.messages("new")) == 3
    overrule(desk, "v2", "withdrawn")
    assert desk.messages("new") == [own]


def test_a_withdrawn_builds_idle_slots_are_not_those_kept_for_new_customers(desk, fleet):
    deploy(fleet)
    overrule(desk, "v2", "withdrawn")
    fleet.start(*[WORK] * 20, customer="bulk", low_priority=True)
    assert len(fleet.take()) == 9
    assert fleet.send(WORK, customer="newcomer") == {"old": 1}


@pytest.mark.parametrize("restarts_in_place", [True, False])
def test_a_withdrawal_is_forgotten_with_the_builds_last_worker(fleet, restarts_in_place):
    withdraw(fleet)
    if not restarts_in_place:
        leave(fleet, "new")
    fleet.join("new", WORK, build="v2", slots=10)
    assert fleet.states()["v2"] == "trial"


def test_a_build_is_withdrawn_when_all_its_workers_are_ejected(desk, fleet):
    deploy(fleet, "new")
    fleet.start(*[WORK] * 40)
    fleet.fail_at_once()
    assert fleet.states()["v2"] == "trial"
    fleet.finish(fleet.on("old")[0])
    assert fleet.states()["v2"] == "withdrawn"
    assert desk.builds.list()[0].reason.startswith("All its workers were ejected for work.")


def test_an_outage_withdraws_nothing(fleet):
    deploy(fleet)
    fleet.send(WORK, 50)
    for outcome in [CRASHED] * 60 + [None] * 20:
        fleet.send(WORK, outcome=outcome)
        assert fleet.states()["v2"] == "trial"


@pytest.mark.parametrize(("successes_between", "ends_as"), [(0, "trial"), (30, "withdrawn")])
def test_a_build_that_only_met_an_outage_first_is_put_back(desk, fleet, successes_between, ends_as):
    withdraw(fleet)
    fleet.send(WORK, successes_between)
    fleet.send(WORK, 5, CRASHED)
    assert fleet.states()["v2"] == fleet.states()["v2"] == ends_as


def test_a_build_is_not_blamed_for_having_had_more_of_the_calls_in_a_bad_spell(desk, fleet):
    deploy(fleet)
    fleet.send(WORK, 200)
    fleet.start(*[WORK] * 120)
    for number in range(50):
        fleet.take()
        for name in ("old", "new"):
            fleet.finish(fleet.on(name)[0], CRASHED if number % 3 else DONE)
        assert fleet.states()["v2"] == "trial"


def test_one_customers_bad_input_withdraws_nothing_even_if_only_the_new_build_gets_it(fleet):
    deploy(fleet, slots=3)
    fleet.send(WORK, 50, customer="careful")
    fleet.start(*[WORK] * 3, customer="careful")
    fleet.take()
    while fleet.on("new"):
        fleet.finish(fleet.on("new")[0])
        fleet.start(WORK, customer="careful")
        fleet.take()
    assert fleet.send(WORK, 5, CRASHED, customer="clumsy") == {"new": 5}
    fleet.finish(fleet.on("old")[0])
    assert (fleet.states()["v2"], fleet.ejected()) == ("trial", {})


def test_a_killed_worker_is_not_held_against_its_build(desk, fleet):
    deploy(fleet)
    fleet.send(WORK, 50)
    fleet.start(*[WORK] * 20)
    fleet.take()
    fleet.join("another", WORK, build="v2")
    for id in fleet.on("new"):
        desk.fire("call", id)
    assert fleet.states()["v2"] == "trial"


def test_a_build_whose_calls_crash_its_workers_is_withdrawn(desk, fleet):
    fleet.join("old", WORK, build="v1")
    for number in range(4):
        fleet.join(f"new{number}", WORK, build="v2")
    while len(fleet.slots) > 2:
        fleet.start(WORK)
        (id,) = fleet.take()
        if (worker := fleet.running[id]) == "old":
            fleet.finish(id)
        else:
            desk.fire("worker", worker)
            fleet.crash(worker)
    assert fleet.states()["v2"] == "withdrawn"


def test_a_person_overrules_either_way_and_that_is_audited_once(desk, fleet):
    withdraw(fleet)
    assert [overrule(desk, "v2", "active") for _ in "12"] == [True, False]
    assert fleet.send(WORK, 8)["new"] == 4
    assert fleet.states()["v2"] == "active"
    assert overrule(desk, "v1", "withdrawn")
    assert fleet.send(WORK, 8, CRASHED) == {"new": 8}
    assert [b.reason for b in desk.builds.list()] == ["Promoted by ada.", "Withdrawn by ada."]
    assert not overrule(desk, "v9", "active")
    entries = [(entry.action, entry.build, entry.by) for entry in desk.list_audit().entries]
    assert entries == [("withdraw", "v1", "ada"), ("promote", "v2", "ada")]


def test_a_verdict_on_a_build_that_has_since_changed_is_dropped(desk, fleet):
    deploy(fleet)
    verdict = {"name": "v2", "state": "withdrawn", "reason": "", "since": 1}
    assert not desk.wait(desk.ledger.builds._scripts.run("set_build_state", **verdict))


def test_new_runs_get_a_new_definition_within_the_trials_share(desk, fleet):
    deploy(fleet, old=OLD, new=NEW)
    assert 9 <= versions_of_new_runs(desk)["new"] <= 11

    fleet.start(*[OLD] * 11)
    assert 48 <= versions_of_new_runs(desk)["new"] <= 52
    while ids := fleet.take():
        for id in ids:
            fleet.finish(id)
    fleet.beat("new")
    assert 9 <= versions_of_new_runs(desk)["new"] <= 11

    overrule(desk, "v2", "withdrawn")
    assert versions_of_new_runs(desk) == {"old": 100}
    assert fleet.send(NEW) == {"old": 1}


def test_what_is_kept_of_builds_that_have_gone_is_bounded(desk, fleet):
    for number in range(60):
        fleet.join("w", WORK, build=f"v{number}")
        fleet.send(WORK)
    assert desk.redis.hlen("tr:builds") == len(desk.redis.keys("tr:build-counts:*")) == 51
    totals = desk.builds.totals(3)
    assert (len(totals), totals["v59"]) == (3, {("work", "succeeded"): 1})
    assert desk.redis.keys("tr:comparisons:*") == []


def test_new_sessions_follow_the_trial_and_only_a_stateless_one_leaves_a_withdrawn_build(
    desk, fleet
):
    query = spec("query", session=SessionPolicy(name="db", idle=900, per_worker=100, parallel=True))
    deploy(fleet, old=query, new=query)
    owners = {f"c{n}": next(iter(fleet.send(query, customer=f"c{n}"))) for n in range(30)}
    stateful, stateless, *others = [name for name, worker in owners.items() if worker == "new"]
    assert len(others) <= 2
    fleet.send(query, outcome=replace(DONE, session="stateless"), customer=stateless)
    overrule(desk, "v2", "withdrawn")
    assert fleet.send(query, customer=stateful) == {"new": 1}
    assert fleet.send(query, customer=stateless) == {"old": 1}


def test_damaged_counts_keep_no_call_from_ending_and_start_again(desk, fleet):
    deploy(fleet, "new")
    desk.redis.hset("tr:comparisons:v2", "work", '{"name": "work"}')
    desk.redis.hset("tr:watch:work", "", '{"name": ""}')
    fleet.send(WORK, 60)
    assert {call.status for call in desk.list_calls(limit=60).calls} == {"succeeded", "failed"}
    assert {each.record for each in desk.stats.damaged()} == {"tr:comparisons:v2", "tr:watch:work"}
    assert fleet.states()["v2"] == "withdrawn"


def test_a_withdrawn_build_adds_no_capacity_unless_it_is_all_that_a_queue_has(desk, fleet):
    def capacity():
        [queue] = desk.stats.queues()
        return queue.capacity

    deploy(fleet)
    assert capacity() == 20
    overrule(desk, "v2", "withdrawn")
    assert capacity() == 10
    leave(fleet, "old")
    assert capacity() == 10

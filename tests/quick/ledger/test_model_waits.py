"""Runs that wait for a model: for its limits, or for the end of its outage."""

import json
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import spec
from toolrelay.config.models import ModelConfig
from toolrelay.ledger.model_waits import Failure, ModelPolicy
from toolrelay.ledger.toolsets import Toolset
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.turns import Ending, Response, SentRequest
from toolrelay.records import ErrorInfo, RunStatus, Usage

DOWN = Failure(error=ErrorInfo(type="model_server_error", message="503"), outage=True, delay=600)
TOLD_TO_OTHERS = ErrorInfo(
    type="model_server_error",
    message="The model a is down: requests to it fail with model_server_error.",
)
DONE = Ending(status=RunStatus.COMPLETED)


class Fleet:
    """Plays the orchestrators. Nothing happens by the clock within a test."""

    def __init__(self, desk):
        self.desk, self.policy = desk, ModelPolicy(retry_seconds=3600)

    def configure(self, **models):
        configs = {n: ModelConfig(name=n, model=n, server=None, **o) for n, o in models.items()}
        self.policy = replace(self.policy, models=configs)

    def start(self, count=1, model="a", **fields):
        plan = Plan(tools=[], model=model)
        return [self.desk.runs.create(self.desk.new_run(plan=plan, **fields)) for _ in range(count)]

    def claim(self, limit=1000):
        runs, more = [], True
        while more and len(runs) < limit:
            found, _, more = self.desk.turns.claim(limit - len(runs), policy=self.policy)
            runs += found
        return runs

    def answer(self, runs):
        response = Response(duration_ms=1, usage=Usage(), finish_reason="stop")
        for run in runs:
            assert self.desk.turns.commit(run, response=response, ending=DONE)

    def fail(self, runs, failure=DOWN):
        for run in runs:
            assert self.desk.turns.commit(run, failure=failure)

    def set_probe_time(self, at, model="a", field="probe_at"):
        gate = json.loads(self.desk.redis.hget("tr:model-gates", model))
        self.desk.redis.hset("tr:model-gates", model, json.dumps(gate | {field: at}))

    def take_down(self):
        self.start(3)
        self.fail(self.claim())
        self.set_probe_time(2**43)

    def probe(self):
        self.set_probe_time(0)
        self.desk.fire("model", "a")
        return self.claim()

    def states(self):
        return {model.name: (model.down, model.waiting) for model in self.desk.stats.models()}


@pytest.fixture
def fleet(desk):
    return Fleet(desk)


def test_a_model_that_is_down_gets_probes_and_then_a_doubling_load(fleet, desk):
    fleet.take_down()
    waiting, (other,) = fleet.start(500), fleet.start(model="b")
    assert [run.id for run in fleet.claim()] == [other]
    assert fleet.states() == {"a": (True, 503)}
    run = desk.run(waiting[0])
    assert (run.status, run.waiting_for) == ("running", "model")
    assert run.waiting_because == TOLD_TO_OTHERS
    assert desk.types(run.id) == ["run.created", "model.waiting"]

    (probe,) = fleet.probe()
    fleet.fail([probe])
    (probe,) = asking = fleet.probe()
    rounds = []
    while asking:
        fleet.answer(asking)
        desk.fire("model", "a")
        rounds.append(len(asking := fleet.claim()))
    assert rounds == [8, 16, 32, 64, 128, 250, 0]
    assert fleet.states() == {"a": (False, 4)}  # Those that failed are still backing off.


def test_one_run_that_keeps_failing_holds_up_no_other(fleet, desk):
    (poisoned,) = fleet.start()
    for _ in range(5):
        fleet.fail(fleet.claim(), replace(DOWN, retry_after=600))
        assert fleet.claim() == []
        desk.plant(poisoned, tries=desk.stored(poisoned)["tries"] | {"not_before": {}})
        desk.fire("wait", poisoned)
    fleet.start(20)
    assert len(fleet.claim()) == 21


def end_backoff(desk, ids):
    for id in ids:
        desk.plant(id, tries=desk.stored(id)["tries"] | {"not_before": {}})
        desk.fire("wait", id)


def poison(fleet, desk, count=30):
    """Prompts that the model always fails. They have opened its breaker, and wait to try again."""
    ids = fleet.start(count)
    fleet.fail(fleet.claim())
    fleet.set_probe_time(2**43)
    fleet.claim()
    end_backoff(desk, ids)
    assert fleet.claim() == []
    return ids


def test_a_probe_goes_to_a_run_that_has_not_failed(fleet, desk):
    poison(fleet, desk)
    good = fleet.start()
    assert fleet.claim() == []
    assert [run.id for run in fleet.probe()] == good


def test_probes_by_runs_that_have_failed_delay_no_newcomer(fleet, desk):
    poison(fleet, desk)
    (probe,) = fleet.probe()
    fleet.fail([probe])
    good = fleet.start()
    assert [run.id for run in fleet.claim()] == good


def test_runs_that_have_failed_probe_one_at_a_time_and_leave_a_place_free(fleet, desk):
    """As when their prompts hang until they time out."""
    poison(fleet, desk)
    asking = fleet.probe()
    fleet.set_probe_time(2**43, field="retry_at")
    assert (len(asking), fleet.probe()) == (1, [])
    for _ in range(3):
        fleet.set_probe_time(0, field="retry_at")
        asking += fleet.probe()
    assert len(asking) == 2
    good = fleet.start()
    assert [run.id for run in fleet.claim()] == good


def test_a_good_prompt_does_not_wait_behind_bad_ones_that_were_never_sent(fleet):
    fleet.take_down()
    fleet.start(27)
    good = fleet.start()
    fleet.claim()
    assert [run.id for run in fleet.probe()] == good


def test_nor_behind_those_that_were_waiting_for_its_limit(fleet):
    fleet.configure(a={"max_concurrency": 3})
    fleet.start(30)
    good = fleet.start()
    fleet.fail(fleet.claim())
    fleet.set_probe_time(2**43)
    fleet.claim()
    assert [run.id for run in fleet.probe()] == good


def test_one_customers_bad_prompts_do_not_take_every_probe(fleet):
    fleet.take_down()
    good = fleet.start(customer="ana")
    fleet.start(30, customer="ben")
    fleet.claim()
    probes = []
    for _ in range(2):
        probes += fleet.probe()
        fleet.fail(probes[-1:])
    assert good[0] in [run.id for run in probes]


def test_bad_prompts_that_fail_again_do_not_open_the_breaker_again(fleet, desk):
    bad = poison(fleet, desk)
    fleet.start()
    fleet.claim()
    fleet.answer(fleet.probe())
    failed = []
    for _ in range(4):
        desk.fire("model", "a")
        fleet.fail(runs := fleet.claim())
        failed += [run.id for run in runs]
    assert sorted(failed) == sorted(bad)
    fleet.start(5)
    assert len(fleet.claim()) == 5


def test_a_wait_that_a_server_asks_of_several_runs_holds_for_the_fleet(fleet, desk):
    fleet.start(3)
    fleet.fail(fleet.claim(), replace(DOWN, retry_after=600))
    (state,) = desk.stats.models()
    assert state.probe_at - 1000 * state.since.timestamp() >= 600_000


def test_a_run_gives_up_with_the_models_error_when_its_time_is_over(fleet, desk):
    fleet.take_down()
    (id,) = fleet.start()
    fleet.claim()
    desk.plant(id, tries=desk.stored(id)["tries"] | {"give_up_at": 0})
    desk.fire("wait", id)
    (run,) = fleet.claim()
    assert (run.asking, run.tries.error) == (None, TOLD_TO_OTHERS)


def test_the_servers_message_stays_with_the_runs_that_got_it(fleet, desk):
    ids = fleet.start(3)
    fleet.fail(
        fleet.claim(), replace(DOWN, error=ErrorInfo(type="model_quota", message="a prompt"))
    )
    fleet.claim()
    assert {desk.run(id).waiting_because.message for id in ids} == {"a prompt"}
    (state,) = desk.stats.models()
    assert state.error.type == "model_quota"
    assert "a prompt" not in state.error.message
    assert any(id in state.error.message for id in ids)


@pytest.mark.parametrize(("extend", "waits"), [(True, True), (False, False)])
def test_only_the_default_patience_stretches_to_a_servers_own_wait(fleet, extend, waits):
    fleet.policy = ModelPolicy(retry_seconds=0, extend=extend)
    fleet.start()
    fleet.fail(fleet.claim(), replace(DOWN, retry_after=600))
    assert [run.asking for run in fleet.claim()] == ([] if waits else [None])


def test_a_fallback_is_asked_at_once_and_directly_while_the_first_is_down(fleet):
    fleet.configure(a={"fallback": ("b",)}, b={"fallback": ("c",)}, c={})
    fleet.start(3)
    fleet.fail(fleet.claim(), replace(DOWN, falls_back=True))
    fleet.set_probe_time(2**43)
    fleet.start()
    runs = fleet.claim()
    assert [run.asking for run in runs] == ["b"] * 4
    fleet.fail(runs)
    assert fleet.claim() == []  # Fallbacks do not chain.


def test_an_unusable_reply_is_asked_for_again_from_the_same_model(fleet):
    fleet.configure(a={"fallback": ("b",)}, b={})
    fleet.start()
    fleet.fail(fleet.claim(), replace(DOWN, outage=False, stay=True))
    assert (fleet.claim(), fleet.states()) == ([], {"a": (False, 1)})


@pytest.mark.parametrize("how", ["answer", "cancel", "lapse", "release"])
def test_max_concurrency_holds_and_a_place_is_freed_however_a_step_ends(fleet, desk, how):
    fleet.configure(a={"max_concurrency": 2, "fallback": ("b",)}, b={})
    ids = fleet.start(5)
    first, _ = fleet.claim()
    assert desk.run(ids[-1]).waiting_because.type == "model_busy"
    {
        "answer": lambda: fleet.answer([first]),
        "cancel": lambda: desk.runs.cancel(first.id, tenant=None),
        "lapse": lambda: desk.fire("run", first.id),
        "release": lambda: desk.turns.release(first),
    }[how]()
    fleet.start()  # A newcomer does not jump the line.
    desk.fire("model", "a")
    assert [(run.asking, run.id in ids) for run in fleet.claim()] == [("a", True)]


def test_a_rate_limit_counts_requests_and_not_those_under_way(fleet, desk):
    fleet.configure(a={"rate_limit": "3/h"})
    fleet.start(5)
    fleet.answer(runs := fleet.claim())
    desk.fire("model", "a")
    assert (len(runs), fleet.claim()) == (3, [])
    desk.redis.delete("tr:model-starts:a")
    desk.fire("model", "a")
    assert len(fleet.claim()) == 2


def test_cancelled_runs_leave_nothing_of_their_wait(fleet, desk):
    fleet.configure(a={"max_concurrency": 1})
    ids = fleet.start(4)
    fleet.claim()
    for id in ids:
        desk.runs.cancel(id, tenant=None)
    desk.fire("model", "a")
    assert desk.redis.keys("tr:model-*") == []
    assert {member.split(":")[0] for member in desk.redis.zrange("tr:deadlines", 0, -1)} == {
        "purge"
    }


def test_a_step_that_asks_no_model_needs_no_slot(fleet, desk):
    fleet.start()
    (id,) = desk.start(spec())
    desk.work(id)
    assert [run.id for run in desk.turns.claim(0, endings=8).runs] == [id.partition(".")[0]]


def test_a_list_of_tools_is_stored_once_and_goes_with_its_last_run(fleet, desk):
    toolset, ids = Toolset({"work": spec()}), fleet.start(2)
    for run in fleet.claim():
        desk.turns.commit(run, request=SentRequest(how=None, toolset=toolset), ending=DONE)
    desk.fire("purge", ids[0])
    assert desk.wait(desk.ledger.toolsets.read(toolset.digest)).tools == toolset.tools
    desk.fire("purge", ids[1])
    assert desk.redis.keys("tr:toolset:*") == []

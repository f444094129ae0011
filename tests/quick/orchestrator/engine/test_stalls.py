"""A step whose lease has gone: revoked during a stall, or spent by the step's own commit."""

import asyncio
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from tests.quick.ledger.desk import Desk
from toolrelay.config.settings import Settings
from toolrelay.orchestrator.engine.runner import Runner
from toolrelay.orchestrator.engine.step import Stepper
from toolrelay.orchestrator.providers import Models
from toolrelay.testing import RawReply, ScriptedModel, ToolCall


@pytest.mark.parametrize("revoked", [True, False])
def test_after_a_stall_the_model_is_asked_only_if_the_lease_still_holds(redis_url, revoked):
    async def step(run):
        settings = Settings(OPENAI_BASE_URL=model.url)
        models = Models(settings)
        await Stepper(settings, desk.ledger, models).step(run, await desk.ledger.catalog.read())
        await models.close()

    with Desk(redis_url) as desk, ScriptedModel(["Done"]) as model:
        desk.runs.create(desk.new_run())
        (run,) = desk.turns.claim(1).runs
        if revoked:
            desk.fire("run", run.id)
        desk.wait(step(replace(run, asked_at=run.asked_at - 60)))
        assert (len(model.requests), desk.run(run.id).ended) == (not revoked, not revoked)


@pytest.mark.parametrize(
    ("reply", "last_line"),
    [
        ("Done", "run.finished"),
        (RawReply(status=401), "run.finished"),
        (ToolCall("unknown"), "call.finished"),
    ],
    ids=["an answer", "a failure", "a call"],
)
def test_a_renewal_that_overtakes_the_reply_to_a_commit_cuts_nothing_off(
    redis_url, monkeypatch, reply, last_line
):
    async def serve_one_step():
        ready, found_lost, turns = asyncio.Event(), asyncio.Event(), desk.ledger.turns
        real_commit, real_renew = turns.commit, turns.renew

        async def commit(run, **changes):
            committed = await real_commit(run, **changes)
            await found_lost.wait()
            return committed

        async def renew(runs):
            if lost := await real_renew(runs):
                found_lost.set()
            return lost

        monkeypatch.setattr(turns, "commit", commit)
        monkeypatch.setattr(turns, "renew", renew)
        settings = Settings(OPENAI_BASE_URL=model.url, lease_seconds=1)
        models = Models(settings)
        stepper = Stepper(settings, desk.ledger, models)
        runner = Runner(settings, desk.ledger, stepper, models.policy, ready)
        jobs = [asyncio.create_task(job()) for job in (runner.take_runs, runner.renew_leases)]
        ready.set()
        await found_lost.wait()
        await runner.drain()
        for job in jobs:
            job.cancel()
        await asyncio.wait(jobs)
        await models.close()

    with Desk(redis_url) as desk, ScriptedModel([reply]) as model, capture_logs() as lines:
        desk.runs.create(desk.new_run())
        desk.wait(serve_one_step())
    assert lines[-1]["event"] == last_line

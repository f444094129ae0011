"""A step whose lease was revoked while its orchestrator could not renew it."""

from dataclasses import replace

import pytest

from tests.quick.ledger.desk import Desk
from toolrelay.config.settings import Settings
from toolrelay.orchestrator.engine.step import Stepper
from toolrelay.orchestrator.providers import Models
from toolrelay.testing import ScriptedModel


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

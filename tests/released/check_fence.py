"""Once a process of today's has started, a release's processes take no more work.

Those of format 1 are fenced off, and finish what they hold. Later ones exit.

That something does not happen cannot be waited for. Each such check gives it `CHANCE` seconds, and
then shows that the same work goes on as soon as a process of today's is there to do it.
"""

import pytest

from tests.released.releases import TODAY
from tests.released.shop import Shop, question
from tests.waiting import wait_for
from toolrelay import ToolrelayError

pytestmark = pytest.mark.timeout(900)

LEASE = 4
CHANCE = 2 * LEASE


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path, {"TOOLRELAY_LEASE_SECONDS": str(LEASE)}) as shop:
        yield shop


def after_a_chance(api, run_or_call_id):
    return api.read(f"/v1/runs/{run_or_call_id.partition('.')[0]}?wait={CHANCE}")


def test_an_old_worker_reports_the_call_that_it_holds_and_claims_no_more(shop, first_release):
    old_orchestrator = shop.orchestrator(first_release, "old-orchestrator")
    old_worker = shop.shop_worker(first_release, "old-worker")
    held = shop.api(old_orchestrator).start_call("pay", {"label": "held", "gate": "go"})
    wait_for(lambda: shop.effects("held"))

    api = shop.api(shop.orchestrator(TODAY, "orchestrator"))
    later = api.start_call("pay", {"label": "later"})
    assert after_a_chance(api, later)["calls"][0]["attempts"] == []
    shop.open_gate("go")  # Two leases after the fence, so the old worker has renewed its lease.
    call = api.ended_call(held)
    assert (call["status"], call["attempts"][0]["worker"]) == ("succeeded", "old-worker")

    # The fence is in Redis, and must be there again after a restart.
    shop.redis.kill()
    shop.redis.start()
    wait_for(lambda: api.get("/readyz").is_success)
    assert after_a_chance(api, later)["calls"][0]["attempts"] == []

    shop.shop_worker(TODAY, "worker")
    more = [api.start_call("pay", {"label": f"more {n}"}) for n in range(20)]
    for call in map(api.ended_call, [later, *more]):
        assert [attempt["worker"] for attempt in call["attempts"]] == ["worker"]
        assert len(shop.effects(call["result"]["did"])) == 1
    assert old_worker.stop() == 0


def test_an_old_orchestrator_ends_its_step_and_serves_but_neither_claims_nor_sweeps(
    shop, first_release
):
    old_orchestrator = shop.orchestrator(first_release, "old-orchestrator")
    old_worker, old = shop.shop_worker(first_release, "old-worker"), shop.api(old_orchestrator)
    in_hand = old.act("/v1/runs", input=question("go"), tools=["*"])["id"]
    asked = old.call_when(old.start_call("refund", {"label": "asked"}), status="awaiting_approval")
    orphan = old.start_call("pay", {"label": "orphan", "gate": "never"})
    wait_for(lambda: shop.effects("orphan") and shop.turns_asked(question("go")))

    shop.shop_worker(TODAY, "worker")
    old_worker.kill()
    accepted = old.act("/v1/runs", input=question(), tools=["*"])["id"]
    old.act(f"/v1/calls/{asked['id']}/approve")
    old.call_when(asked["id"], status="succeeded")
    assert after_a_chance(old, accepted)["status"] == "queued"
    assert shop.turns_asked(question()) == []
    assert old.read(f"/v1/calls/{orphan}")["status"] == "running"
    shop.open_gate("go")
    assert old.ended_run(in_hand)["status"] == "completed"

    api = shop.api(shop.orchestrator(TODAY, "orchestrator"))
    assert api.ended_run(accepted)["status"] == "completed"
    assert api.ended_call(asked["id"])["status"] == "succeeded"
    assert api.ended_call(orphan)["status"] == "lost"
    assert shop.turns_asked(question("go")) == shop.turns_asked(question()) == [0]
    assert old_orchestrator.stop() == 0


def test_the_last_releases_processes_exit_and_a_call_that_they_held_is_not_repeated(
    shop, last_release
):
    old = [shop.orchestrator(last_release, "old"), shop.shop_worker(last_release, "old-worker")]
    held = shop.api(old[0]).start_call("pay", {"label": "held", "gate": "go"})
    wait_for(lambda: shop.effects("held"))

    api = shop.api(shop.orchestrator(TODAY, "orchestrator"))
    shop.open_gate("go")
    assert [process.wait(120) for process in old] == [1, 1]
    shop.shop_worker(TODAY, "worker")
    assert api.ended_call(held)["in_doubt"]
    assert len(shop.effects("held")) == 1


def test_an_old_process_that_starts_afterwards_refuses_the_ledger(shop, released):
    shop.orchestrator(released, "old-orchestrator").stop()
    shop.orchestrator(TODAY, "orchestrator")
    refusal = rf"(?s)ended with code 1.*this toolrelay reads format {released.ledger_format}"
    with pytest.raises(ToolrelayError, match=refusal):
        shop.orchestrator(released, "late-orchestrator")
    with pytest.raises(ToolrelayError, match=refusal):
        shop.shop_worker(released, "late-worker")

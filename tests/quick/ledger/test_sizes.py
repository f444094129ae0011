"""Large values, and slow links."""

import asyncio
from dataclasses import replace

import pytest

from benchmarks.link import slow_link
from tests.quick.ledger.desk import DONE, spec
from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.turns import Ending
from toolrelay.ledger.work import Lease
from toolrelay.records import RunStatus
from toolrelay.redis import transfer
from toolrelay.redis.errors import Unavailable

MB = 10**6
LARGE = replace(DONE, result='"' + "x" * MB + '"')


@pytest.fixture
def impatient(monkeypatch):
    """Each transfer below takes twice this timeout in all."""
    monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 0.5)


def over_a_slow_link(desk, port, work):
    async def run():
        async with (
            slow_link(port, 100e6) as link,
            Ledger(Settings(redis_url=link.url, lease_seconds=3600)) as ledger,
        ):
            return link, await asyncio.wait_for(work(ledger), 60)

    return desk.wait(run())


def test_a_burst_of_results_is_sent_once_and_a_renewal_overtakes_it(desk, shared_redis, impatient):
    bystander, *ids = desk.start(*[spec()] * 13)
    for id in (bystander, *ids):
        desk.claim(id)

    async def work(ledger):
        finishing = asyncio.gather(*(ledger.attempts.finish(i, desk.tokens[i], LARGE) for i in ids))
        await asyncio.sleep(0)
        await ledger.attempts.renew([Lease(bystander, desk.tokens[bystander])])
        assert not finishing.done()
        return await finishing

    link, states = over_a_slow_link(desk, shared_redis.port, work)
    assert {state.status for state in states} == {"succeeded"}
    assert link.to_redis.bytes < 1.1 * len(ids) * MB


def test_a_claim_leaves_large_inputs_to_be_read_apart(desk, shared_redis, impatient):
    plan = Plan(tools=["*"], model="m", input=[{"role": "user", "content": "x" * 4 * MB}])
    for _ in range(3):
        desk.runs.create(desk.new_run(plan=plan))

    async def work(ledger):
        runs = (await ledger.turns.claim(8)).runs
        loading = asyncio.gather(*map(ledger.turns.load, runs))
        await ledger.runs.create(desk.new_run())
        assert not loading.done()
        return await loading

    link, runs = over_a_slow_link(desk, shared_redis.port, work)
    assert [run.transcript.plan for run in runs] == [plan] * 3
    assert link.from_redis.bytes < 1.1 * 12 * MB


def test_a_redis_that_moves_no_byte_is_given_up_on(desk, impatient):
    desk.redis.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
    try:
        with pytest.raises(Unavailable, match="no answer"):
            desk.turns.sweep()
    finally:
        desk.redis.execute_command("CLIENT", "UNPAUSE")


def test_a_large_run_is_read_whole_in_replies_of_a_bounded_size(desk, monkeypatch):
    ids = desk.start(*[spec()] * 12)
    for id in ids:
        desk.work(id, replace(LARGE, content="y" * 100_000))
    desk.turns.commit(desk.turns.claim(1).runs[0], ending=Ending(status=RunStatus.COMPLETED))
    scripts, sizes = desk.ledger.runs._scripts, []
    run_script = scripts._run

    async def measured(*arguments, **options):
        sizes.append(len(str(reply := await run_script(*arguments, **options))))
        return reply

    monkeypatch.setattr(scripts, "_run", measured)
    run = desk.run(ids[0])
    whole = [desk.call(call.id) if call.id in run.abridged else call for call in run.calls]
    assert [(call.id, len(call.result)) for call in whole] == [(id, MB) for id in ids]
    assert len(run.abridged) == 4
    assert [len(message["content"]) for message in run.messages] == [100_000] * 12

    listed, cursor = [], None
    while not listed or cursor:
        page = desk.list_calls(limit=200, cursor=cursor)
        listed, cursor = listed + [call.id for call in page.calls], page.next
    assert listed == ids[::-1]
    assert max(sizes) < 2 * MB


def test_each_definition_is_stored_and_read_once_however_many_workers_offer_it(desk):
    tools = [spec(f"tool_{n}").model_copy(update={"description": "d" * 1000}) for n in range(300)]
    before = desk.redis.info()["used_memory"]
    for number in range(40):
        desk.register(f"worker-{number}", *tools)
    sent = desk.redis.info()["total_net_output_bytes"]
    catalog = desk.catalog.read()

    assert set(catalog.workers.values()) == {40}
    assert list(catalog.tools.values()) == sorted(tools, key=lambda tool: tool.name)
    assert desk.redis.info()["total_net_output_bytes"] - sent < MB
    assert desk.redis.info()["used_memory"] - before < 4 * MB


def test_a_definition_that_nobody_offers_any_more_is_dropped(desk):
    desk.register("old", spec(version="1"))
    desk.register("new", spec(version="2"))
    desk.catalog.deregister("old")
    (timer,) = [m for m in desk.redis.zrange("tr:deadlines", 0, -1) if m.startswith("catalog:")]
    desk.fire(*timer.split(":"))
    assert desk.redis.hlen("tr:definitions") == 1
    assert desk.catalog.read().tools["work"].version == "2"

"""Refusing a later release's ledger, and reading one that an earlier release left."""

import asyncio
import json
from pathlib import Path

import pytest
import redis

from tests.quick.ledger.desk import Desk, spec
from toolrelay.ledger.turns import Ending
from toolrelay.ledger.upgrades import migrations
from toolrelay.records import RunStatus
from toolrelay.redis.errors import NotUpgraded, Outdated
from toolrelay.redis.library import FORMAT

FIXTURES = Path(__file__).with_name("formats")
LATER = FORMAT + 1


def test_every_script_refuses_a_later_format(desk):
    (id,) = desk.start(spec())
    bid = desk.bid(id)
    desk.redis.set("tr:format", LATER)
    for step in (
        lambda: desk.attempts.claim(bid),
        desk.turns.sweep,
        desk.upgrade.run,
        lambda: desk.call(id),
    ):
        with pytest.raises(Outdated, match=f"in format {LATER}, and this toolrelay reads"):
            step()
    assert desk.stored(id)["status"] == "queued"


def test_deadlines_of_no_known_kind_are_dropped_and_hold_up_no_other(desk):
    (id,) = desk.start(spec())
    desk.claim(id)
    strays = ["no kind", *(f"moon:{n}" for n in range(300))]
    desk.redis.zadd("tr:deadlines", dict.fromkeys(strays, 0) | {f"call:{id}": 1})
    for _ in range(2):
        desk.turns.sweep()
    assert desk.call(id).status == "lost"
    assert set(desk.redis.zmscore("tr:deadlines", strays)) == {None}
    assert desk.stats.damaged()[0].record == "tr:deadlines"


def restore(url, number):
    """Load what `python -m tests.quick.ledger.formats.record` saved."""
    fixture = json.loads((FIXTURES / f"{number}.json").read_text())
    with redis.Redis.from_url(url) as client:
        for command in fixture["commands"]:
            client.execute_command(*command)
        client.zadd("tr:deadlines", {"worker:w1": 1})  # Its worker died long ago.
    return fixture


def check_it_goes_on(desk, fixture):
    assert desk.redis.get("tr:format") == str(FORMAT)
    tools = desk.catalog.read().tools
    assert {name: tool.version for name, tool in tools.items()} == {"pay": "1", "report": "1"}
    assert desk.run(fixture["ended"]).messages[0]["content"] == "done"
    desk.specs[fixture["asking"]] = tools["pay"]
    desk.calls.decide(fixture["asking"], tenant="acme", approved=True, by="ops")
    assert desk.work(fixture["asking"]).status == "succeeded"
    for run in desk.turns.claim(10).runs:
        assert desk.turns.load(run).transcript.plan.tools == ["*"]
        desk.turns.commit(run, ending=Ending(status=RunStatus.COMPLETED))
    assert desk.run(fixture["ready"]).status == "completed"
    assert desk.stats.damaged() == []


def starting(url, **settings):
    """A desk that has yet to upgrade the ledger. The shared Redis does not sync its writes."""
    return Desk(url, **{"redis_allow_data_loss": True, **settings})


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_ledger_of_each_format_opens_and_goes_on(url, number):
    fixture, desk = restore(url, number), starting(url)
    desk.upgrade.run()
    with desk:
        check_it_goes_on(desk, fixture)


@pytest.mark.parametrize("number", [1, 6])
def test_the_ended_runs_of_a_release_with_no_archive_move_to_the_database(url, number):
    fixture, desk = restore(url, number), starting(url)
    desk.upgrade.run()
    with desk:
        before = desk.run(fixture["ended"])
        desk.archive()
        assert (desk.in_redis(fixture["ended"]), desk.in_redis(fixture["asking"])) == (False, True)
        assert desk.run(fixture["ended"]) == before


@pytest.mark.parametrize("steps", range(7))
def test_a_migration_that_is_cut_off_stops_all_work_until_others_finish_it(url, steps):
    fixture, desk = restore(url, 1), starting(url)
    scripts, left = desk.ledger.runs._scripts, iter(range(steps))

    async def run_until_killed(script, **arguments):
        if next(left, None) is None:
            raise SystemError
        return await scripts.run(script, **arguments)

    async def together():
        await asyncio.gather(*(desk.ledger.upgrade.run() for _ in range(3)))

    assert desk.script("begin_migration", running=0)
    with pytest.raises(SystemError):
        desk.wait(migrations.migrate(run_until_killed, 1))
    assert desk.redis.get("tr:format") == str(FORMAT)  # Which the old processes refuse.
    for step in (desk.turns.sweep, desk.catalog.read):
        with pytest.raises(NotUpgraded, match="in format 1,"):
            step()
    desk.wait(together())
    with desk:
        check_it_goes_on(desk, fixture)

"""The calls that waited for a worker in an earlier release are placed after the upgrade."""

import json
from pathlib import Path

import pytest

from tests.quick.ledger.desk import Desk, spec
from tests.quick.ledger.fleet import Fleet

FIXTURES = Path(__file__).with_name("formats")
TOOLS = {"work": spec(), "single": spec("single", max_concurrency=1)}


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("number", [1, 6])
def test_each_call_that_waited_runs_once_and_no_old_list_is_left(url, number, times):
    """Two processes may migrate at once, so each step may run twice."""
    backlog = json.loads((FIXTURES / f"backlog-{number}.json").read_text())
    ready, held = backlog["ready"], backlog["held"]
    desk = Desk(url, redis_allow_data_loss=True)
    for command in backlog["commands"]:
        desk.redis.execute_command(*command)
    if times == 2:
        desk.script("begin_migration", running=0)
        desk.script("move_to_placement", kind="calls")
    desk.upgrade.run()

    with desk:
        assert sorted(desk.ready()) == sorted(ready)
        desk.specs = {id: TOOLS[desk.call(id).tool] for id in (*ready, held)}
        fleet, started = Fleet(desk), []
        fleet.join("w1", *TOOLS.values(), slots=3)
        while ids := fleet.take():
            started += ids
            for id in ids:
                assert fleet.finish(id).status == "succeeded"
        assert sorted(started) == sorted([*ready, held])
        desk.end_runs()
        kinds = ("ready:", "line", "heads", "celery", "held", "released", "fair", "shares", "slots")
        assert [key for kind in kinds for key in desk.redis.keys(f"tr:{kind}*")] == []
        assert desk.stats.damaged() == []

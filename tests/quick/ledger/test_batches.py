"""Scripts that are given together run as one command."""

import asyncio
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import CRASHED, DONE, spec
from toolrelay.ledger.turns import Ending
from toolrelay.records import ErrorInfo, RunStatus
from toolrelay.records.ids import new_token
from toolrelay.redis.errors import ScriptFailed


def together(desk, steps):
    async def gathered():
        return await asyncio.gather(*steps, return_exceptions=True)

    return desk.wait(gathered())


def finish_together(desk, ids, outcome):
    return together(desk, [desk.ledger.attempts.finish(id, desk.tokens[id], outcome) for id in ids])


def test_they_fail_apart(desk):
    (id,) = desk.start(spec())
    bids = [desk.bid(id), replace(desk.bid(id), call_id=None), desk.bid(id)]
    desk.redis.config_resetstat()
    first, broken, rival = together(desk, map(desk.ledger.attempts.claim, bids))
    assert desk.redis.info("commandstats")["cmdstat_fcall"]["calls"] == 1
    assert (first.attempt, type(broken), rival.stale) == (1, ScriptFailed, True)
    assert desk.call(id).status == "running"


def test_calls_that_fail_together_are_tried_again_apart(desk):
    ids = desk.start(*[spec(idempotent=True)] * 20)
    for id in ids:
        desk.claim(id)
    finish_together(desk, ids, CRASHED)
    assert len({desk.deadline("call", id) for id in ids}) > 10


def test_a_batch_may_change_thousands_of_calls_of_one_run(desk):
    tool = spec(background=True, dedupe=True)
    run_id, owners = desk.runs.create(desk.new_run()), []
    for number in range(21):
        turn, ids = desk.turn(run_id, *[tool] * 200, arguments=f"[{number}]", first=200 * number)
        desk.turns.commit(desk.turns.claim(1).runs[0], turn=turn)
        bid = desk.bid(ids[0])
        desk.claim(ids[0])
        owners.append(ids[0])
        repeats = [replace(bid, call_id=id, token=new_token()) for id in ids[1:]]
        together(desk, map(desk.ledger.attempts.claim, repeats))
    finish_together(desk, owners, DONE)
    assert {desk.call(id).status for id in owners} == {"succeeded"}
    assert {call.waiting_for for call in desk.run(run_id).calls} == {None}


def test_a_run_whose_turn_failed_half_way_can_still_be_ended(desk):
    run_id = desk.runs.create(desk.new_run())
    (run,) = desk.turns.claim(1).runs
    nameless = spec("a").model_copy(update={"queue": None})
    with pytest.raises(ScriptFailed):
        desk.turns.commit(run, turn=desk.turn(run_id, spec(), nameless)[0])
    error = ErrorInfo(type="internal_error", message="It broke.")
    desk.turns.commit(run, ending=Ending(status=RunStatus.FAILED, error=error))
    ended = desk.run(run_id)
    assert (ended.status, ended.calls[0].status) == ("failed", "cancelled")

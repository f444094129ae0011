"""An orchestrator reads a long transcript once, and after that only each new turn."""

from dataclasses import replace

import pytest

from tests.quick.ledger.desk import DONE, REFUSED, Desk, spec
from toolrelay.ledger.transcripts import cache as kept_transcripts
from toolrelay.ledger.transcripts.cache import KeptTranscripts
from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.ledger.transcripts.plan import Plan

TOOL = spec()


def begin(desk, size=20_000):
    run = desk.new_run(plan=Plan(tools=["*"], model="scripted", instructions="é" * size))
    desk.runs.create(run)
    return run.id


def claim(desk):
    """Also checks that the transcript is exactly the stored one."""
    [claimed] = desk.turns.claim(1).runs
    run = desk.turns.load(claimed)
    stored = Transcript(desk.redis.hgetall(f"tr:transcript:{run.id}"))
    assert run.transcript.plan == stored.plan
    assert run.transcript.history() == stored.history()
    assert run.transcript.failed_calls() == stored.failed_calls()
    assert run.transcript.call_ids() == stored.call_ids()
    return run


def play(desk, run, text="done"):
    turn, (first, second) = desk.turn(run.id, TOOL, TOOL, first=2 * run.iterations)
    desk.turns.commit(run, turn=turn)
    desk.work(first, replace(DONE, content=text))
    desk.work(second, REFUSED)


@pytest.mark.parametrize("size", [20_000, 200_000])
def test_a_later_step_reads_only_its_last_turn(desk, size):
    begin(desk, size)
    play(desk, claim(desk))
    for _ in range(3):
        before = desk.redis.info()["total_net_output_bytes"]
        desk.turns.release(run := desk.turns.load(desk.turns.claim(1).runs[0]))
        assert desk.redis.info()["total_net_output_bytes"] - before < 15_000
        assert len(run.transcript.history()) == 3 * run.iterations
        play(desk, claim(desk))


def test_orchestrators_can_take_turns(desk, url):
    begin(desk)
    with Desk(url) as other:
        for number, taker in enumerate([desk, desk, other, desk, other, other, desk]):
            play(taker, claim(taker), f"result {number}")


def test_a_turn_that_a_failover_undid_is_not_remembered(desk):
    begin(desk)
    play(desk, claim(desk))
    run = claim(desk)
    replica = {key: desk.redis.dump(key) for key in desk.redis.keys("tr:*")}
    play(desk, run, "undone")
    claim(desk)
    desk.redis.flushall()
    for key, value in replica.items():
        desk.redis.restore(key, 0, value)
    play(desk, run, "redone")
    assert claim(desk).transcript.history()[-2]["content"] == "redone"


def test_a_transcript_that_was_forgotten_is_read_again(desk, monkeypatch):
    monkeypatch.setattr(kept_transcripts, "_MAX_CHARS", 0)
    begin(desk)
    play(desk, claim(desk))
    assert len(claim(desk).transcript.history()) == 3


def test_a_transcript_that_redis_lost_is_not_made_up_from_memory(desk):
    run_id = begin(desk)
    play(desk, claim(desk))
    desk.redis.delete(f"tr:transcript:{run_id}")
    assert desk.turns.load(desk.turns.claim(1).runs[0]).transcript.is_lost


def test_only_so_much_is_kept():
    kept, transcript = KeptTranscripts(), Transcript({"plan": "x" * 1_000_000})
    for number in range(160):
        kept.keep(f"run_{number}", "token", transcript)
    known = [n for n in range(160) if not kept.joined(f"run_{n}", "token", {}).is_lost]
    assert known == list(range(144, 160))

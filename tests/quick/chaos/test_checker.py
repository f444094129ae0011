"""The checker passes a sound history, and each of its rules catches a flaw put into one."""

from datetime import UTC, datetime

import pytest

from tests.chaos import checker
from tests.chaos.evidence import Ask, Effect, Evidence, Span
from tests.chaos.mutant import without_claim_check
from tests.chaos.report import bites
from tests.chaos.rounds import KINDS, schedule
from tests.chaos.tools import SPECS, result_for
from toolrelay.records import Attempt, Call, ErrorInfo, Event, Run

TOOLS = ["charge_plain", "lookup_plain", "refund_plain", *["engrave_plain"] * 3]
CHARGE, LOOKUP, REFUND = range(3)
COMMITTED, LEASE = 10, 2


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


@pytest.fixture
def history():
    """One run: a turn that calls each of TOOLS, one after another, and an answer."""
    calls = [
        Call(
            id=f"run_1.first-{n}",
            run_id="run_1",
            tool_call_id=f"first-{n}",
            tool=tool,
            iteration=1,
            status="succeeded",
            arguments={"label": f"label{n}"},
            result=f"receipt{n}",
            content=f"receipt{n}",
            idempotency_key=f"key{n}",
            attempts=[Attempt(worker="w", queued_at=at(10), started_at=at(10), ended_at=at(20))],
            created_at=at(10),
            ended_at=at(20),
        )
        for n, tool in enumerate(TOOLS)
    ]
    effects = [
        Effect(c.tool, "talk", f"label{n}", c.id, c.idempotency_key, c.result, 11 + n, 11.5 + n)
        for n, c in enumerate(calls)
    ]

    def messages():
        return [
            {"role": "user", "content": "key"},
            {
                "role": "assistant",
                "tool_calls": [
                    {"id": call.tool_call_id, "function": {"name": call.tool, "arguments": "{}"}}
                    for call in calls
                ],
            },
            *({"role": "tool", "tool_call_id": c.tool_call_id, "content": c.result} for c in calls),
            {"role": "assistant", "content": "second"},
        ]

    run = Run(
        id="run_1",
        tenant="default",
        title="key",
        model="chat",
        status="completed",
        conversation_id="talk",
        metadata={"key": "key"},
        created_at=at(0),
        ended_at=at(30),
        calls=calls,
        messages=messages(),
    )
    asks = [
        Ask("key", "o", 5, messages()[:1], "first"),
        Ask("key", "o", 25, messages()[:-1], "second"),
    ]
    evidence = Evidence(LEASE, SPECS, {"key": {run.id}}, [run], {run.id: []}, effects, asks)
    evidence.approvals[calls[REFUND].id] = 10.5
    trace(evidence, "model.requested", iteration=1)
    trace(evidence, "model.responded", iteration=1)
    for call in calls:
        trace(evidence, "call.started", call_id=call.id)
        trace(evidence, "call.finished", call_id=call.id, status="succeeded")
    trace(evidence, "run.finished")
    return evidence


def trace(history, kind, **fields):
    events = history.traces["run_1"]
    events.append(Event(id=len(events) + 1, type=kind, at=at(COMMITTED), **fields))


def broken(history):
    return {checker.RULES[title] for title, found in checker.check(history).items() if found}


def alter(items, index, **fields):
    items[index] = items[index]._replace(**fields)


def repeat(history, index, **fields):
    history.effects.append(history.effects[index]._replace(receipt="again", **fields))


def survey(history, *checkpoints):
    """Attempts at the lookup, as if it saved checkpoints and each had started from one of these."""
    usual = {"call_id": history.calls[LOOKUP].id, "step": 3}
    for number, saved in enumerate(checkpoints, 1):
        repeat(
            history, LOOKUP, tool="survey_plain", attempt=number, resumed=saved and usual | saved
        )


def crowd_the_limit(history):
    for number in range(5):
        alter(history.effects, number, tool=("survey_plain", "survey_async")[number % 2], until=19)
        alter(history.effects, number, attempt=1)


def drain(history, *, for_good=False):
    history.calls[LOOKUP].attempts[0].error_type = "worker_shutdown"
    if for_good:
        history.calls[LOOKUP].error = ErrorInfo(type="worker_shutdown", message="")


def lose(history, index, *, in_doubt):
    """The call's worker fell silent at 18 s, and its lease was revoked at 20 s."""
    call = history.calls[index]
    call.status, call.result, call.in_doubt = "lost", None, in_doubt
    call.attempts[0].outcome, call.attempts[0].error_type = "lost", "worker_lost"
    history.silences["w"], history.hits["w"] = [Span(18, 99)], [Span(18, 99)]
    for event in history.traces["run_1"]:
        if event.type == "call.finished" and event.call_id == call.id:
            event.status = "lost"


def ask_again(history):
    history.asks.append(history.asks[0]._replace(at=COMMITTED + 3, reply="third"))


def test_a_sound_history_breaks_no_rule_and_shows_no_bite(history):
    assert broken(history) == set()
    assert set(bites(history).values()) == {0}


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        (checker.lost_runs, lambda h: h.accepted.update(other={"run_2"})),
        (checker.wrong_hits, lambda h: setattr(h.calls[LOOKUP], "cached", True)),
        (checker.lost_runs, lambda h: h.vanished.add("run_0")),
        (checker.lost_runs, lambda h: setattr(h.runs[0], "status", "running")),
        (checker.lost_runs, lambda h: setattr(h.runs[0], "status", "failed")),
        (checker.lost_runs, lambda h: setattr(h.calls[0], "ended_at", None)),
        (
            checker.changed_runs,
            lambda h: h.told.append(h.runs[0].model_copy(update={"output": "?"})),
        ),
        (checker.wrong_usage, lambda h: setattr(h, "usage", [])),
        (checker.unarchived_runs, lambda h: setattr(h, "in_redis", {"run_1"})),
        (checker.repeated_runs, lambda h: h.accepted["key"].add("run_2")),
        (checker.repeated_runs, lambda h: h.accepted.update(key={"run_2"})),
        (checker.repeated_effects, lambda h: repeat(h, CHARGE)),
        (checker.repeated_effects, lambda h: repeat(h, CHARGE, call_id="run_2.other")),
        (checker.swallowed_calls, lambda h: h.effects.pop(CHARGE)),
        (checker.misplaced_keys, lambda h: alter(h.effects, LOOKUP, idempotency_key="key0")),
        (checker.changed_keys, lambda h: repeat(h, LOOKUP, idempotency_key="new")),
        (checker.unapproved_effects, lambda h: h.approvals.clear()),
        (checker.unapproved_effects, lambda h: alter(h.effects, REFUND, at=10.4)),
        (checker.hidden_effects, lambda h: lose(h, CHARGE, in_doubt=False)),
        (checker.hidden_effects, lambda h: repeat(h, LOOKUP, call_id="run_1.uncommitted")),
        (checker.wrong_results, lambda h: h.effects.pop(LOOKUP)),
        (checker.wrong_results, lambda h: setattr(h.calls[LOOKUP], "result", "receipt0")),
        (checker.wrong_results, lambda h: setattr(h.calls[LOOKUP], "content", "receipt0")),
        (checker.wrong_results, lambda h: alter(h.effects, CHARGE, conversation="another")),
        (checker.broken_traces, lambda h: h.traces["run_1"].pop(0)),
        (checker.broken_traces, lambda h: trace(h, "run.finished")),
        (checker.broken_traces, lambda h: trace(h, "call.started", call_id="run_1.first-0")),
        (
            checker.broken_traces,
            lambda h: trace(h, "call.finished", call_id="run_1.first-0", status="succeeded"),
        ),
        (checker.invalid_transcripts, lambda h: h.runs[0].messages.pop(2)),
        (checker.invalid_transcripts, lambda h: h.runs[0].calls.pop()),
        (checker.invalid_transcripts, lambda h: setattr(h.calls[0], "content", "receipt1")),
        (checker.invalid_transcripts, lambda h: h.runs[0].messages[-1].update(content="first")),
        (checker.invalid_transcripts, lambda h: h.asks[1].messages[2].update(content="receipt1")),
        (checker.repeated_turns, ask_again),
        (checker.repeated_turns, lambda h: trace(h, "model.requested", iteration=1)),
        (checker.repeated_turns, lambda h: trace(h, "model.responded", iteration=1)),
        (checker.broken_caps, lambda h: [alter(h.effects, n, until=19) for n in (3, 4)]),
        (checker.lost_checkpoints, lambda h: survey(h, None, {"attempt": 1}, None)),
        (checker.lost_checkpoints, lambda h: survey(h, None, {"attempt": 1, "call_id": "other"})),
        (checker.lost_checkpoints, lambda h: (drain(h), survey(h, None, None))),
        (checker.drained_attempts, lambda h: drain(h, for_good=True)),
        (checker.broken_caps, crowd_the_limit),
        (checker.lost_completions, lambda h: h.reports.update({"run_1.first-0": "sent"})),
        (checker.wrong_children, lambda h: setattr(h.calls[0], "child_run_id", "run_2")),
        (checker.wrong_children, lambda h: setattr(h.runs[0], "parent_run_id", "run_0")),
        (checker.leaks, lambda h: h.leaked_keys.append("tr:run:run_1")),
        (checker.crashes, lambda h: h.crashes.append("w exited by itself")),
    ],
    ids=lambda value: value.__name__.strip("<>"),
)
def test_a_flaw_breaks_its_rule(history, rule, spoil):
    spoil(history)
    assert rule in broken(history)


def test_an_idempotent_effect_may_repeat_and_a_cap_may_be_filled(history):
    survey(history, None, None, {"attempt": 2}, {"attempt": 2})
    alter(history.effects, 3, until=19)
    assert broken(history) == set()


def test_a_call_may_fail_after_its_effect_only_if_its_tool_meant_to(history):
    history.calls[CHARGE].status = "failed"
    assert checker.hidden_effects in broken(history)
    alter(history.effects, CHARGE, ending="raise")
    assert checker.hidden_effects not in broken(history)


def test_a_run_may_fail_only_for_want_of_an_orchestrator(history):
    run = history.runs[0]
    run.status, run.error = "failed", ErrorInfo(type="orchestrator_lost", message="")
    assert broken(history) == set()
    run.error.type = "internal_error"
    assert broken(history) == {checker.lost_runs}


@pytest.mark.parametrize(
    ("silence", "outage", "justified"),
    [
        (Span(18, 99), Span(1, 7), True),
        (Span(19.9, 99), Span(1, 7), False),
        (Span(13, 19), Span(13, 19), False),
        (Span(12, 18.1), Span(12, 18), False),
    ],
    ids=["silent", "in touch", "just after an outage", "back in touch after an outage"],
)
def test_a_call_may_be_lost_only_if_its_worker_fell_silent(history, silence, outage, justified):
    lose(history, CHARGE, in_doubt=True)
    history.silences["w"], history.outages = [silence], [outage]
    assert broken(history) == (set() if justified else {checker.false_losses})


@pytest.mark.parametrize(
    ("hits", "justified"),
    [
        ({"w": [Span(18, 22)]}, True),
        ({}, False),
        ({"another": [Span(18, 22)]}, False),
        ({"w": [Span(3, 7)]}, False),
        ({"w": [Span(21, 25)]}, False),
    ],
    ids=["hit", "only throttled", "another was hit", "hit before the call", "hit after the loss"],
)
@pytest.mark.parametrize("index", [CHARGE, LOOKUP])
def test_a_call_may_be_lost_only_if_a_fault_hit_its_own_worker(history, index, hits, justified):
    lose(history, index, in_doubt=index == CHARGE)
    history.hits, history.throttles = hits, {"w": [Span(0, 99)]}
    assert broken(history) == (set() if justified else {checker.unprovoked_losses})


def test_a_large_result_must_be_whole_though_the_model_gets_a_cut(history):
    alter(history.effects, CHARGE, size=10**6)
    call = history.calls[CHARGE]
    call.result = result_for(call.result, 10**6)
    call.content = history.runs[0].messages[2]["content"] = call.result[:5000]
    history.asks[1].messages[2]["content"] = call.content
    assert broken(history) == set()
    call.result = call.result[:-1]
    assert broken(history) == {checker.hidden_effects, checker.wrong_results}


@pytest.mark.parametrize(
    ("silences", "excused"),
    [
        ({"o": [Span(8, 13)]}, True),
        ({"another": [Span(8, 13)]}, False),
        ({"o": [Span(11, 13)]}, False),
        ({"o": [Span(6, 9)]}, False),
    ],
    ids=["stalled", "another stalled", "stalled after the commit", "stalled long before"],
)
def test_a_late_request_is_excused_only_by_a_stall_of_its_sender(history, silences, excused):
    ask_again(history)
    history.silences = silences
    assert broken(history) == (set() if excused else {checker.repeated_turns})


def test_a_seed_fixes_the_order_of_faults_and_every_kind_comes_up():
    faults = schedule(7, len(KINDS))
    assert sorted(faults) == sorted(KINDS)
    assert schedule(7, len(KINDS)) == faults != schedule(8, len(KINDS))


def test_the_mutants_cuts_still_fit_the_scripts(tmp_path):
    without_claim_check(tmp_path)
    cut = (tmp_path / "toolrelay/ledger/lua/core/records.lua").read_text()
    assert "and Records.is_ready(call)" not in cut

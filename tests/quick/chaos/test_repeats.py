"""The checker's rules for repeats pass what the table allows, and catch what it does not."""

from datetime import UTC, datetime

import pytest

from tests.chaos import checker
from tests.chaos.evidence import Effect, Evidence, Request, Span
from tests.chaos.report import bites
from tests.chaos.tools import SPECS
from toolrelay.records import Attempt, Call, ErrorInfo, Run

RULES = FORBIDDEN, SWALLOWED, MISANSWERED, KEYS = (
    checker.forbidden_repeats,
    checker.swallowed_calls,
    checker.misanswered_repeats,
    checker.misplaced_keys,
)

# What became of a call: its status, whether it started, and whether it took effect.
ENDINGS = {
    "paid": ("succeeded", True, True),
    "raised": ("failed", True, True),
    "hung": ("timed_out", True, True),
    "lost early": ("lost", True, False),
    "declined": ("tool_error", True, False),
    "already_done": ("tool_error", False, False),
    "history_unavailable": ("failed", False, False),
    "copied": ("succeeded", False, False),
    "shared doubt": ("timed_out", False, False),
}


def step(ending, **options):
    return ending, options


def errand(way, tool, *steps):
    """Each step is a run with one call. Unless it says otherwise, it has a new idempotency key."""
    evidence = Evidence(2, SPECS, {}, [], {}, [], [])
    for n, each in enumerate(steps):
        ending, options = step(each) if isinstance(each, str) else each
        add(evidence, n, way, tool, ending, **{"at": 10 * n, "key": n} | options)
    return evidence


def add(evidence, n, way, tool, ending, *, at, key, talk=0, message=0, customer=None, **more):
    status, started, took_effect = ENDINGS[ending]
    began, ended = (datetime.fromtimestamp(seconds, UTC) for seconds in (at, at + 5))
    receipt = f"receipt{more.get('result', n)}"
    call = Call(
        id=f"run_{n}.c",
        run_id=f"run_{n}",
        tool_call_id="c",
        tool=tool,
        customer=customer,
        iteration=1,
        status=status,
        in_doubt=status in ("timed_out", "lost"),
        arguments={"label": "errand0", "seconds": more.get("seconds", 0)},
        result=receipt if status == "succeeded" else None,
        content=receipt,
        error=None if status == "succeeded" else ErrorInfo(type=ending, message=""),
        idempotency_key="Only the tool's own account counts.",
        attempts=[Attempt(worker="w", queued_at=began, started_at=began)] * started,
        created_at=began,
        ended_at=ended,
    )
    run = {"tenant": "default", "title": "", "status": "completed", "created_at": began}
    conversation = more.get("conversation", "run_0")
    evidence.runs.append(Run(id=call.run_id, conversation_id=conversation, calls=[call], **run))
    evidence.requests.append(Request(0, way, customer, talk, message, call.run_id))
    if took_effect:
        evidence.effects.append(Effect(tool, "errands", "errand0", call.id, key, receipt, at))


def broken(evidence):
    return {rule for rule in RULES if list(rule(evidence))}


@pytest.mark.parametrize("way", ["chat", "messages", "call_tools", "mcp"])
@pytest.mark.parametrize(
    ("tool", "steps", "rule"),
    [
        ("pay", ["raised", "already_done"], None),
        ("pay", ["raised", step("paid", key=0)], FORBIDDEN),
        ("pay", ["raised", "lost early"], FORBIDDEN),
        ("pay", ["raised", "copied"], MISANSWERED),
        ("pay", ["hung", step("paid", key=0, message=1)], FORBIDDEN),
        ("pay", ["lost early", "paid"], FORBIDDEN),
        ("pay", ["hung", step("paid", talk=1)], FORBIDDEN),
        ("pay", ["hung", step("already_done", talk=1)], None),
        ("pay", ["hung", step("paid", talk=1, at=700)], None),
        ("pay_once", ["hung", step("paid", talk=1, at=700)], FORBIDDEN),
        ("pay", ["hung", step("paid", talk=1, customer="ben")], None),
        ("pay", ["hung", step("already_done", talk=1, customer="ben")], SWALLOWED),
        ("pay", ["already_done"], SWALLOWED),
        ("pay", ["paid", "paid"], None),
        ("pay", ["paid", step("copied", result=0)], SWALLOWED),
        ("pay", ["paid", step("paid", key=0)], KEYS),
        ("pay", ["declined", "paid"], None),
        ("pay", ["declined", "already_done"], SWALLOWED),
        ("pay", ["raised", step("paid", talk=1)], None),
        ("pay", ["raised", step("paid", talk=1, key=0)], KEYS),
        ("pay", ["raised", step("already_done", talk=1)], SWALLOWED),
        ("pay_with_key", ["raised", step("hung", key=0), step("paid", key=0), "paid"], None),
        ("pay_with_key", ["raised", "paid"], KEYS),
        ("pay_with_key", ["raised", step("paid", key=0), step("paid", key=0)], KEYS),
        ("pay_with_key", ["raised", "already_done"], SWALLOWED),
        ("pay_once", ["paid", step("paid", message=1)], FORBIDDEN),
        ("pay_once", ["raised", step("paid", message=1, key=0)], FORBIDDEN),
        ("pay_once", ["paid", step("already_done", seconds=1)], None),
        ("pay_once", ["paid", step("copied", result=0, seconds=1)], MISANSWERED),
        ("pay_once", ["paid", step("copied", result=0, talk=1)], SWALLOWED),
        ("pay_once", ["declined", "already_done"], SWALLOWED),
    ],
)
def test_on_every_way_in(way, tool, steps, rule):
    assert broken(errand(way, tool, *steps)) == {rule} - {None}


@pytest.mark.parametrize(
    ("way", "tool", "steps", "rule"),
    [
        ("chat", "pay", ["raised", step("paid", message=1, key=0)], None),
        ("chat", "pay", ["raised", step("paid", message=1)], KEYS),
        ("chat", "pay", ["raised", step("already_done", message=1)], SWALLOWED),
        ("chat", "pay", ["raised", step("paid", key=0, at=400)], FORBIDDEN),
        ("mcp", "pay", ["raised", step("paid", key=0, at=400)], None),
        ("mcp", "pay", ["raised", step("paid", message=1, key=0)], FORBIDDEN),
        ("chat", "pay", ["hung", "shared doubt"], None),
        ("chat", "pay", ["hung", "already_done"], MISANSWERED),
        ("mcp", "pay", ["hung", "already_done"], None),
        ("chat", "pay_once", ["paid", step("copied", result=0)], None),
        ("chat", "pay_once", ["paid", "copied"], MISANSWERED),
        ("chat", "pay_once", ["paid", "already_done"], MISANSWERED),
        ("mcp", "pay_once", ["paid", "already_done"], None),
        ("mcp", "pay_once", ["paid", step("copied", result=0)], MISANSWERED),
        ("mcp", "pay_once", ["paid", step("already_done", result=0)], MISANSWERED),
    ],
)
def test_where_a_user_makes_a_difference(way, tool, steps, rule):
    assert broken(errand(way, tool, *steps)) == {rule} - {None}


@pytest.mark.parametrize(
    ("tool", "steps", "rule"),
    [
        ("pay", ["raised", step("paid", at=1)], None),
        ("pay", ["raised", step("already_done", at=1)], None),
        ("pay", ["hung", step("paid", at=1), "paid"], FORBIDDEN),
        ("pay_once", ["paid", step("already_done", at=1)], None),
        ("pay_once", ["already_done", step("paid", at=1)], None),
        ("pay_once", ["paid", step("paid", at=1)], FORBIDDEN),
        ("pay_once", ["already_done", step("already_done", at=1)], SWALLOWED),
    ],
)
def test_calls_that_overlap_may_be_taken_in_either_order(tool, steps, rule):
    assert broken(errand("mcp", tool, *steps)) == {rule} - {None}


@pytest.mark.parametrize(
    ("tool", "steps", "rule"),
    [
        ("pay", ["raised", "paid"], KEYS),
        ("pay_once", ["declined", "history_unavailable"], SWALLOWED),
    ],
)
def test_only_an_outage_of_storage_excuses_a_history_that_was_not_found(tool, steps, rule):
    evidence = errand("chat", tool, steps[0], step(steps[1], message=1, conversation="run_1"))
    assert broken(evidence) == {rule}
    evidence.storage_outages = [Span(8, 12)]
    assert broken(evidence) == set()


def test_an_outage_of_storage_excuses_no_second_effect_of_a_tool_with_dedupe():
    evidence = errand("chat", "pay_once", "paid", step("paid", message=1, conversation="run_1"))
    evidence.storage_outages = [Span(8, 12)]
    assert broken(evidence) == {FORBIDDEN}


def test_a_request_may_not_be_answered_with_an_earlier_run():
    evidence = errand("mcp", "pay", "paid")
    evidence.requests.append(evidence.requests[0]._replace(step=1))
    assert broken(evidence) == {SWALLOWED}


def test_a_run_whose_answer_was_lost_is_judged_too():
    evidence = errand("mcp", "pay", "raised", step("paid", key=0))
    del evidence.requests[0]
    assert broken(evidence) == {FORBIDDEN}


def test_a_rule_counts_as_exercised_only_on_the_way_in_that_met_it():
    marks = bites(errand("mcp", "pay", "raised", "already_done"))
    met = [name for name, count in marks.items() if count]
    assert met == ["calls by mcp: repeats of a failure after the effect"]

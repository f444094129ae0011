"""The checks on sessions find what they are for."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.chaos.evidence import Effect
from tests.chaos.sessions import crossed, out_of_order, unannounced
from toolrelay.records import Call, ErrorInfo, Run


def history(*steps):
    """Each step is a conversation, when its call was asked for and ran, and its session, if any."""
    runs, effects = {}, []
    for number, (talk, asked, ran, session) in enumerate(steps):
        created, ended = (datetime.fromtimestamp(at, UTC) for at in (asked, ran))
        effect = Effect("jot", talk, "", "", "", f"r{number}", ran, ran + 1, session=session)
        effects += [effect] * bool(session)
        call = Call.model_construct(
            id=f"{talk}.{number}",
            run_id=talk,
            tool="jot",
            created_at=created,
            started_at=ended,
            ended_at=ended,
            result=session and effect.result,
            error=None if session else ErrorInfo(type="session_lost", message=""),
        )
        run = Run.model_construct(id=talk, conversation_id=talk, created_at=created, calls=[])
        runs.setdefault(talk, run).calls.append(call)
    return SimpleNamespace(runs=list(runs.values()), effects=effects)


@pytest.mark.parametrize(
    ("steps", "broken"),
    [
        ([("a", 0, 1, "x"), ("a", 0, 3, "x"), ("a", 5, 5, None), ("a", 6, 7, "y")], None),
        ([("a", 0, 1, "x"), ("b", 0, 3, "x")], crossed),
        ([("a", 0, 3, "x"), ("a", 0, 1, "x")], out_of_order),
        ([("a", 0, 1, "x"), ("a", 0, 1.5, "x")], out_of_order),
        ([("a", 0, 1, "x"), ("a", 3, 4, "y")], unannounced),
        ([("a", 0, 1, "x"), ("a", 3, 4, None), ("a", 3, 5, "y")], unannounced),
    ],
)
def test_each_check_finds_its_own_violation_and_no_other(steps, broken):
    found = [rule for rule in (crossed, out_of_order, unannounced) if list(rule(history(*steps)))]
    assert found == [broken] * bool(broken)

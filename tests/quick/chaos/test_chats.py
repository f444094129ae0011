"""The checks of chats can fail."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.chaos.chats import READ, misdelivered, misheard
from toolrelay.records import Call, Run

NOW = datetime.now(UTC)


def asking(id, name, arguments, answer):
    call = {"id": id, "function": {"name": name, "arguments": arguments}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": answer},
    ]


@pytest.fixture
def evidence():
    messages = [
        {"role": "user", "content": "chat1"},
        *asking("slow", "linger_async", "{}", "Still running."),
        {"role": "user", "content": " chat1/0"},
        *asking("late", READ, '{"tool_call_id": "slow"}', "receipt"),
        {"role": "assistant", "content": "Heard: chat1 chat1/0"},
    ]
    call = Call.model_construct(
        id="run_1.slow", tool_call_id="slow", detached=True, content="receipt"
    )
    run = Run.model_construct(
        id="run_1",
        conversation_id="chat1",
        status="completed",
        created_at=NOW,
        ended_at=NOW,
        calls=[call],
        messages=messages,
    )
    return SimpleNamespace(runs=[run], messages={"chat1": ["chat1/0"]}, said=messages)


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        (misheard, lambda e: e.messages["chat1"].append("chat1/1")),
        (misheard, lambda e: e.said.append(e.said[-1])),
        (misheard, lambda e: e.said.pop()),
        (misheard, lambda e: e.runs.append(e.runs[0].model_copy(update={"id": "run_2"}))),
        (misdelivered, lambda e: e.said.extend(asking("again", READ, '"slow"', "receipt"))),
        (misdelivered, lambda e: e.said[5].update(content="another")),
        (misdelivered, lambda e: e.said.__delitem__(slice(4, 6))),
    ],
)
def test_a_spoiled_chat_breaks_its_rule(evidence, rule, spoil):
    assert not list(rule(evidence))
    spoil(evidence)
    assert list(rule(evidence))

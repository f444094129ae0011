import asyncio
import json

import pytest

from toolrelay.demo import carrier, tools
from toolrelay.demo.script import script
from toolrelay.testing import ScriptedRequest, call_tool

TOOLS = {name: getattr(tools, name) for name in tools.__all__}
TOOLS["track_parcel"] = carrier.track_parcel


def reply(messages, offered=TOOLS, **fields):
    body = {"messages": messages, "tools": [TOOLS[name].definition for name in offered], **fields}
    return asyncio.run(script(ScriptedRequest(body)))


def user(text):
    return {"role": "user", "content": text}


def turn(name, arguments, content):
    call = {"id": "1", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": content}]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("weather in new york?", [("get_weather", "new york")]),
        (
            "Is it cold in Berlin, Cairo and San Francisco today",
            [("get_weather", city) for city in ("Berlin", "Cairo", "San Francisco")],
        ),
        ("Weather for Paris in Fahrenheit", [("get_weather", "Paris", "fahrenheit")]),
        ("What is 1,200 times (3 + 0.5)?", [("calculate", "1200 * (3 + 0.5)")]),
        ("sqrt(2)^2.", [("calculate", "sqrt(2)^2")]),
        ("what time is it", [("get_time",)]),
        ("Where is my order 1001?", [("get_order", "ORD-1001")]),
        ("cancel ord-1002, yes ORD-1002", [("cancel_order", "ORD-1002")]),
        (
            "A report about churn and track PCL-1",
            [("build_report", "churn"), ("track_parcel", "PCL-1")],
        ),
    ],
)
def test_keywords_choose_the_calls(question, expected):
    assert [(c.name, *c.arguments.values()) for c in reply([user(question)])] == expected


@pytest.mark.parametrize(
    ("question", "alarm"),
    [
        ("Wake me in 45 minutes", "2030-01-01T10:15:00+01:00"),
        ("remind me in half an hour", "2030-01-01T10:00:00+01:00"),
        ("Set an alarm for 7:15", "2030-01-02T07:15:00+01:00"),
        ("Set an alarm at 7 pm", "2030-01-01T19:00:00+01:00"),
    ],
)
def test_an_alarm_is_worked_out_from_the_time_that_the_tool_gave(question, alarm):
    now = turn("get_time", {}, json.dumps({"time": "2030-01-01T09:30:00+01:00"}))
    (call,) = reply([user(question), *now])
    assert (call.name, call.arguments) == ("set_alarm", {"time": alarm})


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Weather in Tokyo?", "Tokyo is 21°C and clear (sample data)."),
        ("17 * 23", "17 * 23 = 391."),
        ("1 / 0", "That divides by zero."),
        ("order ORD-1001", "ORD-1001 (Wireless headphones, $79.00) is shipped."),
        ("track PCL-9", "The carrier has no parcel PCL-9."),
    ],
)
def test_the_answer_comes_from_this_questions_real_results(question, answer, tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLRELAY_DEMO_DB", str(tmp_path / "shop.db"))
    history = [user("1 + 1"), *turn("calculate", {"expression": "1 + 1"}, "2"), user(question)]
    (call,) = reply(history)
    done = call_tool(TOOLS[call.name], json.dumps(call.arguments), context={"customer_id": "C-1"})
    assert answer in reply([*history, *turn(call.name, call.arguments, done.content)])


@pytest.mark.parametrize("question", ["Write me a poem.", "", "( " * 100_000], ids=len)
def test_it_says_that_it_is_scripted_when_it_does_not_understand(question):
    assert reply([user(question)]).startswith("I am a scripted model, and know only")


def test_it_calls_no_tool_that_it_may_not():
    assert "I need calculate" in reply([user("1 + 1")], offered=["get_time"])
    assert "I need calculate" in reply([user("1 + 1")], tool_choice="none")

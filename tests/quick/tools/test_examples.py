import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from toolrelay import ToolContext, ToolError
from toolrelay.demo import tools as demo
from toolrelay.testing import call_tool
from toolrelay.tools.loading import load_tools

CUSTOMER = {"customer_id": "C-1"}


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLRELAY_DEMO_DB", str(tmp_path / "demo.db"))
    return tmp_path / "demo.db"


def test_a_worker_finds_all_the_examples():
    assert sorted(load_tools(["toolrelay.demo.tools"]).tools) == demo.__all__


@pytest.mark.parametrize("subject", [demo.get_order, demo.cancel_order])
def test_another_customers_order_looks_like_one_that_does_not_exist(subject):
    for order_id in ("ORD-2001", "ORD-9999"):
        call = call_tool(subject, {"order_id": order_id}, context=CUSTOMER)
        assert (call.status, call.content) == ("tool_error", f"Order {order_id} was not found.")


def test_without_a_customer_the_model_is_told_what_context_to_ask_for():
    assert '"customer_id"' in call_tool(demo.get_order, {"order_id": "ORD-1001"}).content


def test_nobody_is_asked_to_approve_cancelling_a_shipped_order():
    call = call_tool(demo.cancel_order, {"order_id": "ORD-1001"}, context=CUSTOMER, approve=False)
    assert (call.status, call.preview) == ("tool_error", None)


def test_an_order_is_cancelled_only_on_approval_and_once_however_many_try():
    order = {"order_id": "ORD-1002"}
    asked = call_tool(demo.cancel_order, order, context=CUSTOMER, approve=False)
    assert "Desk lamp" in asked.preview
    assert call_tool(demo.get_order, order, context=CUSTOMER).result["status"] == "pending"
    with ThreadPoolExecutor(4) as pool:
        calls = pool.map(lambda _: call_tool(demo.cancel_order, order, context=CUSTOMER), range(4))
    assert sorted(call.content for call in calls) == [
        "ORD-1002 is cancelled.",
        *["ORD-1002 was already cancelled."] * 3,
    ]
    assert call_tool(demo.get_order, order, context=CUSTOMER).result["status"] == "cancelled"


def test_the_weather_says_that_it_is_sample_data():
    result = call_tool(demo.get_weather, {"city": "paris, France", "unit": "fahrenheit"}).result
    assert (result["temperature"], "sample" in result["source"]) == (64, True)
    assert "Tokyo" in call_tool(demo.get_weather, {"city": "Atlantis"}).content


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        (" (2 + 3) * -4.5", "-22.5"),
        ("0.1 + 0.2", "0.3"),
        ("2 * 3^2 / sqrt(81)", "2"),
        ("3**50", "717897987691852588770249"),
    ],
)
def test_the_calculator_works_it_out(expression, answer):
    assert call_tool(demo.calculate, {"expression": expression}).content == answer


@pytest.mark.parametrize(
    "expression",
    ["9**9**9", "1/0", "(-1)**0.5", "1e999", "'a' * 9", "print(1)", "1 << 9", "", "\0", "(" * 200],
    ids=lambda expression: ascii(expression[:10]),
)
def test_the_calculator_declines_what_is_not_bounded_arithmetic(expression):
    assert call_tool(demo.calculate, {"expression": expression}).status == "tool_error"


def test_an_alarm_is_set_from_the_users_time_and_once_for_a_key(database):
    now = call_tool(demo.get_time, context={"timezone": "Asia/Kolkata"}).result["time"]
    assert now.endswith("+05:30")
    later = datetime.fromisoformat(now) + timedelta(hours=1)
    for _ in range(2):
        assert later.isoformat() in demo.set_alarm(later, ToolContext(idempotency_key="same"))
    with closing(sqlite3.connect(database)) as db:
        assert db.execute("SELECT count(*) FROM alarms").fetchone() == (1,)
    assert call_tool(demo.set_alarm, {"time": "2001-01-01T07:00Z"}).status == "tool_error"
    assert call_tool(demo.set_alarm, {"time": "2999-01-01T07:00"}).status == "invalid"


@pytest.mark.parametrize("zone", ["Mars/Base", "", "Europe", 5])
def test_an_unknown_zone_is_a_tool_error(zone):
    assert call_tool(demo.get_time, context={"timezone": zone}).status == "tool_error"


def test_the_report_gives_progress_and_stops_when_cancelled():
    call = call_tool(demo.build_report, {"topic": "sales", "seconds": 0})
    assert (call.queue, call.status, call.progress.fraction) == ("slow", "succeeded", 0.8)
    cancel = threading.Event()
    context = ToolContext(cancel=cancel, on_progress=lambda *_: cancel.set())
    with pytest.raises(ToolError, match="stopped"):
        demo.build_report("sales", context, seconds=300)

"""What tools log through the standard library. Logging is global, so a child process writes it."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = r"""
import datetime, decimal, itertools, logging, structlog
from toolrelay.config.settings import load_settings
from toolrelay.telemetry.logs import configure_logging

class Unprintable:
    def __repr__(self):
        raise RuntimeError

class Table:
    def __repr__(self):
        return "row 1\nrow 2\x1b[2J"

cycle = []
cycle.append(cycle)
configure_logging(load_settings())
structlog.contextvars.bind_contextvars(run_id="ours")
log = logging.getLogger("shop")
day, price = datetime.date(2030, 1, 2), decimal.Decimal("9.90")
log.info("paid %s", "A", extra={"order": {"lines": [1, 2]}, "day": day, "price": price})
taken = ["event", "level", "timestamp", "logger", "run_id", "exception", "stack", "_record"]
log.info("taken", extra=dict.fromkeys(taken, "theirs"))
log.info("odd", extra={
    "cycle": cycle, "broken": Unprintable(), "endless": itertools.count(), "bytes": b"\xff",
    "surrogate": "\ud800", "nan": float("nan"), "huge": 10**5000, "keys": {(1, 2): 3},
    "table": Table(), "two\nlines": "a\nb", 7: "seven",
})
logging.getLogger("celery.app.trace").error("failed", extra={"data": {"args": "s3cret"}})
"""


def logged(log_format):
    env = {**os.environ, "TOOLRELAY_LOG_FORMAT": log_format}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.splitlines()


@pytest.fixture(scope="module")
def records():
    parsed = [json.loads(text, parse_constant=pytest.fail) for text in logged("json")]
    return {record["event"]: record for record in parsed}


def test_extra_fields_are_logged(records):
    expected = {"order": {"lines": [1, 2]}, "day": "2030-01-02", "price": "9.90"}
    ours = {"event", "level", "timestamp", "logger", "run_id"}
    assert {k: v for k, v in records["paid A"].items() if k not in ours} == expected


def test_an_extra_field_never_replaces_one_of_ours(records):
    record = records["taken"]
    assert (record["level"], record["logger"], record["run_id"]) == ("info", "shop", "ours")
    theirs = [name for name, value in record.items() if value == "theirs"]
    assert len(theirs) == 8
    assert all(name.startswith("extra_") for name in theirs)


def test_odd_values_cost_neither_the_line_nor_the_other_fields(records):
    assert records["odd"].items() >= {
        ("level", "info"),
        ("endless", "count(0)"),
        ("nan", "NaN"),
        ("keys", "{(1, 2): 3}"),
        ("two\nlines", "a\nb"),
        ("7", "seven"),
    }


def test_the_arguments_that_celery_attaches_stay_out(records):
    assert "s3cret" not in str(records["failed"])


def test_the_readable_format_keeps_each_record_on_one_line():
    lines = logged("console")
    assert len(lines) == 4
    assert all(text.isprintable() for text in lines)
    assert "price=9.90" in lines[0]

"""Nothing in a result is dropped or changed on its way to JSON."""

import json
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field, field_serializer

from toolrelay import tool
from toolrelay.testing import call_tool

SALES = pd.DataFrame({"shop": ["a", "b"], "year": [2025, 2026], "units": [3, 4]})
ROWS = [{"shop": "a", "year": 2025, "units": 3}, {"shop": "b", "year": 2026, "units": 4}]
INSTANT = "2026-01-01T00:00:00.000000001"


class Reading(BaseModel):
    ratio: float = 0
    more: Any = None


class Card(BaseModel):
    number: str = "4242424242424242"
    pin: str = Field(default="1234", exclude=True)
    limit: float = float("inf")

    @field_serializer("number", when_used="json")
    def last_digits(self, number):
        return number[-4:]


def units(index):
    return pd.DataFrame({"units": [3, 4]}, index=index)


def indexed(*labels, by="index"):
    return [{by: label, "units": count} for label, count in zip(labels, (3, 4), strict=True)]


CASES = {
    "years as the index": (units([2025, 2026]), indexed(2025, 2026)),
    "a range that does not start at 0": (units(range(1, 3)), indexed(1, 2)),
    "rows in another order": (units([1, 0]), indexed(1, 0)),
    "an index that only counts rows": (SALES, ROWS),
    "a column that is already named index": (
        SALES[["units"]].reset_index().tail(1),
        [{"level_0": 1, "index": 1, "units": 4}],
    ),
    "an index named 0": (units(pd.Index([0, 1], name=0)), indexed(0, 1, by="0")),
    "months": (units(pd.period_range("2026", periods=2, freq="M")), indexed("2026-01", "2026-02")),
    "bins": (units(pd.interval_range(0, 2)), indexed("(0, 1]", "(1, 2]")),
    "two levels": (SALES.set_index(["shop", "year"]), ROWS),
    "a series with two levels": (SALES.set_index(["shop", "year"]).units, ROWS),
    "an index with a column's name": (
        units(pd.Index([7, 8], name="units")),
        {"columns": ["units", "units"], "rows": [[7, 3], [8, 4]]},
    ),
    "columns with the same text": (
        pd.DataFrame([[3, 4]], columns=[1, "1"]),
        {"columns": [1, "1"], "rows": [[3, 4]]},
    ),
    "labels with the same text": (pd.Series([3, 4], index=[1, "1"]), [[1, 3], ["1", 4]]),
    "missing text": (pd.DataFrame({"a": ["NaN", None]}), [{"a": "NaN"}, {"a": None}]),
    "a missing date": (pd.to_datetime(["2026-01-01", None]), ["2026-01-01T00:00:00", None]),
    "a long id beside a float": (
        pd.DataFrame({"id": [2**62 + 1], "x": [0.5]}),
        [{"id": 2**62 + 1, "x": 0.5}],
    ),
    "nanoseconds": ([pd.Timestamp(INSTANT), pd.Timedelta(1)], [INSTANT, "P0DT0H0M0.000000001S"]),
    "keys with the same text": ({"by": {1: "a", "1": "b"}}, {"by": [[1, "a"], ["1", "b"]]}),
    "tuples with the same text": (
        {("a,b", "c"): 1, ("a", "b,c"): 2},
        [[["a,b", "c"], 1], [["a", "b,c"], 2]],
    ),
    "bytes and text as keys": ({b"a": 1, "a": 2}, [["a", 1], ["a", 2]]),
    "keys that stay apart": ({1: "a", "b": Decimal("1.10")}, {"1": "a", "b": "1.10"}),
    "such keys in a model": (
        Reading(more={1: "a", "1": "b"}),
        {"ratio": 0, "more": [[1, "a"], ["1", "b"]]},
    ),
    "infinity in a model": (
        Reading(ratio=float("inf"), more=[float("nan")]),
        {"ratio": "Infinity", "more": ["NaN"]},
    ),
    "a model's own serializers": (Card(), {"number": "4242", "limit": "Infinity"}),
    "long integers": ([2**80, 10**5000], [2**80, "1" + "0" * 5000]),
    "a masked array": (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
    "masked dates": (
        np.ma.array(np.array(["2026-01-01", "2026-01-02"], "M8[D]"), mask=[1, 0]),
        [None, "2026-01-02"],
    ),
    "numpy's records": (
        np.array([(1, INSTANT)], dtype=[("id", "i4"), ("at", "M8[ns]")]),
        [{"id": 1, "at": INSTANT}],
    ),
    "masked records": (
        np.ma.array([(1, 2)], mask=[(0, 1)], dtype=[("a", "i4"), ("b", "i4")]),
        [{"a": 1, "b": None}],
    ),
    "a long duration": (np.array([10**18], "m8[ns]"), [f"{10**18} nanoseconds"]),
    "a long float": (np.array([0.5], np.longdouble), ["0.5"]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_caller_and_the_model_get_all_of_it(case):
    value, result = CASES[case]
    call = call_tool(tool(lambda: value, name="report", description="Report."))
    assert (call.status, call.result, json.loads(call.content)) == ("succeeded", result, result)

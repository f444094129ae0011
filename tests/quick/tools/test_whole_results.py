"""Nothing in a result is dropped or changed on its way to JSON."""

import dataclasses
import email
import io
import json
import os
import sqlite3
import threading
from collections import OrderedDict, UserList, UserString
from contextlib import closing
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from xml.etree import ElementTree

import attrs
import httpx2
import numpy as np
import pandas as pd
import pydantic
import pytest
import requests
import sqlalchemy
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


class ObjectId:
    def __str__(self):
        return "65f1"


class Money:
    def __repr__(self):
        return "Money(5, 'EUR')"


class Record:
    """A mapping by its methods alone."""

    def keys(self):
        return ["id"]

    def __getitem__(self, key):
        return {"id": 7}[key]


class Page:
    def __iter__(self):
        yield from (1, 2)


class Results(Page):
    def __str__(self):
        return "Two results"


class Snapshot:
    def to_dict(self):
        return {"id": ObjectId()}


class Client:
    def __init__(self):
        self.key = "s3cret"


class Broken:
    def __str__(self):
        raise OSError("s3cret")


@attrs.define
class Login:
    name: str
    password: str = attrs.field(repr=False)


def from_sqlite(query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute(query).fetchall()


def from_sqlalchemy(query):
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as database:
        return database.exec_driver_sql(query).all()


def family(children):
    parent = {}
    parent["children"] = [{"parent": parent} for _ in range(children)]
    return parent


def nested(depth, inner):
    return [nested(depth - 1, inner)] if depth else inner


LATIN_1 = os.fsdecode(b"caf\xe9.txt")
ESCAPED = r"caf\xe9.txt"


class Sale(NamedTuple):
    shop: str
    units: int


class Receipt(BaseModel):
    sale: Sale = Field(serialization_alias="Sale")
    hidden: Sale = Field(Sale("s3cret", 0), exclude=True)


@pydantic.dataclasses.dataclass
class Day:
    sales: dict[str, list[Sale]]


@dataclasses.dataclass
class Best:
    sale: Sale


@dataclasses.dataclass
class Draft:
    title: str
    id: int = dataclasses.field(init=False, repr=False)


class Reworded(BaseModel):
    swapped: Sale
    in_json: Sale
    kept: Sale

    @field_serializer("swapped")
    def _swap(self, sale):
        return sale.units, sale.shop

    @field_serializer("in_json", when_used="json")
    def _name(self, sale):
        return sale.shop


SALE, SOLD = Sale("a", 3), {"shop": "a", "units": 3}
CASES = {
    "a named tuple in a model": (Receipt(sale=SALE), {"Sale": SOLD}),
    "one in a pydantic dataclass": (Day({"am": [SALE]}), {"sales": {"am": [SOLD]}}),
    "one in a root model": (pydantic.RootModel[set[Sale]]({SALE}), [SOLD]),
    "one deep in a model": (
        Reading(more=(Best(SALE), Receipt(sale=SALE), Sale("b", SALE))),
        {"ratio": 0, "more": [{"sale": SOLD}, {"Sale": SOLD}, {"shop": "b", "units": SOLD}]},
    ),
    "one with numpy's values in a model": (
        Reading(more=OrderedDict(am=Sale("a", np.int64(3)))),
        {"ratio": 0, "more": {"am": SOLD}},
    ),
    "a field that was never set": (Draft("a"), {"title": "a"}),
    "such a field in a list": ([Draft("a"), 1], [{"title": "a"}, 1]),
    "one that a model writes its own way": (
        Reworded(swapped=SALE, in_json=SALE, kept=SALE),
        {"swapped": [3, "a"], "in_json": "a", "kept": SOLD},
    ),
    "named tuples": ([Sale("a", 3), (1, 2)], [{"shop": "a", "units": 3}, [1, 2]]),
    "a frame's tuples": (list(SALES.itertuples(index=False)), ROWS),
    "missing text in an array": (pd.Series(["a", None], dtype="category").unique(), ["a", None]),
    "missing text in an index": (pd.Index(["a", None]), ["a", None]),
    "an id with a text of its own": ({"_id": ObjectId()}, {"_id": "65f1"}),
    "such an id as a key": ({ObjectId(): 1}, {"65f1": 1}),
    "such an id in a model": (Reading(more=ObjectId()), {"ratio": 0, "more": "65f1"}),
    "such an id in a frame": (pd.DataFrame({"id": [ObjectId()]}), [{"id": "65f1"}]),
    "such an id in an enum": ([Enum("Known", {"ROOT": ObjectId()}).ROOT], ["65f1"]),
    "a value with only a repr": ([Money()], ["Money(5, 'EUR')"]),
    "a Latin-1 file name": (["é", LATIN_1], ["é", ESCAPED]),
    "such a name as a path": ([Path(LATIN_1)], [ESCAPED]),
    "such a name as a key": ({LATIN_1: 3}, {ESCAPED: 3}),
    "such a name in a model": (Reading(more=LATIN_1), {"ratio": 0, "more": ESCAPED}),
    "half an emoji": (["a\ud83d"], [r"a\ud83d"]),
    "sqlite's rows": (from_sqlite("SELECT 1 AS a, 'x' AS b"), [{"a": 1, "b": "x"}]),
    "a join's columns": (from_sqlite("SELECT 1 AS id, 2 AS id"), [[["id", 1], ["id", 2]]]),
    "SQLAlchemy's rows": (from_sqlalchemy("SELECT 1 AS a, 2 AS b"), [{"a": 1, "b": 2}]),
    "a dict's views": (
        [{"a": 1}.keys(), {"a": 1}.values(), {"a": 1}.items()],
        [["a"], [1], [["a", 1]]],
    ),
    "a mapping by its methods": (Record(), {"id": 7}),
    "iterables": ([range(2), Page(), UserList([3]), UserString("ab")], [[0, 1], [1, 2], [3], "ab"]),
    "items with a summary": (Results(), {"text": "Two results", "items": [1, 2]}),
    "iterators": ({"a": (n for n in (1, 2)), "b": map(str, [3])}, {"a": [1, 2], "b": ["3"]}),
    "an iterator in a model": (Reading(more=iter([1, 2])), {"ratio": 0, "more": [1, 2]}),
    "an object that converts itself": (Snapshot(), {"id": "65f1"}),
    "declared attributes": (
        [SimpleNamespace(a=1), Login("ana", "s3cret")],
        [{"a": 1}, {"name": "ana"}],
    ),
    "an email": ([email.message_from_string("To: a\n\nHello")], ["To: a\n\nHello"]),
    "XML": ([ElementTree.fromstring('<a b="c">d<e /></a>')], ['<a b="c">d<e /></a>']),
    "a buffer that has been read": ([(buffer := io.StringIO("ab")), buffer.read()], ["ab", "ab"]),
    "parts with no form": (
        [1, threading.Lock(), Client(), KeyError("s3cret"), Broken()],
        [
            1,
            "[Left out: a lock that has no JSON form]",
            "[Left out: a Client that has no JSON form]",
            "[Left out: a KeyError that has no JSON form]",
            "[Left out: a Broken that raised OSError]",
        ],
    ),
    "children that name their parent": (
        family(50),
        {"children": [{"parent": "[Left out: the dict that this is inside of]"}] * 50},
    ),
    "deep nesting": (nested(66, 1), nested(64, "[[1]]")),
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


def test_a_name_that_is_not_utf_8_reaches_the_model_as_it_reaches_the_caller():
    call = call_tool(tool(lambda: LATIN_1, name="report", description="Report."))
    assert (call.result, call.content) == (ESCAPED, ESCAPED)


@pytest.mark.parametrize("base", [list, tuple], ids=["psycopg2's DictRow", "neo4j's Record"])
def test_a_row_that_is_a_list_or_a_tuple_keeps_the_names_of_its_columns(base):
    class Row(base):
        def keys(self):
            return iter(["id", "total"])

    rows = [Row([1, 5]), Row([1, 5, 7])]  # psycopg2 gives a name that repeats only once.
    call = call_tool(tool(lambda: rows, name="report", description="Report."))
    assert call.result == [{"id": 1, "total": 5}, [1, 5, 7]]


@pytest.mark.parametrize("status", [200, 404])
def test_an_http_response_is_its_status_and_its_text(status):
    body = "é" * 100
    of_requests = requests.Response()  # As an iterable, it is pieces of 128 bytes.
    of_requests.status_code, of_requests.encoding = status, "utf-8"
    of_requests.raw = io.BytesIO(body.encode())
    responses = [of_requests, httpx2.Response(status, text=body)]
    call = call_tool(tool(lambda: responses, name="report", description="Report."))
    assert call.result == [{"status_code": status, "text": body}] * 2

"""One part of a valid tool list, MCP result or Python result is damaged. It costs only itself."""

import asyncio
import copy
import json
import os
import threading
from dataclasses import replace
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.quick.tools.mcp.serving import call_that_gave, listing_of, scripted
from toolrelay import ToolContext
from toolrelay.tools.execution import steps
from toolrelay.tools.execution.outcomes import from_exception
from toolrelay.tools.sources.mcp.server import Server

seeded = settings(derandomize=True, database=None, deadline=None)

GONE = object()
ODD_JSON = st.sampled_from(
    [
        *(GONE, None, True, False, 0, -1.5, 10**30, float("inf"), "", "odd", "half \ud83d", "("),
        *([], ["odd"], [None], [[]], {}, {"odd": None}, {"type": "odd"}, {"$ref": "#"}),
    ]
)


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[key], (*path, key))


def places_in(value):
    return st.sampled_from(list(paths_in(value))[1:])


def damaged(value, path, odd):
    value = holder = copy.deepcopy(value)
    for key in path[:-1]:
        holder = holder[key]
    if odd is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = odd
    return value


ENTRY = {
    "name": "search",
    "title": "Search",
    "description": "Search the orders.",
    "inputSchema": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {
            "words": {"type": "string", "pattern": "^\\w+$", "description": "What to find."},
            "limit": {"type": "integer", "exclusiveMinimum": 0, "default": 5},
            "tags": {"type": "array", "items": {"$ref": "#/definitions/Tag"}},
            "order": {"anyOf": [{"enum": ["new", "old"]}, {"type": "null"}]},
        },
        "required": ["words"],
        "additionalProperties": False,
        "definitions": {"Tag": {"type": "string", "minLength": 1}},
    },
    "outputSchema": {"type": "object"},
    "annotations": {"readOnlyHint": True},
}


@settings(seeded, max_examples=10)
@given(st.lists(st.tuples(places_in(ENTRY), ODD_JSON), min_size=15, max_size=15))
def test_a_damaged_tool_is_offered_or_reported_and_the_others_stay(tmp_path_factory, damages):
    """Each process lists fifteen tools, since starting one takes longer than the rest."""
    odd = [damaged({**ENTRY, "name": f"t{n}"}, *each) for n, each in enumerate(damages)]
    tools = [{**ENTRY, "name": "first"}, *odd, {**ENTRY, "name": "last"}]
    listing = listing_of(scripted(tmp_path_factory.mktemp("list"), pages=[{"tools": tools}]))
    assert listing.down is None
    for name in ("first", "last"):
        assert listing.tools[name].spec.parameters["properties"].keys() == {
            *("words", "limit", "tags", "order")
        }
    names = [each.get("name") for each in tools]
    repeats = sum(names.count(name) - 1 for name in {n for n in names if n and type(n) is str})
    assert len(listing.tools) + len(listing.problems) == len(tools) - repeats
    for tool in listing.tools.values():
        sent = {"words": "a", "limit": 1, "tags": ["b"], "order": "new"}
        checked = steps.validate(tool, json.dumps(sent), context={})
        assert getattr(checked, "status", "invalid") == "invalid"


RESULT = {
    "content": [
        {"type": "text", "text": "Mark1", "annotations": {"priority": 1}},
        {"type": "image", "data": "iVBORw0KGgoAAAAA", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///Mark2", "text": "Mark3"}},
        {"type": "resource_link", "name": "Mark4", "uri": "https://example.com/Mark5"},
    ],
    "structuredContent": {"ids": ["Mark6", {"id": "Mark7"}]},
    "isError": False,
    "_meta": {"trace": "1"},
}


@pytest.fixture(scope="module")
def say(tmp_path_factory):
    """Has one server write this for a call. Gives the tool, its answer, and how often it ran."""
    folder, loop = tmp_path_factory.mktemp("result"), asyncio.new_event_loop()
    listings = asyncio.Queue()
    source = replace(scripted(folder), session="shared")
    serving = loop.create_task(Server(source).serve(listings.put_nowait))
    tool = loop.run_until_complete(listings.get()).tools["say"]

    async def call(output):
        (folder / "requests").write_text("")
        calling = asyncio.wait_for(tool(ToolContext(), say=output), 20)
        [answer] = await asyncio.gather(calling, return_exceptions=True)
        return tool, answer, (folder / "requests").read_text().count("tools/call")

    yield lambda output: loop.run_until_complete(call(output))
    serving.cancel()
    loop.run_until_complete(asyncio.wait([serving]))
    loop.close()


def reply(result):
    return f'{{"jsonrpc":"2.0","id":ID,"result":{result}}}'


@settings(seeded, max_examples=200)
@given(places_in(RESULT), ODD_JSON)
def test_the_rest_of_a_damaged_mcp_result_reaches_the_model(say, path, odd):
    sent = json.dumps(damaged(RESULT, path, odd))
    _, answer, runs = say(reply(sent))
    call = call_that_gave(answer)
    assert runs == 1
    assert call.status == "succeeded" or (path, call.error.type) == (("isError",), "mcp_tool_error")
    for mark in (f"Mark{number}" for number in range(1, 8)):
        assert (mark in call.content) == (mark in sent)
    if call.status == "succeeded" and path[:2] not in (("content",), ("content", 1)):
        assert [file.media_type for file in call.files] == ["image/png"]


@settings(seeded, max_examples=15)
@given(st.integers(0, len(json.dumps(RESULT))), st.sampled_from(['"', "\xff", "\t", "}", "50% "]))
def test_a_stray_character_in_an_mcp_result_never_has_its_tool_run_again(say, at, stray):
    text = json.dumps(RESULT)
    tool, answer, runs = say(reply(text[:at] + stray + text[at:]))
    assert runs == 1
    if isinstance(answer, BaseException):
        outcome = from_exception(tool, answer, context={})
        assert (outcome.final, outcome.harmless) == (True, False)
    assert call_that_gave(answer).content.count("Mark") >= 6


ORDER = {"id": 7, "lines": [{"sku": "a", "prices": [1.5, None]}, {"sku": "é"}], "paid": True}


class Named:
    def __str__(self):
        return "named"


class Faulty:
    def __iter__(self):
        raise RuntimeError


# What makes the value, and what it becomes.
ODD_VALUES = [
    (Named, "named"),
    (lambda: os.fsdecode(b"\xe9"), r"\xe9"),
    (lambda: Path(os.fsdecode(b"\xe9")), r"\xe9"),
    (lambda: b"\xff", {"base64": "/w=="}),
    (lambda: float("-inf"), "-Infinity"),
    (lambda: Decimal("1.10"), "1.10"),
    (lambda: date(2026, 1, 2), "2026-01-02"),
    (lambda: 10**5000, "1" + "0" * 5000),
    (threading.Lock, "[Left out: a lock that has no JSON form]"),
    (Faulty, "[Left out: a Faulty that raised RuntimeError]"),
]
# What holds it, and what that becomes.
HOLDERS = [
    (lambda it: it, lambda it: it),
    (lambda it: iter([it]), lambda it: [it]),
    (lambda it: {"a": it}.values(), lambda it: [it]),
    (lambda it: MappingProxyType({"a": it}), lambda it: {"a": it}),
    (lambda it: SimpleNamespace(a=it), lambda it: {"a": it}),
    (lambda it: {1: it, "1": 0}, lambda it: [[1, it], ["1", 0]]),
]


@settings(seeded, max_examples=150)
@given(
    places_in(ORDER), st.sampled_from(ODD_VALUES), st.lists(st.sampled_from(HOLDERS), max_size=3)
)
def test_an_odd_value_changes_nothing_else_in_a_python_result(path, odd, holders):
    value, expected = odd[0](), odd[1]
    for hold, become in holders:
        value, expected = hold(value), become(expected)
    call = call_that_gave(damaged(ORDER, path, value))
    assert (call.status, call.result) == ("succeeded", damaged(ORDER, path, expected))
    assert json.loads(call.content) == call.result

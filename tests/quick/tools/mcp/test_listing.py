"""One odd entry in a server's list costs at most its own tool, and that is never silent."""

import json

import pytest

from tests.quick.tools.mcp.serving import listing_of, scripted
from toolrelay.tools.execution import steps

pytestmark = pytest.mark.timeout(60)

WORD = {"type": "string"}
PLAIN = {"type": "object", "properties": {"a": WORD}}
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))


def with_a(declared, **more):
    return {"inputSchema": {"type": "object", "properties": {"a": declared}, **more}}


def matching(pattern, good, bad):
    return with_a({**WORD, "pattern": pattern}), {"a": good}, {"a": bad}


# For each: its entry, arguments that it takes, and arguments that it refuses.
OFFERED = {
    "no_type": ({"inputSchema": {"properties": {"a": WORD}}}, {"a": "x"}, {"a": []}),
    "no_schema": ({}, {}, {"a": 1}),
    "empty_schema": ({"inputSchema": {}}, {}, {"a": 1}),
    "only_fields": ({"inputSchema": {"a": WORD}}, {"a": "x"}, {"a": []}),
    "schema_as_text": ({"inputSchema": json.dumps(PLAIN)}, {"a": "x"}, {"a": []}),
    "snake_case": ({"input_schema": PLAIN}, {"a": "x"}, {"a": []}),
    "odd_output": ({**with_a(WORD), "outputSchema": "string"}, {"a": "x"}, {"a": []}),
    "odd_hints": ({**with_a(WORD), "annotations": [], "description": 7}, {"a": "x"}, {"a": []}),
    "php": ({"inputSchema": {"type": "object", "properties": [], "required": None}}, {}, {"a": 1}),
    "letters": matching(r"^\p{L}+$", "Zoë", "Zo3"),
    "named_group": matching(r"^(?<x>\d)-\k<x>$", "1-1", "1-2"),
    "code_point": matching(r"^[\u{1F600}-\u{1F64F}]$", "\U0001f601", "x"),
    "anything": matching("^a[^]*$", "a\nb", "b"),
    "dash_in_class": matching(r"^[\w-.]+$", "a-b.c", "a b"),
    "lookbehind": matching(r"(?<=\d+)px$", "10px", "px"),
    "unreadable_pattern": (with_a({**WORD, "pattern": "("}), {"a": "x"}, {"a": []}),
    "flag": (with_a({"minimum": 0, "exclusiveMinimum": True}), {"a": 1}, {"a": 0}),
    "flag_off": (
        with_a({"maximum": 9, "exclusiveMaximum": False}, **{"$schema": DRAFT_7}),
        {"a": 9},
        {"a": 10},
    ),
    "bound_in_draft_4": (
        with_a({"exclusiveMinimum": 0}, **{"$schema": DRAFT_4}),
        {"a": 1},
        {"a": 0},
    ),
    "required_flag": (with_a({**WORD, "required": True}), {"a": "x"}, {}),
    "required_unlisted": (with_a(WORD, required=["b", "b"]), {"b": 1}, {"a": "x"}),
    "python_types": (with_a({"type": ["int", "None"]}), {"a": 1}, {"a": "x"}),
    "bare_type": (with_a("STRING"), {"a": "x"}, {"a": []}),
    "tuple": (with_a({"type": "array", "items": [WORD]}), {"a": ["x", 1]}, {"a": [[]]}),
    "infinity": (with_a({"minimum": 0, "maximum": float("inf")}), {"a": 1e30}, {"a": -1}),
}
LEFT_OUT = {
    "dangling": {"name": "dangling", **with_a({"$ref": "#/$defs/Gone"})},
    "a_list": {"name": "a_list", "inputSchema": {"type": "array"}},
    "a_number": {"name": "a_number", "inputSchema": 7},
    "Nameless": {"description": "Nameless"},
    "only_text": "only_text",
    "twice": {"name": "twice", "description": "The second"},
}


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    offered = [{"name": name, **entry} for name, (entry, _, _) in OFFERED.items()]
    pages = [
        {"tools": [{"name": "twice"}, *LEFT_OUT.values()], "nextCursor": 1},
        {"tools": None, "nextCursor": "2"},
        {"tools": offered, "nextCursor": "2"},
    ]
    return listing_of(scripted(tmp_path_factory.mktemp("server"), pages=pages))


@pytest.mark.parametrize("name", OFFERED)
def test_a_tool_with_an_odd_entry_is_offered_and_its_rules_hold(listing, name):
    _, good, bad = OFFERED[name]
    tool = listing.tools[name]
    assert steps.validate(tool, json.dumps(good), context={}).kwargs == good
    assert steps.validate(tool, json.dumps(bad), context={}).status == "invalid"


def test_a_rule_that_cannot_be_mended_reaches_the_model_in_words(listing):
    declared = listing.tools["unreadable_pattern"].spec.parameters["properties"]["a"]
    assert '"pattern":"("' in declared["description"]


@pytest.mark.parametrize("name", LEFT_OUT)
def test_a_tool_that_cannot_be_used_is_named_and_costs_no_other(listing, name):
    assert (listing.down, listing.tools.keys()) == (None, OFFERED.keys())
    assert sum(name in problem for problem in listing.problems) == 1

"""One tool's odd schema costs no other tool, and loses none of its rules."""

import json
import weakref
from typing import Annotated

import pytest
from pydantic import Field

from tests.quick.orchestrator.providers.wire import (
    FIND,
    Picky,
    config,
    question,
    rows,
    tool_with,
)
from toolrelay import tool
from toolrelay.orchestrator.providers import ModelError
from toolrelay.orchestrator.providers.request import build_request
from toolrelay.records import tool_definition
from toolrelay.schemas.answers import read_answer
from toolrelay.testing import ToolCall, call_tool

WORD = {"type": "string"}


def nested(**properties):
    return {"type": "object", "properties": properties}


TREE = nested(**{"@id": WORD, "kids": {"type": "array", "items": {"$ref": "#"}}})
NAMES = {
    "OData": ({"$top": WORD}, '{"top":"a"}', '{"$top":"a"}'),
    "brackets": ({"filter[id]": WORD}, '{"filter_id":"a"}', '{"filter[id]":"a"}'),
    "another script": ({"城市": WORD}, '{"argument":"a"}', '{"城市":"a"}'),
    "too long": ({"n" * 70: WORD}, f'{{"{"n" * 56}":"a"}}', f'{{"{"n" * 70}":"a"}}'),
    "a name that is taken": (
        {"$top": WORD, "top": WORD},
        '{"top":"a","top_2":"b"}',
        '{"top":"a","$top":"b"}',
    ),
    "in a list": (
        {"all": {"type": "array", "items": {"anyOf": [WORD, nested(**{"a b": {}})]}}},
        '{"all":["a_b",{"a_b":12345678901234567890.10}]}',
        '{"all":["a_b",{"a b":12345678901234567890.10}]}',
    ),
    "in a tree": (TREE["properties"], '{"kids":[{"id":"a"}]}', '{"kids":[{"@id":"a"}]}'),
    "beside a free mapping": (
        {"$top": WORD, "tags": {"type": "object"}},
        '{"top":"a","tags":{"top":1,"$top":2}}',
        '{"$top":"a","tags":{"top":1,"$top":2}}',
    ),
}


@pytest.mark.parametrize(("properties", "written", "meant"), **rows(NAMES))
def test_an_argument_is_renamed_for_the_model_and_mapped_back(properties, written, meant):
    tools = [tool_with(required=properties, **properties)]
    server = Picky(lambda _: None, "anthropic", ToolCall("find", written, id="a"))
    [(reply, _)] = server.ask(question(tools=tools, stream=True))
    schema = server.taken[0]["tools"][0]["input_schema"]
    assert list(schema["properties"]) == schema["required"]
    assert json.loads(written).keys() <= schema["properties"].keys()
    assert (
        reply.calls[0].arguments == reply.message["tool_calls"][0]["function"]["arguments"] == meant
    )

    result = {"role": "tool", "tool_call_id": "a", "content": "A"}
    messages = [*question().messages, reply.message, result]
    for natives in ({}, {1: reply.native}):
        later = question(tools=tools, messages=messages, natives=natives)
        body = build_request(later, config("anthropic")).body
        assert body["messages"][1]["content"][-1]["input"] == json.loads(written)


@pytest.mark.parametrize(
    ("written", "runs"), [({"$top": "a"}, True), ({"$top": "a", "top": "b"}, False)]
)
def test_the_real_name_is_taken_too_but_not_both(written, runs):
    server = Picky(lambda _: None, "anthropic", ToolCall("find", written))
    [(reply, _)] = server.ask(question(tools=[tool_with(**{"$top": WORD})]))
    assert (json.loads(reply.calls[0].arguments), reply.calls[0].problem is None) == (written, runs)


def test_a_strict_tools_optional_parameters_become_no_unions_on_messages():
    prompt = question(tools=[tool_with(strict=True, word=WORD)])
    [sent] = build_request(prompt, config("anthropic")).body["tools"]
    assert (sent["strict"], sent["input_schema"]["properties"]) == (True, {"word": WORD})


@pytest.mark.parametrize(
    "pattern",
    [
        r"^\p{L}+$",
        "^(?<all>[a-z]+)$",
        "^(?P<all>[a-z]+)$",
        "^[[:alpha:]]+$",
        "(?i)^[A-Z]+$",
        r"^[a-z]+\z",
    ],
)
def test_a_pattern_that_is_not_portable_goes_in_words_and_is_still_enforced(pattern):
    @tool
    def greet(name: Annotated[str, Field(pattern=pattern)]):
        """Greet."""

    sent = tool_definition(greet.spec)["function"]["parameters"]["properties"]["name"]
    assert "pattern" not in sent
    assert json.dumps(pattern) in sent["description"]
    assert [call_tool(greet, {"name": name}).status for name in ("zoe", "1")] == [
        "succeeded",
        "invalid",
    ]


@pytest.mark.parametrize("pattern", [r"^(?:a|b)+?\d{2}$", r"^(?!x)[\[\]*+(?-]\\p$", r"(?<=a)\++"])
def test_a_portable_pattern_stays(pattern):
    word = WORD | {"pattern": pattern}
    assert tool_definition(tool_with(word=word))["function"]["parameters"]["properties"] == {
        "word": word
    }


def test_names_that_only_such_a_pattern_allows_are_not_forbidden_without_it():
    names = {"type": "object", "patternProperties": {r"\p{L}": WORD}, "additionalProperties": False}
    sent = tool_definition(tool_with(names=names))["function"]["parameters"]["properties"]["names"]
    assert ("patternProperties" in sent, sent["additionalProperties"]) == (False, True)


MANY = [tool_with(f"tool_{n}", word=WORD | {"maxLength": 9}) for n in range(40)]
REFUSALS = {
    "by its place": ("anthropic", "tools.27.custom.description: it is wrong"),
    "by a parameter": ("responses", {"message": "It is wrong.", "param": "tools[27].parameters"}),
    "by Gemini's place": ("chat", "tools[0].function_declarations[27].parameters: it is wrong"),
    "not at all": ("chat", "Failed to build a grammar"),
}


def refusing_one(api, said):
    return Picky(lambda body: '"tool_27"' in json.dumps(body) and said, api)


@pytest.mark.parametrize(("api", "said"), **rows(REFUSALS))
def test_the_error_names_a_tool_that_cannot_be_mended_however_the_server_names_it(api, said):
    server = refusing_one(api, said)
    for error, _ in server.ask(*[question(tools=MANY)] * 2):
        assert (error.type, "the tool tool_27 " in error.message) == ("model_bad_request", True)
    assert len(server.taken) < 7


def test_the_check_finds_the_tool_behind_any_refusal():
    with pytest.raises(ModelError, match="the tool tool_27 "):
        refusing_one("chat", "No.").use(lambda models: models.check("m", MANY))


def test_the_check_blames_no_tool_for_a_refusal_of_something_else():
    with pytest.raises(ModelError, match="refused the request"):
        Picky(lambda _: "Bad schema").use(lambda models: models.check("m", MANY))


def test_a_mended_tool_is_named_by_every_check_and_to_no_run_that_lacks_it():
    odd = tool_with("odd", word=WORD | {"x-odd": 1})

    async def use(models):
        exchanges = [await models.get("m").try_once(question(tools=[each])) for each in (odd, FIND)]
        return exchanges, await models.check("m", [FIND, odd])

    said = "Invalid schema for function 'odd'"
    exchanges, mended = Picky(lambda body: '"x-odd": 1' in json.dumps(body) and said).use(use)
    assert [each.adjustments for each in exchanges] == [{"schema_in_words:odd@1"}, set()]
    assert mended == {"odd": f"HTTP 400: {said}"}


@pytest.mark.parametrize(
    "before",
    [
        "<think></think>",
        "<think>\nIs it {}?\n</think>\n\n",
        "So it is.</think>",
        "[THINK]Hm[/THINK]",
        "<thought>a</thought><thought>b</thought>",
        "",
    ],
)
@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```"])
def test_an_answer_may_follow_the_models_reasoning(before, form):
    answer = '{"tag": "</think>"}'
    assert read_answer({"required": ["tag"]}, before + form.format(answer)) == (answer, [])


@pytest.mark.parametrize(
    "text", ['<think>{"a": 1}', '<think>{"a": 1}</think>', "<think></think>So: {}"]
)
def test_json_inside_reasoning_or_prose_is_no_answer(text):
    assert read_answer({}, text)[1]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_tools_schema_is_made_once_for_all_lists_and_is_not_kept_past_the_tool(api):
    def last_schema(*tools):
        sent = build_request(question(tools=tools), config(api)).body["tools"][-1]
        return sent.get("input_schema") or sent.get("function", sent)["parameters"]

    for n in range(20):  # A new tool is likely to get the address of the one before.
        tool = tool_with(**{f"n{n}": {"type": "string"}})
        assert list(last_schema(tool)["properties"]) == [f"n{n}"]
        assert last_schema(tool_with("other"), tool) is last_schema(tool)
        kept = weakref.ref(tool)
        del tool
        assert kept() is None

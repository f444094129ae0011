"""Each row of the table of mendings, against a server that refuses as providers are said to."""

import base64
import io
import json
import re
from dataclasses import dataclass, replace
from itertools import pairwise

import pytest
from PIL import Image
from structlog.testing import capture_logs

from tests.quick.orchestrator.providers.wire import (
    FIND,
    Picky,
    call,
    completion,
    question,
    read,
    tool_with,
)
from toolrelay.orchestrator.providers import Reply
from toolrelay.orchestrator.providers.mending.table import MENDINGS
from toolrelay.testing import ToolCall

USER = {"role": "user", "content": "Hello"}
NAMED = {"type": "function", "function": {"name": "find"}}
OTHER = FIND.model_copy(update={"name": "other"})


def picture(width, height, format="PNG"):
    Image.new("L", (width, height)).save(saved := io.BytesIO(), format)
    return base64.b64encode(saved.getvalue()).decode()


SMALL = [picture(10 + n, 10) for n in range(22)]
TALL = {format: picture(128, 9000, format) for format in ("PNG", "JPEG", "GIF", "WEBP")}
BROKEN = base64.b64encode(b"This is no image at all.").decode()


def showing(*images, **changes):
    """The turn after a call that returned these images."""
    parts = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{i}"}} for i in images
    ]
    result = {
        "role": "tool",
        "tool_call_id": "call_1",
        "content": [{"type": "text", "text": "A"}, *parts],
    }
    turn = {"role": "assistant", "content": None, "tool_calls": [call()]}
    return question(messages=[USER, turn, result], **changes)


def after(body, api="chat", model=None):
    reply = read(body, api, model)
    results = [{"role": "tool", "tool_call_id": c.id, "content": "A"} for c in reply.calls]
    natives = {1: reply.native} if reply.native else {}
    return question(messages=[USER, reply.message, *results], natives=natives)


def after_own(body, api="chat"):
    return lambda model: after(body, api, model)


def with_params(**params):
    return question(params=params)


def text(body):
    return json.dumps(body)


def has(*words):
    return lambda body: all(word in text(body) for word in words)


def field(name):
    return lambda body: name in body


def calls_of(body):
    return [each for message in body["messages"] for each in message.get("tool_calls", ())]


def images_in(body):
    return len(re.findall(r'"type": "(input_)?image(_url)?"', text(body)))


def shows(*images):
    """Only these, and the model is told that there were more."""
    return lambda body: images_in(body) == len(images) and has("cannot be shown", *images)(body)


def is_forced(body):
    return body.get("tool_choice", "auto") not in ("auto", {"type": "auto"})


@dataclass
class Case:
    row: str
    said: str | dict
    refuses: object
    """Whether the server refuses this body."""
    prompt: object
    holds: object = None
    """What else is true of the body that it takes."""
    api: str | None = "chat"
    refusals: int = 1
    remembered: bool = True
    status: int = 400
    as_fallback: bool = False


CALLED = after(completion(call()))
THINKING = {"type": "thinking", "thinking": "Hm", "signature": "sealed"}
USE = {"type": "tool_use", "id": "a", "name": "find", "input": {}}
ITEM = {"type": "function_call", "call_id": "a", "name": "find", "arguments": "{}"}
NOTES = {"file_data": "data:text/plain;base64,bWlsaw==", "filename": "notes.txt"}
WORD = {"type": "string"}
TWO_TOOLS = [OTHER, tool_with(size={"type": "integer", "x-odd": 1}, required=["size"])]

CASES = [
    Case(
        "only Responses",
        "To use function tools, use /v1/responses.",
        field("messages"),
        question(),
        api=None,
    ),
    Case(
        "stale reasoning",
        "Invalid `signature` in `thinking` block",
        has("sealed"),
        after_own({"content": [THINKING, USE]}, "anthropic"),
        api="anthropic",
        remembered=False,
    ),
    Case(
        "stale reasoning",
        "Corrupted thought signature.",
        has("sealed"),
        after_own(completion(call(extra_content={"google": {"thought_signature": "sealed"}}))),
        remembered=False,
    ),
    Case(
        "unsigned calls",
        "Function call is missing a thought_signature. It is the function call `find`",
        lambda body: any("extra_content" not in each for each in calls_of(body)),
        CALLED,
        has('{"google": {"thought_signature": "skip_thought_signature_validator"}}'),
        as_fallback=True,
    ),
    *(
        Case(
            "calls without reasoning",
            said,
            lambda body: "reasoning_content" not in body["messages"][1],
            CALLED,
        )
        for said in (
            "thinking is enabled but reasoning_content is missing in assistant tool call message",
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )
    ),
    Case(
        "calls without thinking",
        "messages.1.content.0: Expected `thinking` or `redacted_thinking`, but found `tool_use`",
        field("thinking"),
        replace(CALLED, params={"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        api="anthropic",
        remembered=False,
    ),
    Case(
        "other call ids",
        "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.",
        lambda body: not re.fullmatch("[A-Za-z0-9]{9}", calls_of(body)[0]["id"]),
        CALLED,
    ),
    *(
        Case(
            "a user's message after a tool's",
            said,
            lambda body: ("tool", "user") in pairwise(m["role"] for m in body["messages"]),
            showing(SMALL[0]),
            has(SMALL[0]),
            status=status,
        )
        for said, status in (
            ("Unexpected role 'user' after role 'tool'", 400),
            ("A user message cannot follow a tool message.", 422),
            ("After the optional system message, conversation roles must alternate", 500),
        )
    ),
    Case(
        "the developer role",
        "messages[0].role: unknown variant `developer`, expected one of `system`, `user`",
        has('"developer"'),
        question(messages=[{"role": "developer", "content": "Be brief."}, USER]),
        has('"system"', "Be brief."),
    ),
    Case(
        "a file that is not a PDF",
        "Expected a data URL with an application/pdf MIME type, but got 'text/plain'.",
        has("file_data"),
        question(messages=[USER | {"content": [{"type": "file", "file": NOTES}]}]),
        has("notes.txt", "milk"),
    ),
    *(
        Case("a tool choice", said, is_forced, question(tool_choice=choice), has(asked), api=api)
        for said, choice, asked, api in (
            (
                "deepseek-reasoner does not support this tool_choice",
                "required",
                "Call one of",
                "chat",
            ),
            ("tool_choice 'specified' is incompatible with thinking", NAMED, "Call find", "chat"),
            ("Only auto is allowed for tool_choice", "required", "Call one of", "responses"),
            (
                "Thinking may not be enabled when tool_choice forces tool use",
                NAMED,
                "Call find",
                "anthropic",
            ),
        )
    ),
    Case(
        "a tool choice",
        "Unknown parameter: tool_choice",
        field("tool_choice"),
        question(tool_choice="none"),
        has("call no tools"),
    ),
    Case(
        "a tool choice",
        "Invalid tool_choice type: allowed_tools",
        has("allowed_tools"),
        question(
            tools=[FIND, OTHER],
            tool_choice={
                "type": "allowed_tools",
                "allowed_tools": {"mode": "required", "tools": [NAMED]},
            },
        ),
        lambda body: (len(body["tools"]), body["tool_choice"]) == (1, "required"),
    ),
    *(
        Case(
            "the cap's name",
            said,
            field(refused),
            with_params(**{given: 99}),
            lambda body: 99 in body.values(),
        )
        for said, refused, given in (
            (
                "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
                "max_tokens",
                "max_tokens",
            ),
            (
                "max_completion_tokens: Extra inputs are not permitted",
                "max_completion_tokens",
                "max_completion_tokens",
            ),
        )
    ),
    Case(
        "the cap's name",
        "Setting 'max_tokens' and 'max_completion_tokens' at the same time is not supported.",
        has("max_tokens", "max_completion_tokens"),
        with_params(max_completion_tokens=99),
        lambda body: body["max_completion_tokens"] == 99,
    ),
    *(
        Case(
            "too high a cap",
            said,
            lambda body: body["max_tokens"] > 8192,
            prompt,
            has("8192"),
            api=api,
        )
        for said, prompt, api in (
            (
                "max_tokens: 16384 > 8192, the maximum for claude-3-5-haiku-20241022",
                question(),
                "anthropic",
            ),
            ("The valid range of max_tokens is [1, 8192]", with_params(max_tokens=9000), "chat"),
            ("maxOutputTokens is from 1 to 8193 (exclusive)", with_params(max_tokens=9000), "chat"),
        )
    ),
    Case(
        "two samplers",
        "`temperature` and `top_p` cannot both be specified for this model.",
        has("temperature", "top_p"),
        with_params(temperature=0, top_p=1),
        field("temperature"),
        api="anthropic",
    ),
    *(
        Case(
            "an optional field",
            said,
            has(name),
            question(params={"top_p": 1, **params}, stream=True),
            field("top_p"),
            api=api,
        )
        for said, name, params, api in (
            (
                "`temperature` is deprecated for this model.",
                "temperature",
                {"temperature": 0},
                "anthropic",
            ),
            (
                {"message": "Unsupported value.", "param": "temperature"},
                "temperature",
                {"temperature": 0},
                "chat",
            ),
            (
                "Model does not support parameter presencePenalty.",
                "presence",
                {"presence_penalty": 1},
                "chat",
            ),
            (
                "Unsupported parameter: 'reasoning.effort'",
                "effort",
                {"reasoning_effort": "low"},
                "responses",
            ),
            ('Invalid JSON payload received. Unknown name "seed"', "seed", {"seed": 1}, "chat"),
            (
                "Unrecognized request argument supplied: stream_options",
                "stream_options",
                {},
                "chat",
            ),
            ("Unknown parameter: 'prompt_cache_key'.", "prompt_cache_key", {}, "responses"),
            ("Encrypted content is not supported with this model.", "include", {}, "responses"),
            ("cache_control: Extra inputs are not permitted", "cache_control", {}, "anthropic"),
        )
    ),
    Case(
        "enforcing the answer's schema",
        "This response_format type is unavailable now",
        field("response_format"),
        question(answer_schema={"type": "object"}),
    ),
    Case(
        "enforcing the answer's schema",
        "Unsupported parameter: 'response_format'. It has moved to 'text.format'.",
        field("response_format"),
        question(answer_schema={"type": "object"}),
        lambda body: body["text"]["format"]["schema"] == {"type": "object"},
        api="responses",
    ),
    Case(
        "an argument's name",
        "tools.0.custom.input_schema.properties: Property keys should match pattern",
        has('"$top"'),
        question(tools=[tool_with(**{"$top": WORD})]),
        has('"top"'),
    ),
    Case(
        "a pattern without anchors",
        "JSON schema conversion failed:\nPattern must start with '^' and end with '$'",
        has('"pattern": "a"'),
        question(tools=[tool_with(word=WORD | {"pattern": "a"})]),
    ),
    Case(
        "strict tools",
        "Too many strict tools (21). The maximum is 20.",
        has('"strict"'),
        question(tools=[tool_with(strict=True, word=WORD)]),
        api="anthropic",
    ),
    *(
        Case(
            "a schema's keyword",
            said,
            has(f'"{keyword}": '),
            question(tools=[tool_with(word=WORD | {keyword: value, "maxLength": 9})]),
            has(keyword, '"maxLength": 9'),
        )
        for said, keyword, value in (
            (
                "Unknown name \"const\" at 'tools[0].function_declarations[0].parameters'",
                "const",
                "a",
            ),
            ("Invalid schema for function 'find': '^(?=a)' is not a 'regex'.", "pattern", "^(?=a)"),
            (
                "tools.0.parameters.properties.word.format: only 'enum' is supported",
                "format",
                "uri",
            ),
        )
    ),
    *(
        Case(
            "one tool's schema",
            said,
            has('"x-odd": 1'),
            question(tools=TWO_TOOLS),
            has("x-odd", '"type": "integer"', '"required": ["size"]'),
            api=api,
            refusals=refusals,
        )
        for said, api, refusals in (
            ("tools.1.custom.input_schema: JSON schema is invalid", "anthropic", 1),
            ("Invalid schema for function 'find': it is odd", "responses", 1),
            ("JSON schema conversion failed", "chat", 3),
        )
    ),
    *(
        Case("no images at all", said, images_in, showing(SMALL[0]), shows(), status=status)
        for said, status in (
            ("messages[3]: unknown variant `image_url`, expected `text`", 400),
            ("No endpoints found that support image input", 404),
            ("image input is not supported - hint: provide the mmproj", 500),
        )
    ),
    Case(
        "large images among many",
        "Image dimensions exceed max allowed size for many-image requests: 2000 pixels",
        lambda body: images_in(body) > 20,
        showing(*SMALL),
        shows(*SMALL[2:]),
        api="anthropic",
    ),
    *(
        Case(
            "too many images",
            said,
            lambda body: images_in(body) > 5,
            showing(*SMALL[:6]),
            shows(*SMALL[1:6]),
            api=api,
        )
        for said, api in (
            ("Too many images provided. This model supports up to 5 images", "chat"),
            ("At most 5 image(s) may be provided in one request.", "responses"),
            ("Image count 6 exceeds limit 5 per request.", "anthropic"),
            ("Too many images.", "chat"),
        )
    ),
    *(
        Case(
            "too many pixels",
            "At least one of the image dimensions exceed max allowed size: 8000 pixels",
            has(tall),
            showing(SMALL[0], tall, SMALL[1]),
            shows(*SMALL[:2]),
            api="anthropic",
        )
        for tall in TALL.values()
    ),
    Case(
        "too large a request",
        "Request Entity Too Large",
        lambda body: images_in(body) > 1,
        showing(*SMALL[:4]),
        shows(SMALL[3]),
        refusals=2,
        status=413,
    ),
    Case(
        "an image that is named",
        "messages.2.content.0.tool_result.content.2.image.source.base64: image exceeds 5 MB",
        has(SMALL[1]),
        showing(*SMALL[:3]),
        shows(SMALL[0], SMALL[2]),
        api="anthropic",
    ),
    Case(
        "an image that is not named",
        {
            "code": "image_parse_error",
            "message": "You uploaded an unsupported image. Formats include png.",
        },
        has(BROKEN),
        showing(SMALL[0], BROKEN, SMALL[1]),
        lambda body: shows(*SMALL[:2])(body) and "include" in body,
        api="responses",
    ),
    Case(
        "an image that is not named",
        "Could not process image",
        has(SMALL[0]),
        showing(*SMALL[:3]),
        shows(*SMALL[1:3]),
        refusals=3,
    ),
    *(
        Case("a field in the history", said, has(name), after_own(body, api), has("Hm"), api=api)
        for said, name, body, api in (
            (
                "'messages.1' : for 'role:assistant' property 'channel' is unsupported",
                "channel",
                completion(call(), channel="analysis", reasoning="Hm"),
                "chat",
            ),
            (
                {
                    "message": {
                        "detail": [
                            {"loc": ["body", "messages", 1, "assistant", "tool_calls", 0, "origin"]}
                        ]
                    }
                },
                "origin",
                completion(call(origin="x"), reasoning="Hm"),
                "chat",
            ),
            (
                "Unknown parameter: 'input[2].status'.",
                "status",
                {
                    "output": [
                        {"type": "reasoning", "encrypted_content": "Hm"},
                        ITEM | {"status": "completed"},
                    ]
                },
                "responses",
            ),
            (
                "messages.1.content.1.tool_use.caller: Extra inputs are not permitted",
                "caller",
                {"content": [THINKING, USE | {"caller": {"type": "direct"}}]},
                "anthropic",
            ),
        )
    ),
    *(
        Case(
            "a cap that fills the context",
            said,
            lambda body: body["max_tokens"] > 5000,
            prompt,
            lambda body: body["max_tokens"] == 4096,
            api=api,
            remembered=prompt.params.get("max_tokens") != 8000,
        )
        for said, prompt, api in (
            (
                "'max_tokens' or 'max_completion_tokens' is too large: 16384. This model's maximum "
                "context length is 8192 tokens and your request has 20 input tokens.",
                question(),
                "anthropic",
            ),
            (
                "This endpoint's maximum context length is 8192 tokens. However, you requested "
                "about 9020 tokens (20 of text input, 9000 in the output).",
                with_params(max_tokens=9000),
                "chat",
            ),
            (
                "This model's maximum context length is 8192 tokens. However, you requested 11000 "
                "tokens (3000 in the messages, 8000 in the completion).",
                with_params(max_tokens=8000),
                "chat",
            ),
        )
    ),
    Case(
        "a value that was meant for another model",
        "temperature: range: 0..1",
        field("temperature"),
        with_params(temperature=1.5),
        api="anthropic",
        as_fallback=True,
    ),
    Case(
        "this answer's schema",
        "No.",
        field("response_format"),
        question(answer_schema={"type": "object"}),
    ),
    Case(
        "any image", "Request contains an invalid argument.", images_in, showing(SMALL[0]), shows()
    ),
]


@pytest.mark.parametrize("params", [{}, {"max_tokens": 4096}])
def test_a_prompt_that_is_too_long_beside_a_modest_cap_is_left_to_be_trimmed(params):
    said = "The maximum context length is 8192 tokens. Reduce the messages or the completion."
    [(error, refusals)] = Picky(lambda _: said).ask(showing(SMALL[0], params=params))
    assert (error.type, refusals) == ("model_context_length", 1)


def test_every_row_has_a_case():
    assert {case.row for case in CASES} == {row.name for row in MENDINGS}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.row)
def test_a_refusal_is_mended_once(case):
    choice = getattr(case.prompt, "tool_choice", None)
    reply = "Done." if choice in (None, "none") else ToolCall("find")
    server = Picky(lambda body: case.refuses(body) and case.said, case.api, reply, case.status)
    with capture_logs() as logs:
        (first, refusals), (second, more) = server.ask(
            case.prompt, case.prompt, as_fallback=case.as_fallback
        )
    assert isinstance(first, Reply), first.message
    assert isinstance(second, Reply), second.message
    assert (refusals, more) == (case.refusals, 0 if case.remembered else case.refusals)
    assert case.holds is None or case.holds(server.taken[-1]), server.taken[-1]
    assert {entry["refusal"] for entry in logs if "refusal" in entry} == {case.row}


def test_several_refusals_of_one_request_are_mended_in_turn():
    def objects(body):
        for name in ("temperature", "seed"):
            if name in body:
                return f"Unsupported parameter: '{name}'"
        return images_in(body) > 1 and "At most 1 image may be provided"

    prompt = showing(*SMALL[:2], params={"temperature": 0, "seed": 1})
    outcomes = Picky(objects).ask(prompt, prompt)
    assert [(outcome.text, refusals) for outcome, refusals in outcomes] == [
        ("Done.", 3),
        ("Done.", 0),
    ]


@pytest.mark.parametrize(
    ("params", "said"),
    [
        ({"temprature": 0}, "Unrecognized request argument supplied: temprature"),
        ({"temperature": 7}, "Invalid 'temperature': decimal above maximum value."),
        ({"response_format": {"type": "json_object"}}, "'response_format' is not supported"),
        ({"max_tokens": 0}, "max_tokens must be at least 1"),
    ],
)
def test_a_callers_mistake_or_restriction_is_not_mended_away(params, said):
    [(error, refusals)] = Picky(lambda body: params.keys() <= body.keys() and said).ask(
        with_params(**params)
    )
    assert (error.type, refusals, said.rstrip(".") in error.message) == (
        "model_bad_request",
        1,
        True,
    )


def test_what_is_refused_while_a_model_reasons_is_still_sent_when_it_does_not():
    server = Picky(
        lambda body: has("temperature", "high")(body) and "Unsupported parameter: 'temperature'"
    )
    server.ask(
        *(with_params(temperature=0, reasoning_effort=effort) for effort in ("high", "none"))
    )
    assert ["temperature" in body for body in server.taken] == [False, True]


def test_a_mending_that_did_not_help_is_undone_and_not_remembered():
    said = "Unsupported image, whatever its 'seed'"
    server = Picky(lambda body: has(BROKEN)(body) and said)
    server.ask(showing(BROKEN, params={"seed": 1}), with_params(seed=1))
    assert ["seed" in body for body in server.taken] == [True, True]


def test_one_callers_words_quoted_in_a_refusal_change_nothing_for_others():
    link = {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/not a vision model"}}
    server = Picky(lambda body: has(":9/")(body) and f"Cannot download {link['image_url']['url']}")
    server.ask(question(messages=[USER | {"content": [link]}], conversation="a"), showing(SMALL[0]))
    assert [images_in(body) for body in server.taken] == [0, 1]


def test_a_call_to_another_tool_than_the_one_demanded_does_not_run():
    server = Picky(
        lambda body: is_forced(body) and "tool_choice is not supported", reply=ToolCall("other")
    )
    [(error, _)] = server.ask(question(tools=[FIND, OTHER], tool_choice=NAMED))
    assert error.type == "model_bad_reply"


def test_one_call_at_a_time_holds_on_a_server_that_refuses_to_enforce_it():
    said = "Unsupported parameter: 'parallel_tool_calls'"
    server = Picky(
        lambda body: "parallel_tool_calls" in body and said, reply=[ToolCall("find")] * 2
    )
    outcomes = server.ask(with_params(parallel_tool_calls=False), question())
    assert [len(reply.calls) for reply, _ in outcomes] == [1, 2]


def test_a_server_that_refuses_everything_is_asked_a_bounded_number_of_times():
    [(error, refusals)] = Picky(lambda _: "Invalid image").ask(showing(*SMALL))
    assert (error.type, refusals) == ("model_bad_request", 13)

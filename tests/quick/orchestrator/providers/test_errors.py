"""How servers fail, and which failures are tried again."""

import asyncio
import json
import socket
from datetime import UTC, datetime

import pytest

from tests.quick.orchestrator.providers.wire import (
    ask,
    ask_with,
    call,
    chunk,
    completion,
    question,
    rows,
    settings,
)
from toolrelay.orchestrator.providers.failures import ErrorType, ModelError
from toolrelay.orchestrator.providers.refusals import retry_after
from toolrelay.orchestrator.providers.retries import retry_delay
from toolrelay.testing.scripted import RawReply


def error(status, message="No.", headers=None, **fields):
    return RawReply({"error": {"message": message, **fields}}, status=status, headers=headers or {})


def failed(code):
    """As the Responses API reports it, with a code and no type."""
    response = {"error": {"code": code, "message": "No."}, "output": []}
    return RawReply(chunks=[{"type": "response.failed", "response": response}])


TOO_LONG = "This model's maximum context length is 8192 tokens"
LISTED = [{"error": {"code": 400, "message": "Bad schema", "status": "INVALID_ARGUMENT"}}]
FATAL = {
    "no quota": (error(429, code="insufficient_quota"), "quota", "billing"),
    "no credit": (error(402), "quota", "billing"),
    "no quota, in a 200": (error(200, code="insufficient_quota"), "quota", "billing"),
    "a wrong key": (error(401), "unauthorized", "OPENAI_API_KEY"),
    "a wrong key as a 400": (error(400, "API key not valid."), "unauthorized", "OPENAI_API_KEY"),
    "forbidden": (error(403, "Not in your region"), "unauthorized", "Not in your region"),
    "an unknown model": (error(404, "No gpt-9"), "not_found", "No gpt-9"),
    "an unknown model as a 400": (error(400, "Invalid model: x"), "not_found", "TOOLRELAY_MODEL"),
    "an unknown model as a 503": (error(503, code="model_not_found"), "not_found", "`model`"),
    "too long": (error(400, TOO_LONG), "context_length", TOO_LONG),
    "too long, by code": (error(400, code="context_length_exceeded"), "context_length", "shorten"),
    "too long as a 500": (error(500, TOO_LONG), "context_length", TOO_LONG),
    "too large": (RawReply(status=413), "context_length", "413"),
    "a list for a body": (RawReply(LISTED, status=400), "bad_request", "400: Bad schema)"),
    "a list in a 200": (RawReply(LISTED), "bad_request", "400: Bad schema)"),
    "a string for an error": (RawReply({"error": "Odd"}, status=400), "bad_request", "400: Odd)"),
    "a flat error": (RawReply({"object": "error", "code": 400}), "bad_request", "400"),
    "a detail": (RawReply({"detail": [{"loc": "seed"}]}, status=422), "bad_request", "seed"),
    "plain text": (RawReply(b"Not \xff allowed", status=400), "bad_request", "allowed"),
    "a filtered request": (error(400, code="content_filter"), "content_filter", "filter"),
    "a filtered reply": (
        RawReply(completion(call(), finish="content_filter")),
        "content_filter",
        "filter",
    ),
    "an absurd wait": (error(429, headers={"Retry-After": "86400"}), "rate_limited", "3600 s"),
    "a cause inside a gateway's error": (
        error(400, "Provider returned error", metadata={"raw": json.dumps({"error": TOO_LONG})}),
        "context_length",
        TOO_LONG,
    ),
    "a request above the rate limit": (
        error(413, "Request too large", code="rate_limit_exceeded"),
        "rate_limited",
        "larger than the model's rate limit",
    ),
    "a low balance": (error(400, "Your credit balance is too low"), "quota", "billing"),
    "too many tools": (
        error(400, "Invalid 'tools': array too long."),
        "bad_request",
        "offer fewer",
    ),
    "a recitation": (
        RawReply(completion(content="Half a", finish="content_filter: RECITATION")),
        "content_filter",
        "recitation",
    ),
    "a policy, as a 403": (
        error(403, code="misalignment_policy_violation"),
        "content_filter",
        "403",
    ),
    "a policy, as a 500": (error(500, code="cyber_policy"), "content_filter", "500"),
    "moderation, as a 403": (
        error(403, 'm requires moderation on OpenRouter. Your input was flagged for "x"'),
        "content_filter",
        "flagged",
    ),
    "a monthly cap": (
        error(429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
        "quota",
        "billing",
    ),
    "a cap, in words": (error(429, "It has exceeded its monthly spending cap."), "quota", "cap"),
    "a gateway's budget": (error(429, "Budget has been exceeded!"), "quota", "Budget"),
    "a key's limit": (error(403, "Key limit exceeded (total limit)."), "quota", "billing"),
    "too long for Groq": (
        error(400, "Please reduce the length of the messages or completion."),
        "context_length",
        "shorten",
    ),
    "too long for xAI": (error(400, "The maximum prompt length is 9"), "context_length", "shorten"),
    "a huge reply": (RawReply(b" " * (9 * 2**20)), "reply_too_large", "8 MiB"),
    "a huge error": (error(400, "x" * 2**20), "bad_request", "HTTP 400"),
    "a long error": (error(400, "x\n\x1b[2J\ud83d" * 1000), "bad_request", "x [2J"),
}


@pytest.mark.parametrize(("reply", "kind", "words"), **rows(FATAL))
def test_what_cannot_pass_fails_at_once_in_one_line_naming_the_cause(reply, kind, words):
    seen = ask(reply)
    assert (seen.error.type, len(seen.requests), seen.retries) == (f"model_{kind}", 1, [])
    assert words in seen.error.message
    assert seen.error.message.isprintable()
    assert len(seen.error.message) < 700


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("misalignment_policy_violation", "content_filter"),
        ("bio_policy", "content_filter"),
        ("cyber_policy", "content_filter"),
        ("data_residency_mismatch", "bad_request"),
        ("image_too_small", "bad_request"),
    ],
)
def test_a_response_that_failed_for_what_it_was_asked_is_final(code, kind):
    seen = ask(failed(code), model_api="responses")
    assert (seen.error.type, len(seen.requests)) == (f"model_{kind}", 1)
    assert not seen.error.fallback_may_help


def finished(reason, **more):
    return RawReply({"choices": [{"message": {}, "finish_reason": reason, **more}]})


PASSING = {
    "a malformed call": (finished("function_call_filter: MALFORMED_FUNCTION_CALL"), "bad_reply", 3),
    "an unasked call": (finished("function_call_filter: UNEXPECTED_TOOL_CALL"), "bad_reply", 3),
    "a call too many": (finished("function_call_filter: TOO_MANY_TOOL_CALLS"), "bad_reply", 3),
    "a malformed call behind a gateway": (
        finished("error", native_finish_reason="MALFORMED_FUNCTION_CALL"),
        "bad_reply",
        3,
    ),
    "429": (error(429), "rate_limited", 5),
    "429 that speaks of tokens": (error(429, TOO_LONG), "rate_limited", 5),
    "429 that names a policy": (error(429, code="throttling_policy"), "rate_limited", 5),
    "429 in a 200": (error(200, code=429), "rate_limited", 5),
    "429 as text in a 200": (error(200, code="429"), "rate_limited", 5),
    "an error in a choice": (RawReply({"choices": [{"error": {"code": 502}}]}), "server_error", 5),
    "a nameless error in a 200": (RawReply({"error": "Oops"}), "server_error", 5),
    "500": (error(500), "server_error", 5),
    "529": (error(529), "server_error", 5),
    "408": (error(408), "server_error", 5),
    "a proxy's page": (RawReply("<html>Bad Gateway</html>", status=502), "server_error", 5),
    "tool_use_failed": (error(400, code="tool_use_failed"), "bad_reply", 3),
    "a page in a 200": (RawReply("<html>Sign in</html>"), "bad_reply", 3),
    "no body": (RawReply(), "bad_reply", 3),
    "other JSON": (RawReply({"status": "ok"}), "bad_reply", 3),
    "very deep JSON": (RawReply("[" * 100_000), "bad_reply", 3),
    "tool_calls with nothing": (RawReply(completion()), "empty_reply", 3),
    "empty text": (RawReply(completion(content="", finish="stop")), "empty_reply", 3),
    "reasoning alone": (RawReply(completion(reasoning_content="Hm")), "empty_reply", 3),
    "no choices": (RawReply({"choices": []}), "empty_reply", 3),
}


@pytest.mark.parametrize(("reply", "kind", "attempts"), **rows(PASSING))
def test_what_may_pass_is_tried_again_a_bounded_number_of_times(reply, kind, attempts):
    seen = ask(reply)
    assert (seen.error.type, len(seen.requests)) == (f"model_{kind}", attempts)


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "20s"}


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (error(503, headers={"Retry-After": "1"}), 1),
        (error(429, details=[RETRY_INFO]), 20),
        (RawReply([{"error": {"code": 429, "details": [RETRY_INFO]}}], status=429), 20),
        (error(429, "Please try again in 1m20.5s."), 80.5),
    ],
)
def test_the_wait_is_as_long_as_the_server_asks_wherever_it_says_so(reply, seconds):
    seen = ask(reply, "Now.")
    assert (seen.reply.text, [retry.delay for retry in seen.retries]) == ("Now.", [seconds])


WAITS = {
    "seconds": ({"retry-after": "600"}, 600),
    "a fraction": ({"retry-after": "1.5"}, 1.5),
    "milliseconds": ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
    "a date": ({"retry-after": "Thu, 01 Jan 2026 00:05:00 GMT"}, 300),
    "a date with no zone": ({"retry-after": "Thu Jan  1 00:05:00 2026"}, 300),
    "a past date": ({"retry-after": "Wed, 31 Dec 2025 00:00:00 GMT"}, 0),
    "negative": ({"retry-after": "-1"}, None),
    "not a number": ({"retry-after": "nan"}, None),
    "words": ({"retry-after": "soon"}, None),
}


@pytest.mark.parametrize(("headers", "seconds"), **rows(WAITS))
def test_retry_after_is_read_in_each_form_and_honoured_in_full(headers, seconds):
    wait = retry_after(headers, datetime(2026, 1, 1, tzinfo=UTC))
    assert wait == seconds
    if seconds is not None:
        assert retry_delay(ModelError(ErrorType.RATE_LIMITED, "", wait), 1, 5) == seconds


def test_backoff_grows_up_to_a_ceiling():
    delays = [retry_delay(ModelError(ErrorType.UNREACHABLE, ""), n, 9999) for n in (5, 6, 5000)]
    assert delays[0] < delays[1] < 22 < delays[2] <= 30


def counted(prompt_tokens, **more):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 1}
    return RawReply(completion(content="A", finish="stop", usage=usage) | more)


OLLAMA = {"system_fingerprint": "fp_ollama"}
PROSE, ROWS = "one more word " * 3000, '{"id":1,"tag":"a"},' * 3000
PROMPTS = {
    "cut at Ollama's default": (PROSE, counted(4096, **OLLAMA), True),
    "cut to half of it": (ROWS, counted(2050, **OLLAMA), True),
    "cut behind a gateway": (PROSE, counted(4096), True),
    "cut, in a stream": (
        "字" * 20_000,
        RawReply(
            chunks=[chunk(content="A") | OLLAMA, {"usage": {"prompt_tokens": 3900}}, "[DONE]"]
        ),
        True,
    ),
    "read whole": (PROSE, counted(9010, **OLLAMA), False),
    "mostly spaces": (" " * 100_000 + "Hi", counted(4096, **OLLAMA), False),
    "counted without its cached part": (PROSE, counted(1500), False),
}


@pytest.mark.parametrize(("text", "reply", "was_cut"), **rows(PROMPTS))
def test_an_answer_to_part_of_the_prompt_is_no_answer(text, reply, was_cut):
    seen = ask(reply, asked=question(messages=[{"role": "user", "content": text}]))
    assert (seen.reply is None) == was_cut
    if was_cut:
        assert seen.error.type == "model_context_length"
        assert "OLLAMA_CONTEXT_LENGTH" in seen.error.message


KEY = "sk-0123456789abcdef"


@pytest.mark.parametrize(
    "reply",
    [
        error(401, "Incorrect API key provided: sk-0123***cdef"),
        error(500, f"Upstream refused Bearer {KEY}"),
        error(200, "x" * 390 + KEY),
        RawReply(chunks=[{"error": {"message": KEY}}]),
    ],
)
def test_no_part_of_the_key_is_in_an_error(reply):
    assert "sk-0" not in ask(reply, key=KEY, model_attempts=1).error.message


def test_an_unreachable_server_is_named_without_its_credentials():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}/v1"
        seen = asyncio.run(ask_with(settings(f"http://me:hunter2@{address}?key=hunter3")))
    assert (seen.error.type, len(seen.retries)) == ("model_unreachable", 4)
    assert f"No model answers at http://{address} " in seen.error.message
    assert "hunter" not in seen.error.message


@pytest.mark.parametrize("answer", [b"", b"-ERR unknown command\r\n\r\n"])
def test_a_server_that_hangs_up_or_speaks_no_http_is_unreachable(answer):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        writer.close()

    async def exchange():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            url = f"http://127.0.0.1:{port}/v1?key=hunter2%3D"
            return await ask_with(settings(url, model_attempts=1))

    failure = asyncio.run(exchange()).error
    assert failure.type == "model_unreachable"
    assert "hunter" not in failure.message


def test_a_reply_that_trickles_for_ever_times_out():
    async def chunks():
        while True:
            yield chunk(content=".")
            await asyncio.sleep(0.01)

    seen = ask(RawReply(chunks=chunks()), model_timeout_seconds=0.2, model_attempts=1)
    assert seen.error.type == "model_timeout"
    assert "TOOLRELAY_MODEL_TIMEOUT_SECONDS" in seen.error.message


def test_a_model_on_this_machine_is_not_reached_through_a_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        seen = ask("Hello")
    assert (seen.error, len(seen.requests)) == (None, 1)

"""Reads a server's error: its cause, its remedy, and how long the server wants us to wait."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from toolrelay.config.models import Server
from toolrelay.net.retry_after import read_retry_after

from .estimates import limit_named_in
from .failures import MAX_RETRY_AFTER, ErrorType, ModelError, Refused, UnusableCall
from .untrusted import as_json, as_list, as_object, as_str, excerpt

_QUOTED_CHARS = 400
_READ_CHARS = 2000


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I)


_NO_CREDIT = any_of(
    r"insufficient[ _](quota|balance|credit|funds)",
    r"credit balance",
    r"billing_(error|hard_limit|not_active)",
    r"reached your specified .{0,20}usage limits",
    r"spend(ing)?[ _](limit|cap)",
    r"(usage_limit|monthly[ _]\w{0,12}[ _]?limit)[ _](reached|exceeded)",
    r"budget(_| has been )exceeded",
    r"\bkey limit exceeded",
    r"used all available credits",
)
_TOO_LONG = any_of(
    r"context[ _](length|window|size|limit)",
    r"(prompt|input) is too long",
    r"maximum number of tokens",
    r"reduce the length of the (messages|prompt|input)",
    r"maximum (prompt|input|model) length",
    r"exceeded model token limit",
)
_NO_SUCH_MODEL = any_of(
    r"(invalid|unknown|no such)[ _]model\b",
    r"not a valid model",
    r"\bmodel\b.{0,120}\b(not found|not exist)",
)
_WRONG_KEY = any_of(r"invalid[ _]api[ _]key", r"api key not valid", r"authentication_error")
_UNUSABLE_CALL = any_of(r"tool_use_failed", r"tool[ _]choice is none, but")
# Such a code is final even as a 500. A message's words count only where the request is at fault.
_POLICY_CODE = any_of(r"_policy(_violation)?\b", r"content_filter", r"invalid_prompt")
_FILTERED = any_of(
    r"content_(filter|policy)",
    r"content filtering",
    r"requires moderation",
    r"(input|prompt|content|request) (was|has been) flagged",
    r"violates usage guidelines",
)
_OVER_RATE = any_of(r"rate_limit", r"tokens per min")
TOO_MANY_TOOLS = any_of(
    r"\b(tools|functions)\W{1,5}(array too long|maximum number of items)",
    r"too many (tools|functions)",
    r"(at most|more than|maximum of|maximum number of) (\d+ )?(tools|function)",
    r"maximum tools",
)
ASKS_FOR_RESPONSES = any_of(
    r"\b(use|in|via|to|try|requires?)\b.{0,20}v1/responses", r"use the responses api"
)
# Local servers and gateways answer these with a 500, though no later try would pass.
_REQUESTS_FAULT = any_of(
    r"image input is not supported|required for image input|too many images",
    r"failed to (load|decode) image|image: unknown format",
    r"json schema conversion failed|roles must alternate|missing a thought_signature",
)
_QUOTED_REQUEST = re.compile(r"""https?://\S+|(, ?["']input["']:|input_value=).*""", re.DOTALL)
"""A caller's words, such as "my credit balance", must not be read as the server's."""
TOO_LARGE = "request_too_large"
"""The complaint for a request of too many bytes, which often comes with no words."""
CONTEXT_WITH_REPLY = "context_with_reply"
"""With a number, the complaint for a context of that size, against which the cap counts too."""
_COUNTS_THE_CAP = any_of(r"completion|output|max_(new_)?tokens")
# For an error inside an HTTP 200, which may have only a name.
_STATUS_BY_LABEL = {
    "rate_limit": 429,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "overloaded": 529,
    "invalid_": 400,
    "_policy": 400,
    "content_filter": 400,
    "data_residency": 400,
    "image": 400,
    "unsupported": 400,
}
_WAIT_IN_WORDS = re.compile(r"(?:try again|retry) (?:in|after) (\d[\d.hms]*(?: [a-z]+)?)", re.I)
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|milli|h|m|s)", re.I)
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}

_WORDING = {
    ErrorType.UNAUTHORIZED: ("The model's server refused access", "check {key}"),
    ErrorType.QUOTA: ("The model's quota or credit is used up", "check the account's billing"),
    ErrorType.NOT_FOUND: (
        "The server has no such model or route",
        "check the run's `model` or TOOLRELAY_MODEL, and {url} (it usually ends in /v1)",
    ),
    ErrorType.CONTEXT_LENGTH: (
        "The conversation is too long for the model",
        "shorten the input, offer fewer tools or lower their `max_result_chars`",
    ),
    ErrorType.BAD_REQUEST: (
        "The model's server refused the request",
        "check the input and `model_params`, or list a field it refuses in TOOLRELAY_STRIP_FIELDS",
    ),
    ErrorType.CONTENT_FILTER: (
        "The provider's content filter refused the request",
        "change the input, or the filter",
    ),
    ErrorType.RATE_LIMITED: (
        "The model is rate limited",
        "try again later, or lower TOOLRELAY_MODEL_CONCURRENCY",
    ),
    ErrorType.SERVER_ERROR: ("The model's server failed", "try again later"),
    ErrorType.BAD_REPLY: (
        "The model wrote a tool call that its server could not accept",
        "try a simpler schema or another model",
    ),
}


def explain(refused: Refused, server: Server, secrets: Iterable[str], now: datetime) -> ModelError:
    errors = _errors(refused.body)
    said = ": ".join(filter(None, map(_message, errors)))
    labels = " ".join(
        as_str(as_object(fields).get(name))[:100]
        for error in errors
        for fields in (error, as_object(error).get("details"))
        for name in ("code", "type", "status", "error_code")
    )
    words = f"{labels} {said[:_READ_CHARS]}"
    status = refused.status or _inner_status(as_object(errors[0]), labels)
    kind = _classify(status, labels, _QUOTED_REQUEST.sub("", words))
    wait = retry_after(refused.headers, now)
    if wait is None:
        wait = _wait_in_body(errors, words, now)

    cause, remedy = _WORDING[kind]
    remedy = remedy.format(key=server.key_source, url=server.url_source)
    is_refusal = kind in (ErrorType.BAD_REQUEST, ErrorType.NOT_FOUND)
    never_fits = kind is ErrorType.RATE_LIMITED and (status == 413 or "Request too large" in said)
    if never_fits:
        cause = "This one request is larger than the model's rate limit allows"
        remedy = "raise the account's limit, shorten the input or offer fewer tools"
    elif is_refusal and ASKS_FOR_RESPONSES.search(words):
        remedy = 'set TOOLRELAY_MODEL_API=responses, or `api = "responses"` in the models file'
    elif kind is ErrorType.BAD_REQUEST and TOO_MANY_TOOLS.search(words):
        cause = "The run offers more tools than the model's server takes"
        remedy = "offer fewer, by giving names or patterns in the run's `tools`"
    elif kind in (ErrorType.RATE_LIMITED, ErrorType.SERVER_ERROR) and (wait or 0) > MAX_RETRY_AFTER:
        remedy = f"it asks for a wait of over {MAX_RETRY_AFTER} s, so try again later"

    # Servers echo part of a wrong key, and a proxy's HTML page says no more than its status.
    text = quote(said, secrets)
    quoted = f": {text}" if text and status != 401 and not text.startswith("<") else ""
    failure = UnusableCall if kind is ErrorType.BAD_REPLY else ModelError
    error = failure(kind, f"{cause} (HTTP {status}{quoted}): {remedy}.", wait)
    error.detail = f"HTTP {status}{quoted}"
    if is_refusal:
        params = [as_str(as_object(each).get("param"))[:200] for each in errors]
        named = "".join(f"'{param}' " for param in params if param)
        error.complaint = _hidden(f"{named}{said[:_READ_CHARS]} {labels}", secrets)
    elif kind is ErrorType.CONTEXT_LENGTH and status == 413:
        error.complaint = TOO_LARGE
    elif kind is ErrorType.CONTEXT_LENGTH and _COUNTS_THE_CAP.search(words):
        limit = limit_named_in(words)
        error.complaint = f"{CONTEXT_WITH_REPLY} {limit}" if limit else ""
    error.waiting_may_help &= not never_fits
    return error


def quote(text: str, secrets: Iterable[str]) -> str:
    """Someone else's words as one short line, with no secret in it."""
    text = _hidden(text, secrets)  # Before the cut, which could leave the start of a key.
    line = "".join(c if c.isprintable() else " " for c in excerpt(text.strip(), _QUOTED_CHARS))
    return " ".join(line.split()).rstrip(".")


def _hidden(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text


def _errors(body: object) -> list[Any]:
    """The error and, where a gateway has wrapped one in it, the provider's own."""
    error = _unwrapped(body)
    raw = as_object(as_object(error).get("metadata")).get("raw")
    if isinstance(raw, str):
        with suppress(ValueError, RecursionError):
            raw = json.loads(raw)
    return [error, _unwrapped(raw)] if raw else [error]


def _unwrapped(body: object) -> object:
    body = body[0] if isinstance(body, list) and body else body
    return as_object(body).get("error") or body


def _message(error: object) -> str:
    fields = as_object(error)
    said = fields.get("message") or fields.get("detail") or error or ""
    return said if isinstance(said, str) else as_json(said)


def _inner_status(fields: Mapping[str, object], labels: str) -> int:
    """The status of an error that came inside an HTTP 200."""
    for name in ("code", "status", "status_code"):
        if re.fullmatch(r"[45]\d\d", code := as_json(fields.get(name)).strip('"')):
            return int(code)
    return next((status for label, status in _STATUS_BY_LABEL.items() if label in labels), 500)


def _classify(status: int, labels: str, words: str) -> ErrorType:
    if status == 402 or _NO_CREDIT.search(words):
        return ErrorType.QUOTA
    if status == 429 or (status == 413 and _OVER_RATE.search(words)):
        return ErrorType.RATE_LIMITED
    if _POLICY_CODE.search(labels) or (status == 403 and _FILTERED.search(words)):
        return ErrorType.CONTENT_FILTER
    if "model_not_found" in words:
        return ErrorType.NOT_FOUND
    if status in (401, 403) or _WRONG_KEY.search(words):
        return ErrorType.UNAUTHORIZED
    if _UNUSABLE_CALL.search(words):
        return ErrorType.BAD_REPLY
    if status == 413 or _TOO_LONG.search(words):
        return ErrorType.CONTEXT_LENGTH
    if (status >= 500 and not _REQUESTS_FAULT.search(words)) or status in (408, 409, 425):
        return ErrorType.SERVER_ERROR
    if status < 400 or status in (404, 405) or _NO_SUCH_MODEL.search(words):
        return ErrorType.NOT_FOUND
    return ErrorType.CONTENT_FILTER if _FILTERED.search(words) else ErrorType.BAD_REQUEST


def retry_after(headers: Mapping[str, str], now: datetime) -> float | None:
    """The seconds that the server asks us to wait, if it says so legibly."""
    milliseconds = read_retry_after(headers.get("retry-after-ms", ""), now)
    if milliseconds is not None:
        return milliseconds / 1000
    return read_retry_after(headers.get("retry-after", ""), now)


def _wait_in_body(errors: list[Any], words: str, now: datetime) -> float | None:
    for error in map(as_object, errors):
        for fields in map(
            as_object, (error, error.get("metadata"), *as_list(error.get("details")))
        ):
            for name in ("retryDelay", "retry_after", "retry_after_seconds"):
                given = as_json(fields.get(name)).strip('"').removesuffix("s")
                if (wait := read_retry_after(given, now)) is not None:
                    return wait
    if found := _WAIT_IN_WORDS.search(words):  # Such as "try again in 1m20.5s".
        parts = _DURATION.findall(found[1])
        return round(sum(float(n) * _SECONDS[unit.lower()] for n, unit in parts), 3) or None
    return None

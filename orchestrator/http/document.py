"""The OpenAPI document, with the refusals as they really are."""

from typing import Any

from .auth.access import SCHEME
from .openai_errors import OpenAIErrorBody, openai_status, speaks_openai
from .problems import MEDIA_TYPE, Problem

OVERVIEW = """\
A body is UTF-8 JSON, with or without a byte order mark, and nested at most 64 deep. `NaN`,
`Infinity`, numbers too large for a double and lone surrogates are refused.

The URL and the headers may have 128 KiB, in up to 256 headers, and must arrive within
`TOOLRELAY_HEADER_TIMEOUT_SECONDS`. The body must then come at 1 kB a second or more. At
`TOOLRELAY_MAX_CONNECTIONS`, the connection that has been idle longest is closed.
"""

_MEANINGS = {
    401: "No key, or an unknown one.",
    403: "The key lacks the scope or the tool, or the peer, Host or Origin is a foreign one.",
    404: "There is no such record, or it is another tenant's.",
    409: "The record's state does not allow this.",
    413: "The body is over `TOOLRELAY_MAX_BODY_BYTES`, or a file is over its limit.",
    415: "The body is not `application/json`.",
    416: "The file is shorter than the start of `Range`.",
    422: "The fields that it names are not valid.",
    424: "The orchestrator stopped first. The run goes on, so do not ask again.",
    429: "The backlog is at `TOOLRELAY_MAX_BACKLOG`.",
    502: "The model failed.",
    503: "Redis, the store or the database is away, or Redis is too full for a new run.",
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}
_SCHEMAS = "#/components/schemas/"


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`. Those that follow from its key, path and body are added for it."""
    return {
        status: {
            "description": _MEANINGS[status],
            "content": {MEDIA_TYPE: {"schema": {"$ref": f"{_SCHEMAS}Problem"}}},
            **({"headers": _RETRY_AFTER} if status in (429, 503) else {}),
        }
        for status in statuses
    }


def complete(document: dict[str, Any]) -> dict[str, Any]:
    """Add what FastAPI cannot see, in place of the form of error that it assumes."""
    for path, operations in document["paths"].items():
        for operation in operations.values():
            responses = operation["responses"]
            if "HTTPValidationError" in str(responses.get("422")):
                responses["422"] = refusals(422)[422]
            if "security" in operation:
                implied = [401, 403, 422, 503]
                implied += [404] if "{" in path else []
                implied += [413, 415] if "requestBody" in operation else []
                responses = {str(s): r for s, r in refusals(*implied).items()} | responses
            if speaks_openai(path):
                responses = dict(_as_openai(*each) for each in responses.items())
            operation["responses"] = dict(sorted(responses.items()))

    components = document["components"]
    for form in (Problem, OpenAIErrorBody):
        schema = form.model_json_schema(ref_template=_SCHEMAS + "{model}")
        components["schemas"] |= {**schema.pop("$defs"), form.__name__: schema}
    for assumed in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(assumed, None)
    components["securitySchemes"] = components.get("securitySchemes", {}) | {
        SCHEME: {
            "type": "http",
            "scheme": "bearer",
            "description": "`TOOLRELAY_API_KEY`, or a key of `TOOLRELAY_KEYS_FILE` with any one "
            "of the scopes that a route lists. An orchestrator without keys asks for none.",
        }
    }
    return document


def _as_openai(status: str, response: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if MEDIA_TYPE not in response.get("content", {}):
        return status, response
    content = {"application/json": {"schema": {"$ref": f"{_SCHEMAS}OpenAIErrorBody"}}}
    return str(openai_status(int(status))), response | {"content": content}

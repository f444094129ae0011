"""A run as OpenAI's completion, chunks or error."""

from typing import Any

from toolrelay.records import Run, RunStatus

from ...providers.failures import ErrorType
from ..headers import RUN_ID
from ..problems import Refusal

# Where OpenAI would have blamed the request. Clients act on some of these codes.
_AS_OPENAI: dict[str, tuple[int, str]] = {
    ErrorType.CONTEXT_LENGTH: (400, "context_length_exceeded"),
    ErrorType.CONTENT_FILTER: (400, "content_filter"),
    ErrorType.BAD_REQUEST: (400, ErrorType.BAD_REQUEST),
    ErrorType.NOT_FOUND: (404, "model_not_found"),
}
# The run has made its own retries, and its tools may have acted.
_FINAL = {"X-Should-Retry": "false"}


def check_answered(run: Run) -> None:
    """Raises the refusal for a run that ended without an answer."""
    if run.status == RunStatus.CANCELLED:
        raise Refusal(409, "run_cancelled", f"The run {run.id} was cancelled.", headers=_FINAL)
    if run.error:
        status, code = _AS_OPENAI.get(run.error.type, (502, run.error.type))
        raise Refusal(status, code, f"The run {run.id} failed. {run.error.message}", headers=_FINAL)


def naming(run_id: str) -> dict[str, str]:
    """The SDKs show the second header as the `request_id` of an answer or an error."""
    return {RUN_ID: run_id, "X-Request-Id": run_id}


def already_answered(run_id: str) -> Refusal:
    detail = (
        f"This is a retry, and an identical request was already answered by the run {run_id}. "
        f"Nothing was started. If that answer was lost, read it at /v1/runs/{run_id}. If this is "
        "a new request, send it again. An Idempotency-Key header tells the two apart."
    )
    return Refusal(409, "already_answered", detail, headers=_FINAL | naming(run_id))


def stopping(run: Run, *, keyed: bool) -> Refusal:
    """Only a request with a key would find its run again. Clients retry 409 and every 5xx."""
    detail = (
        f"This orchestrator is stopping, but the run goes on: read it at /v1/runs/{run.id}. "
        "Asking anew may repeat what its tools did, unless both requests have one Idempotency-Key."
    )
    status, headers = (503, {"Retry-After": "1"}) if keyed else (424, _FINAL)
    return Refusal(status, "orchestrator_stopping", detail, headers=headers)


def completion(run: Run) -> dict[str, Any]:
    message = {"role": "assistant", "content": run.output or "", "refusal": None, **extras(run)}
    return {
        **_head(run, "chat.completion"),
        "choices": [_choice(finish_reason(run), message=message)],
        "usage": _usage(run),
    }


def extras(run: Run) -> dict[str, Any]:
    """A refusal, and the fields of the answer that some servers demand back in the next request."""
    last = (run.messages or [{}])[-1] if run.stop_reason != "return_direct" and run.output else {}
    own = {name: value for name, value in last.items() if name not in ("role", "content")}
    return own | ({"refusal": run.refusal} if run.refusal else {})


def chunk(run: Run, finish_reason: str | None = None, **delta: Any) -> dict[str, Any]:
    return {**_head(run, "chat.completion.chunk"), "choices": [_choice(finish_reason, delta=delta)]}


def usage_chunk(run: Run) -> dict[str, Any]:
    return {**_head(run, "chat.completion.chunk"), "choices": [], "usage": _usage(run)}


def finish_reason(run: Run) -> str:
    """OpenAI has one word for every limit."""
    return "length" if run.status == RunStatus.INCOMPLETE else "stop"


def _usage(run: Run) -> dict[str, Any]:
    """In OpenAI's shape, which has no place for a cost."""
    usage = run.usage
    return {
        **usage.model_dump(include={"prompt_tokens", "completion_tokens", "total_tokens"}),
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _head(run: Run, kind: str) -> dict[str, Any]:
    created = int(run.created_at.timestamp())
    return {"id": run.id, "object": kind, "created": created, "model": run.model}


def _choice(finish_reason: str | None, **body: object) -> dict[str, Any]:
    return {"index": 0, **body, "logprobs": None, "finish_reason": finish_reason}

"""/v1/chat/completions and /v1/models."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Literal

from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from toolrelay.errors import ToolrelayError
from toolrelay.records import Run

from ...providers import ModelError
from ...service.admission import Admission
from ...service.errors import NotFound, Stopping
from ...service.fleet import Fleet
from ...service.traces import RunUpdate
from ..auth.access import KeyedRequest, keyed_router, needs
from ..document import refusals
from ..headers import (
    RUN_ID,
    Context,
    ConversationId,
    Customer,
    IdempotencyKey,
    Tools,
    Traceparent,
    read_context,
    read_tools,
)
from ..parameters import Segment
from ..problems import Refusal, refusal_for
from .answers import check_answered, completion, naming, stopping
from .inputs import ChatRequest, as_run
from .retries import RetryMatcher
from .streaming import stream

router = keyed_router("openai")

# Most runs end within it, and a long poll costs less than following their events.
_LONG_POLL_SECONDS = 15
_ANSWERED: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "OpenAI's completion, or with `stream` its chunks.",
        "headers": {RUN_ID: {"schema": {"type": "string"}}},
        "content": {"text/event-stream": {"schema": {"type": "string"}}},
    },
    **refusals(404, 409, 424, 429, 502),
}


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "toolrelay"


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]


@router.post("/v1/chat/completions", responses=_ANSWERED, openapi_extra=needs(Admission.start))
async def complete_chat(
    request: KeyedRequest,
    body: ChatRequest,
    context: Context = None,
    conversation_id: ConversationId = None,
    customer: Customer = None,
    tools: Tools = None,
    key: IdempotencyKey = None,
    traceparent: Traceparent = None,
) -> Response:
    """A run with every tool that the key may use, for an unchanged OpenAI client.

    A run that any limit stopped has `finish_reason: "length"`, and `logprobs` is always null. Send
    back the server's own fields of an answer, such as `reasoning_content`. A stream also carries
    what the model says before its calls, unless you ask for a `response_format`.

    The model keeps the earlier tools' results if the request names a customer, a context or a
    `user`. The request may have a new system message, or lack the oldest messages. If it has
    changed any other, the model gets only what was sent.

    An error's `code`, by status:

    - 400, 404: `context_length_exceeded`, `content_filter`, `model_bad_request` or
      `model_not_found`. The model refused the request.
    - 409: `run_cancelled`. Or `already_answered`, for an SDK's automatic retry of a request that
      was answered. Retries are matched for the client's timeout plus 300 seconds.
    - 424, 503: `orchestrator_stopping`. The run goes on. After a 503, a retry joins it. After a
      424, asking anew may repeat what its tools did.
    - 502: the run's `error.type`, if it failed in any other way.
    - In a stream: `stream_interrupted`. The model was cut off, and its next try began differently.
      The run goes on, and has the answer.
    """
    asked = as_run(body, read_context(context), conversation_id, customer, read_tools(tools))
    retries = None if key else await RetryMatcher.of(request)
    if retries:
        key = await retries.idempotency_key()
        # A try that was held up may get here after its own retry, which has then started the run.
        await _check_connected(request)
    run = await request.service.admission.start(
        request.caller,
        asked,
        idempotency_key=key,
        automatic_key=retries is not None,
        traceparent=traceparent,
        wait=0 if body.stream else _LONG_POLL_SECONDS,
        remembers=True,
    )
    updates = _watch(request, run, retries, keyed=bool(key))
    try:
        if body.stream:
            response = await stream(run, updates, usage=body.wants_usage, replies=asked.stream)
        else:
            if not run.ended:
                [run] = [ended async for _, ended in updates if ended]
            check_answered(run)
            response = JSONResponse(completion(run))
    except (Refusal, ToolrelayError) as error:
        response = refusal_for(error).response(request.scope["path"])
    if retries and "Retry-After" not in response.headers and not await request.is_disconnected():
        await retries.note_answered(run.id)
    response.headers.update(naming(run.id))
    return response


@router.get("/v1/models", responses=refusals(502), openapi_extra=needs(Fleet.models))
async def list_models(request: KeyedRequest) -> ModelList:
    """The models file's names, or `TOOLRELAY_MODEL`, or else what the model's server lists."""
    try:
        names = await request.service.fleet.models(request.caller)
    except ModelError as error:
        raise Refusal(502, error.type, error.message) from None
    return ModelList(data=[ModelCard(id=name) for name in names])


@router.get("/v1/models/{model:path}", responses=refusals(502), openapi_extra=needs(Fleet.models))
async def read_model(request: KeyedRequest, model: Segment) -> ModelCard:
    """One of the listed models."""
    for card in (await list_models(request)).data:
        if card.id == model:
            return card
    raise NotFound("There is no such model: /v1/models lists them.")


async def _watch(
    request: KeyedRequest, run: Run, retries: RetryMatcher | None, *, keyed: bool
) -> AsyncGenerator[RunUpdate]:
    try:
        async with aclosing(request.service.traces.watch(request.caller, run.id)) as updates:
            async for update in updates:
                await _check_connected(request)
                if retries:
                    await retries.renew()
                yield update
    except Stopping:
        raise stopping(run, keyed=keyed) from None


async def _check_connected(request: KeyedRequest) -> None:
    """Only the waiting ends. A run goes on, for its tools may be halfway through something."""
    if await request.is_disconnected():
        raise Refusal(408, "disconnected", "The client closed its connection.")

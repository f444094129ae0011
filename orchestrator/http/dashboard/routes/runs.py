"""Listing, finding, starting, watching and cancelling runs."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Annotated

from fastapi import Form, Query, Response

from toolrelay.jsontext import digest
from toolrelay.records import Event, EventType, Run, RunStatus
from toolrelay.records.filters import CallFilter, RunFilter
from toolrelay.records.timeline import MAX_CHILDREN, Children, child_ids

from ....offload import offload
from ....service.admission import Admission
from ....service.errors import InvalidRequest, NotFound
from ....service.requests.inputs import ForkRequest, MessageRequest
from ....service.requests.messages import Messages
from ...downloads import send_file
from ...parameters import Cursor, Iteration, Segment
from ..forms import Filter, ModelName, Text, read_run_form, redirect
from ..pages import PageRequest, page_router
from ..rendering import url
from ..views import transcript, waterfall

router = page_router()

_TURNS_SHOWN = 40
_ENTRIES_SHOWN = 100

# A key is stored, so it must not change when requests gain a field.
_FIELDS_OF_THE_FIRST_FORM = {
    *("tools", "context", "conversation_id", "metadata", "run_timeout", "webhook_url", "input"),
    *("instructions", "model", "tool_choice", "max_iterations", "max_tool_calls"),
    *("max_total_tokens", "on_tool_failure", "model_params", "stream"),
}


@router.get("/runs")
async def runs(
    request: PageRequest,
    status: Filter = "",
    conversation_id: Filter = "",
    customer: Filter = "",
    parent_run_id: Filter = "",
    cursor: Cursor = None,
) -> Response:
    wanted = RunFilter(
        status=status or None,
        conversation_id=conversation_id or None,
        customer=customer or None,
        parent_run_id=parent_run_id or None,
        cursor=cursor,
    )
    page = await request.service.runs.page(request.caller, wanted)
    filters = {"status": status, "conversation_id": conversation_id, "customer": customer}
    filters["parent_run_id"] = parent_run_id
    return await request.render(
        "runs.html", page=page, filters=filters, cursor=cursor, statuses=list(RunStatus)
    )


@router.get("/search")
async def search(
    request: PageRequest, q: Annotated[str, Query(max_length=16_384)] = ""
) -> Response:
    service, caller, text = request.service, request.caller, q.strip()
    if not text:
        return redirect(url("runs"))
    with suppress(NotFound):
        return redirect(url("runs", (await service.runs.read(caller, text)).id))
    with suppress(NotFound):
        return redirect(url("calls", (await service.calls.read(caller, text)).id))
    # Models repeat ids, so one may belong to calls of many runs.
    match (await service.calls.page(caller, CallFilter(tool_call_id=text, limit=2))).calls:
        case [call]:
            turns = (await service.runs.read(caller, call.run_id)).iterations
            whole = "1" if call.iteration <= turns - _TURNS_SHOWN else ""
            return redirect(f"{url('runs', call.run_id, whole=whole)}#step-{call.id}")
        case [_, _]:
            return redirect(url("calls", tool_call_id=text))
    if (await service.runs.page(caller, RunFilter(conversation_id=text, limit=1))).runs:
        return redirect(url("runs", conversation_id=text))
    if (await service.runs.page(caller, RunFilter(customer=text, limit=1))).runs:
        return redirect(url("customer", id=text))
    return await request.render("no_match.html", query=text)


@router.get("/runs/new")
async def new_run(request: PageRequest) -> Response:
    request.require(Admission.start)
    return await request.render(
        "new_run.html",
        tools=await request.service.tools.describe(request.caller),
        model=await request.service.fleet.default_model(request.caller),
        once=secrets.token_hex(16),
    )


@router.post("/runs")
async def start_run(
    request: PageRequest,
    once: Text,
    tools: Annotated[list[str], Form(default_factory=list)],
    input: Text = "",
    context: Text = "",
    model: Text = "",
) -> Response:
    request.require(Admission.start)
    body = read_run_form(input, tools, context, model)
    # The same form sent twice is one run. Edited and sent again, it is another.
    key = digest(once, body.model_dump(include=_FIELDS_OF_THE_FIRST_FORM))
    run = await request.service.admission.start(request.caller, body, idempotency_key=key)
    return redirect(url("runs", run.id))


@router.get("/runs/{run_id}")
async def run(request: PageRequest, run_id: Segment, whole: bool = False) -> Response:
    """Of a long conversation it shows only the end, unless `whole` is set."""
    service, caller = request.service, request.caller
    # In this order, each read holds all that the one before mentions. So once the trace has ended,
    # the rest is final too, and the page may stop asking.
    events = await _events(request, run_id)
    messages = await service.runs.history(caller, run_id)
    run = await service.runs.read(caller, run_id)
    children = await _children(request, run)
    finished = any(event.type == EventType.RUN_FINISHED for event in events)
    first_turn = 1 if whole else max(run.iterations - _TURNS_SHOWN, 0) + 1
    draw = partial(waterfall.build, run, events, datetime.now(UTC), children, first_turn)
    entries = await offload(partial(transcript.build, run, messages, events))
    left_out = 0 if whole else max(len(entries) - _ENTRIES_SHOWN, 0)
    return await request.render(
        "run.html",
        run=run,
        settled=finished and all(call.ended for call in run.calls),
        waterfall=await offload(draw),
        first_turn=first_turn,
        entries=entries[left_out:],
        left_out=left_out,
        once=secrets.token_hex(16),
        events=[event for event in events if event.type != EventType.MODEL_DELTA],
    )


async def _events(request: PageRequest, run_id: str) -> list[Event]:
    return [e async for page in request.service.traces.pages(request.caller, run_id) for e in page]


async def _children(request: PageRequest, run: Run) -> Children:
    """Its first few sub-agents, the nearest first. One may have expired, or been erased."""
    found, waiting = {}, child_ids(run)
    for child_id in islice(waiting, MAX_CHILDREN):
        with suppress(NotFound):
            events = await _events(request, child_id)
            child = await request.service.runs.read(request.caller, child_id)
            found[child_id] = child, events
            waiting += child_ids(child)
    return found


@router.get("/runs/{run_id}/turns/{iteration}")
async def turn(request: PageRequest, run_id: Segment, iteration: Iteration) -> Response:
    sent = await request.service.runs.model_request(request.caller, run_id, iteration)
    return await request.render(
        "turn.html", run_id=run_id, iteration=iteration, sent=sent, once=secrets.token_hex(16)
    )


@router.post("/runs/{run_id}/turns/{iteration}/fork")
async def fork(
    request: PageRequest,
    run_id: Segment,
    iteration: Iteration,
    once: Text,
    model: ModelName = "",
    instructions: Text = "",
) -> Response:
    given = {"model": model.strip() or None, "instructions": instructions.strip() or None}
    body = ForkRequest.model_validate({"iteration": iteration, **given})
    key = digest(once, given)
    run = await request.service.admission.fork(request.caller, run_id, body, idempotency_key=key)
    return redirect(url("runs", run.id))


@router.post("/runs/{run_id}/messages")
async def send_message(
    request: PageRequest, run_id: Segment, once: Text, input: Text = ""
) -> Response:
    request.require(Messages.send)
    if not input.strip():
        raise InvalidRequest("input", "Write a message.")
    body = MessageRequest(input=input.replace("\r\n", "\n"))
    key = digest(once, input)
    run = await request.service.messages.send(request.caller, run_id, body, idempotency_key=key)
    return redirect(url("runs", run.id))


@router.post("/runs/{run_id}/cancel")
async def cancel_run(request: PageRequest, run_id: Segment) -> Response:
    await request.service.runs.cancel(request.caller, run_id)
    return redirect(url("runs", run_id))


@router.get("/files/{file_id}")
async def file(request: PageRequest, file_id: Segment) -> Response:
    return await send_file(request, file_id)

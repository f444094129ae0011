"""Calls, the inbox, and what people decide."""

import asyncio
from collections.abc import Awaitable
from typing import Annotated, Literal

from fastapi import Form, Query, Response

from toolrelay.jsontext import digest
from toolrelay.records import Call, CallStatus
from toolrelay.records.filters import CallFilter

from ....service.completions import Completions
from ....service.errors import Conflict, InvalidRequest
from ...bodies import json_object
from ...parameters import Cursor, Segment
from ..forms import Filter, LongText, Person, Remark, Revision, Text, redirect
from ..pages import PageRequest, page_router
from ..rendering import url

router = page_router()

_CHANGED = (
    "This call changed after it was shown to you, so nothing was decided. "
    "This is what it asks now: read it, and decide again."
)


@router.get("/calls")
async def calls(
    request: PageRequest,
    tool: Filter = "",
    status: Filter = "",
    error_type: Filter = "",
    tool_call_id: Annotated[str, Query(max_length=16_384)] = "",
    customer: Filter = "",
    worker: Filter = "",
    build: Filter = "",
    cursor: Cursor = None,
) -> Response:
    """`status` may also be `failures` or `in_doubt`."""
    wanted = CallFilter(
        tool=tool or None,
        status=None if status in ("", "failures", "in_doubt") else status,
        failed=status == "failures" or None,
        in_doubt=status == "in_doubt" or None,
        error_type=error_type or None,
        tool_call_id=tool_call_id or None,
        customer=customer or None,
        worker=worker or None,
        build=build or None,
        cursor=cursor,
    )
    page = await request.service.calls.page(request.caller, wanted)
    return await request.render(
        "calls.html",
        calls=page.calls,
        following=page.next,
        cursor=cursor,
        filters={
            "tool": tool,
            "status": status,
            "error_type": error_type,
            "tool_call_id": tool_call_id,
            "customer": customer,
            "worker": worker,
            "build": build,
        },
        statuses=["failures", "in_doubt", *CallStatus],
        tools=list(await request.service.tools.specs(request.caller)),
    )


@router.get("/calls/{call_id}")
async def call(request: PageRequest, call_id: Segment) -> Response:
    return await _call_page(request, await request.service.calls.read(request.caller, call_id))


async def _call_page(request: PageRequest, call: Call, conflict: str | None = None) -> Response:
    pages = request.service.traces.pages(request.caller, call.run_id)
    events = [e async for page in pages for e in page if e.details.get("call_id") == call.id]
    return await request.render(
        "call.html", 409 if conflict else 200, conflict=conflict, call=call, events=events
    )


@router.get("/inbox")
async def inbox(
    request: PageRequest, approvals: Cursor = None, questions: Cursor = None, doubts: Cursor = None
) -> Response:
    """The parameters are the cursors of its three lists."""
    calls, caller = request.service.calls, request.caller
    awaiting, asked, doubted = await asyncio.gather(
        calls.page(caller, CallFilter(status=CallStatus.AWAITING_APPROVAL, cursor=approvals)),
        calls.page(caller, CallFilter(status=CallStatus.AWAITING_INPUT, cursor=questions)),
        calls.page(caller, CallFilter(in_doubt=True, cursor=doubts)),
    )
    # Oldest first, so that a new arrival does not push a button from under the pointer.
    return await request.render(
        "inbox.html",
        approvals=awaiting.calls[::-1],
        questions=asked.calls[::-1],
        doubts=doubted.calls[::-1],
        older_approvals=awaiting.next,
        older_questions=asked.next,
        older_doubts=doubted.next,
        paged=bool(approvals or questions or doubts),
    )


@router.post("/calls/{call_id}/approve")
async def approve(
    request: PageRequest,
    call_id: Segment,
    arguments: Text = "",
    shown: Text = "",
    revision: Revision = None,
    person: Person = "",
    reason: Remark = "",
    back: Text = "",
) -> Response:
    """`shown` is a digest of the arguments that the form began with, if it has any."""
    edited = json_object("arguments", arguments) if shown or arguments else None
    if digest(edited) == shown:
        edited = None
    approval = request.service.calls.approve(
        request.caller,
        call_id,
        reason=reason or None,
        arguments=edited,
        revision=revision,
        person=person.strip() or None,
    )
    return await _decide(request, call_id, approval, back)


@router.post("/calls/{call_id}/deny")
async def deny(
    request: PageRequest,
    call_id: Segment,
    revision: Revision = None,
    person: Person = "",
    reason: Remark = "",
    back: Text = "",
) -> Response:
    denial = request.service.calls.deny(
        request.caller,
        call_id,
        reason=reason or None,
        revision=revision,
        person=person.strip() or None,
    )
    return await _decide(request, call_id, denial, back)


async def _decide(
    request: PageRequest, call_id: str, decision: Awaitable[Call], back: str
) -> Response:
    """A decision about an earlier revision is answered with what the call asks now."""
    try:
        await decision
    except Conflict:
        call = await request.service.calls.read(request.caller, call_id)
        if call.status == CallStatus.AWAITING_APPROVAL:
            return await _call_page(request, call, _CHANGED)
        if call.decided_by:
            person = f"{call.decided_by_person}, with " if call.decided_by_person else ""
            by = f"{person}the key {call.decided_by}"
            raise Conflict(f"This call was already decided by {by}. Nothing changed.") from None
        raise
    return redirect(back or url("calls", call_id))


@router.post("/calls/{call_id}/answer")
async def answer(
    request: PageRequest,
    call_id: Segment,
    answer: LongText = "",
    choice: Annotated[int | None, Form(ge=0)] = None,
    person: Person = "",
    back: Text = "",
) -> Response:
    """A choice is sent by its place, since a form does not carry every text unchanged."""
    request.require(Completions.answer)
    service, caller, text = request.service, request.caller, answer.replace("\r\n", "\n").strip()
    if choice is not None:
        choices = (await service.calls.read(caller, call_id)).choices or []
        text = "".join(choices[choice : choice + 1])
    if not text:
        raise InvalidRequest("answer", "Write an answer, or pick one.")
    sending = service.completions.answer(caller, call_id, text, person=person.strip() or None)
    return await _decide(request, call_id, sending, back)


@router.post("/calls/{call_id}/complete")
async def complete(
    request: PageRequest,
    call_id: Segment,
    text: LongText = "",
    outcome: Annotated[Literal["result", "happened", "did_not_happen"], Form()] = "result",
) -> Response:
    request.require(Completions.complete)
    completions, text = request.service.completions, text.replace("\r\n", "\n").strip()
    if not text:
        raise InvalidRequest("text", "Write the job's result, or why it failed.")
    if outcome == "result":
        await completions.complete(request.caller, call_id, text)
    else:
        await completions.fail(request.caller, call_id, text, happened=outcome == "happened")
    return redirect(url("calls", call_id))


@router.post("/calls/{call_id}/cancel")
async def cancel(request: PageRequest, call_id: Segment) -> Response:
    await request.service.calls.cancel(request.caller, call_id)
    return redirect(url("calls", call_id))


@router.post("/calls/{call_id}/retry")
async def retry(request: PageRequest, call_id: Segment) -> Response:
    again = await request.service.calls.retry(request.caller, call_id)
    return redirect(url("calls", again.id))


@router.post("/calls/{call_id}/resolve")
async def resolve(
    request: PageRequest,
    call_id: Segment,
    happened: Annotated[bool, Form()],
    note: Remark = "",
    back: Text = "",
) -> Response:
    await request.service.calls.resolve(
        request.caller, call_id, happened=happened, note=note or None
    )
    return redirect(back or url("calls", call_id))

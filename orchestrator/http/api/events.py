"""A run's trace, as JSON and as server-sent events. Both are sent a page at a time."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import Header, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic import BaseModel

from toolrelay.records import Event

from ...service.errors import NotFound, Outdated, Unavailable
from ...service.traces import Traces
from ..auth.access import KeyedRequest, keyed_router, needs
from ..middleware import ResponseInterrupted
from ..parameters import Segment
from ..sse import KEEP_ALIVE, UNBUFFERED

router = keyed_router("runs")

_CUT_SHORT = (Unavailable, Outdated, NotFound)
_MEDIA_TYPE = "text/event-stream"
_FRAME = {
    "type": "object",
    "required": ["id", "event", "data"],
    "properties": {
        "id": {"type": "string", "description": "The event's number."},
        "event": {"type": "string", "description": "Its type."},
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": {"$ref": "#/components/schemas/Event"},
        },
    },
}


class Trace(BaseModel):
    events: list[Event]


@router.get("/v1/runs/{run_id}/trace", response_model=Trace, openapi_extra=needs(Traces.pages))
async def read_trace(request: KeyedRequest, run_id: Segment) -> Response:
    """A run's events so far."""
    traces, caller = request.service.traces, request.caller
    first = await traces.page(caller, run_id)
    opening = '{"events":[' + ",".join(event.model_dump_json() for event in first.events)
    if not first.more:
        return Response(opening + "]}", media_type="application/json")
    pages = traces.pages(caller, run_id, after=first.events[-1].id)

    async def body() -> AsyncIterator[str]:
        yield opening
        try:
            async for events in pages:
                yield "".join(f",{event.model_dump_json()}" for event in events)
        except _CUT_SHORT as error:
            raise ResponseInterrupted(str(error)) from None
        yield "]}"

    return StreamingResponse(body(), media_type="application/json")


@router.get(
    "/v1/runs/{run_id}/events",
    response_class=StreamingResponse,
    responses={
        200: {
            "description": "A frame like this for each event, and comments as keep-alives.",
            "content": {_MEDIA_TYPE: {"schema": _FRAME}},
        },
        204: {"description": "The run and its calls have ended, and you have had every event."},
    },
    openapi_extra=needs(Traces.follow),
)
async def follow_events(
    request: KeyedRequest,
    run_id: Segment,
    after: Annotated[int, Header(alias="Last-Event-ID", ge=0, lt=2**31)] = 0,
) -> Response:
    """A run's events as they happen, until the run and its calls have ended.

    A stream also ends when the orchestrator stops: reconnect with `Last-Event-ID` until a 204.
    """
    traces, caller = request.service.traces, request.caller
    first = await traces.page(caller, run_id, after=after)
    if first.ended and not first.more:
        # Without the 204, a browser's EventSource would reconnect for ever.
        status = 200 if first.events else 204
        body = _frames(first.events) if first.events else None
        return Response(body, status, UNBUFFERED, _MEDIA_TYPE)
    opening = _frames(first.events)
    pages = traces.follow(caller, run_id, after=first.events[-1].id if first.events else after)

    async def stream() -> AsyncIterator[bytes]:
        yield opening
        # The status line has gone. The client will be told why when it reconnects.
        with suppress(*_CUT_SHORT):
            async with aclosing(pages):
                async for page in pages:
                    yield page.encoded(_frames)

    return EventSourceResponse(stream(), headers=UNBUFFERED)


def _frames(events: Sequence[Event]) -> bytes:
    frames = (
        format_sse_event(id=str(event.id), event=event.type, data_str=event.model_dump_json())
        for event in events
    )
    return b"".join(frames) or KEEP_ALIVE

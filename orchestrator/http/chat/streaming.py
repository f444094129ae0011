"""A run as a stream of chunks."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import Response
from fastapi.sse import EventSourceResponse, format_sse_event

from toolrelay.errors import ToolrelayError
from toolrelay.jsontext import dumps
from toolrelay.records import EventType, Run

from ...service.traces import RunUpdate
from ..openai_errors import error_json
from ..problems import Refusal, refusal_for
from ..sse import KEEP_ALIVE, UNBUFFERED
from .answers import check_answered, chunk, extras, finish_reason, usage_chunk
from .stream_text import StreamText, TextWithdrawn

_HOLD_SECONDS = 10


async def stream(
    run: Run, updates: AsyncGenerator[RunUpdate], *, usage: bool, replies: bool
) -> Response:
    """Waits a little for the model's first word, so that its refusal gets a status of its own."""
    frames = _frames(run, updates, usage, StreamText(replies=replies))
    first = await anext(frames)

    async def body() -> AsyncGenerator[bytes]:
        async with aclosing(frames):
            yield first
            try:
                async for frame in frames:
                    yield frame
            except (Refusal, ToolrelayError) as error:
                problem = refusal_for(error).problem
                yield _frame(error_json(problem.status, problem.type, problem.detail))

    return EventSourceResponse(body(), headers=UNBUFFERED)


async def _frames(
    run: Run, updates: AsyncGenerator[RunUpdate], usage: bool, stream_text: StreamText
) -> AsyncGenerator[bytes]:
    begun = False
    hold_until = time.monotonic() + _HOLD_SECONDS
    async with aclosing(updates):
        async for events, ended in updates:
            if ended:
                check_answered(ended)
            stream_text.take(events)
            try:
                text = stream_text.rest(ended.output) if ended else stream_text.more()
            except TextWithdrawn:
                raise _interrupted(run) from None
            if not begun:
                replied = any(event.type == EventType.MODEL_RESPONDED for event in events)
                if not (text or replied or ended or time.monotonic() > hold_until):
                    continue
                begun = True
                yield _frame(dumps(chunk(run, role="assistant", content="")))
            yield _frame(dumps(chunk(run, content=text))) if text else KEEP_ALIVE
            if ended:
                if more := extras(ended):
                    yield _frame(dumps(chunk(run, **more)))
                yield _frame(dumps(chunk(run, finish_reason(ended))))
                if usage:
                    yield _frame(dumps(usage_chunk(ended)))
                yield _frame("[DONE]")


def _frame(data: str) -> bytes:
    return format_sse_event(data_str=data)


def _interrupted(run: Run) -> Refusal:
    return Refusal(
        502,
        "stream_interrupted",
        "The model was cut off and began another reply, so the text so far is void. The run goes "
        f"on: read its answer at /v1/runs/{run.id}. Asking anew may repeat what its tools did.",
    )

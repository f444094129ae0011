"""What Prometheus scrapes."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator, Iterable

from fastapi import Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from ...service.fleet import Fleet
from ..auth.access import KeyedRequest, keyed_router, needs

router = keyed_router("fleet")

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SLICE_SECONDS = 0.001


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=needs(Fleet.metrics))
async def metrics(request: KeyedRequest) -> Response:
    """The fleet's figures, the same from every orchestrator: take their max, not their sum."""
    figures = await request.service.fleet.metrics(request.caller)
    body, headers = _in_slices(figures.lines()), {"Vary": "Accept-Encoding"}
    if "gzip" in map(str.strip, request.headers.get("accept-encoding", "").split(",")):
        body, headers["Content-Encoding"] = _gzipped(body), "gzip"
    return StreamingResponse(body, headers=headers, media_type=_MEDIA_TYPE)


async def _in_slices(lines: Iterable[str]) -> AsyncIterator[bytes]:
    """Thousands of tools are megabytes of text, which must not hold up the runs.

    A thread would, since the event loop waits 5 ms for the interpreter after each system call.
    """
    done, until = [], time.monotonic() + _SLICE_SECONDS
    for line in lines:
        done.append(line)
        if time.monotonic() >= until:
            yield "".join(done).encode(errors="replace")
            await asyncio.sleep(0)
            done, until = [], time.monotonic() + _SLICE_SECONDS
    yield "".join(done).encode(errors="replace")


async def _gzipped(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    gzip = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=16 + zlib.MAX_WBITS)
    async for chunk in chunks:
        if packed := gzip.compress(chunk):
            yield packed
    yield gzip.flush()

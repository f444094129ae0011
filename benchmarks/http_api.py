"""toolrelay's HTTP API, as any program would call it."""

import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from .workload import BenchmarkError, WrongAnswer, mirrored

Json = dict[str, Any]

_WAIT = {"wait": "300"}
_CALLS_PER_REQUEST = 100


class HttpApi:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session

    async def request(self, method: str, path: str, **options: Any) -> Json:
        async with self.session.request(method, path, **options) as response:
            if not response.ok:
                raise BenchmarkError(f"{method} {path}: {response.status} {await response.text()}")
            body: Json = json.loads(await response.read())
            return body

    async def start(self, question: str, *, wait: bool = False, **fields: object) -> Json:
        # With a key, as toolrelay's own clients send, so that the cost of a safe retry is counted.
        return await self.request(
            "POST",
            "/v1/runs",
            params=_WAIT if wait else None,
            headers={"Idempotency-Key": secrets.token_hex(16)},
            json={"input": question, "tools": ["mirror"], **fields},
        )

    async def ask(self, question: str, **fields: object) -> str | None:
        answer: str | None = (await self.start(question, wait=True, **fields))["output"]
        return answer

    async def ended(self, run: Json) -> Json:
        return await self.request("GET", f"/v1/runs/{run['id']}", params=_WAIT)

    async def submit(self, tool: str, count: int) -> list[Json]:
        """Start this many calls without a model, in as few runs as will hold them."""
        return [
            await self._post_calls(tool, min(_CALLS_PER_REQUEST, count - sent))
            for sent in range(0, count, _CALLS_PER_REQUEST)
        ]

    async def collect(self, runs: list[Json]) -> None:
        """Wait for what `submit` started, and check every result."""
        for run in runs:
            _check_calls(await self.ended(run))

    async def call(self, tool: str) -> None:
        """One checked call, in one request."""
        _check_calls(await self._post_calls(tool, 1, params=_WAIT))

    async def _post_calls(self, tool: str, count: int, **options: Any) -> Json:
        texts = [secrets.token_hex(8) for _ in range(count)]
        calls = [
            {
                "id": text,
                "type": "function",
                "function": {"name": tool, "arguments": json.dumps({"text": text})},
            }
            for text in texts
        ]
        body = {"tools": [tool], "tool_calls": calls, "metadata": {"calls": count}}
        return await self.request("POST", "/v1/tool-calls", json=body, **options)


def _check_calls(run: Json) -> None:
    """Each call's id is also its argument."""
    right = [m for m in run["messages"] or () if m["content"] == mirrored(m["tool_call_id"])]
    if len(right) != (asked := run["metadata"]["calls"]):
        raise WrongAnswer(f"{run['id']} is {run['status']}, with {len(right)} of {asked} right.")


@asynccontextmanager
async def http_api(url: str) -> AsyncIterator[HttpApi]:
    # Idle connections are dropped before the server would, so that no request meets a closing one.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    timeout = aiohttp.ClientTimeout(total=900)
    async with aiohttp.ClientSession(url, connector=connector, timeout=timeout) as session:
        yield HttpApi(session)

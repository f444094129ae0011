"""People who ask for the same call again and again, on each way in, and name no conversation.

An errand has one call. A customer asks for it several times in one conversation. Where there are
messages, they then ask in a new conversation. At last another customer asks for it.
"""

import asyncio
import json
import random
from contextlib import AsyncExitStack

import httpx2
import mcp
import openai
from mcp.client.streamable_http import streamable_http_client

from toolrelay import APIError, AsyncClient

from .cluster import APIS, LEASE
from .evidence import Request
from .plots import CONTEXT, WAYS, WAYS_WITH_USER, call_for, way_of

_GIVE_UP_SECONDS = 180
_STRANGER = "stranger"


class _TryAgain(Exception):
    pass


class _Refused(Exception):
    pass


class Errands:
    def __init__(self, cluster):
        self.requests = []
        self.refusals = []
        self._cluster = cluster
        self._clients = {}
        self._cleanup = AsyncExitStack()

    async def close(self):
        await self._cleanup.aclose()

    async def run(self, number):
        way, customer = way_of(number), f"c{number % 3}" if number % 3 else None
        talks = [(customer, 3), (customer, 1)] if way in WAYS_WITH_USER else [(customer, 4)]
        for talk, (whose, steps) in enumerate([*talks, (_STRANGER, 1)]):
            history = []
            for step in range(steps):
                request = Request(number, way, whose, talk, step)
                history.append({"role": "user", "content": request.key})
                if not await self._send(request, history):
                    return

    async def _send(self, request, history):
        """Ask until there is an answer, and say whether the run completed.

        MCP has no idempotency key, so there each try may start a run that its caller never sees.
        """
        run_id, completed = None, False
        try:
            async with asyncio.timeout(_GIVE_UP_SECONDS):
                while not run_id:
                    url = random.choice(self._cluster.live("orchestrator")).process.url
                    try:
                        ask = getattr(self, f"_by_{request.way}")
                        run_id, completed = await ask(url, request, history)
                    except _TryAgain:
                        await asyncio.sleep(LEASE / 4)
        except (_Refused, TimeoutError) as error:
            self.refusals.append(f"{request.key} by {request.way}: {error!r}")
        self.requests.append(request._replace(run_id=run_id))
        return completed

    async def _by_chat(self, url, request, history):
        client = self._client(openai.AsyncOpenAI, base_url=f"{url}/v1", api_key="none")
        headers = {**_headers(request.customer), "Idempotency-Key": request.key}
        try:
            answer = await client.chat.completions.create(
                model=_model(request), messages=history, extra_headers=headers
            )
        except openai.APIConnectionError:
            raise _TryAgain from None
        except openai.APIStatusError as error:
            if error.code == "orchestrator_lost":
                return error.request_id, False
            raise (_TryAgain if error.status_code == 503 else _Refused)(error) from None
        history.append({"role": "assistant", "content": answer.choices[0].message.content})
        return answer.id, True

    async def _by_messages(self, url, request, history):
        run = await self._until_ended(url, AsyncClient.run, history, request, model=_model(request))
        history[:] = run.messages
        return run.id, run.status == "completed"

    async def _by_call_tools(self, url, request, _):
        name, arguments = call_for(request.errand, request.step)
        function = {"name": name, "arguments": json.dumps(arguments)}
        calls = [{"id": "given", "type": "function", "function": function}]
        run = await self._until_ended(url, AsyncClient.call_tools, calls, request)
        return run.id, run.status == "completed"

    async def _by_mcp(self, url, request, _):
        mode = "auto" if request.errand // len(WAYS) % 2 else "legacy"
        # Without `verify`, each client would first load the machine's certificates.
        http = httpx2.AsyncClient(headers=_headers(request.customer), timeout=None, verify=False)
        try:
            transport = streamable_http_client(f"{url}/mcp", http_client=http)
            async with http, mcp.Client(transport, mode=mode) as client:
                result = await client.call_tool(*call_for(request.errand, request.step))
        except* (mcp.MCPError, httpx2.TransportError):
            raise _TryAgain from None
        if "toolrelay/status" not in result.meta:  # Its orchestrator is stopping.
            raise _TryAgain
        return result.meta["toolrelay/run_id"], True

    async def _until_ended(self, url, method, given, request, **options):
        client = self._client(AsyncClient, url, api_key="")
        options |= {"tools": ["*"], "context": CONTEXT, "customer": request.customer}
        try:
            return await method(client, given, idempotency_key=request.key, **options)
        except APIError as error:
            raise (_TryAgain if error.status in (None, 503) else _Refused)(error) from None

    def _client(self, kind, *args, **options):
        if (key := (kind, *args, *options.values())) not in self._clients:
            self._clients[key] = kind(*args, max_retries=0, **options)
            self._cleanup.push_async_callback(self._clients[key].close)
        return self._clients[key]


def _model(request):
    return APIS[request.errand // len(WAYS) % len(APIS)]


def _headers(customer):
    whose = {"X-Toolrelay-Customer": customer} if customer else {}
    return {"X-Toolrelay-Context": json.dumps(CONTEXT), **whose}

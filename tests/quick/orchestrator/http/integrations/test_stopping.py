"""SIGTERM, while clients that cannot resume elsewhere are waiting. The grace is two leases."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx2
import openai as sdk
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.quick.orchestrator.http.api.wire import connect
from tests.quick.orchestrator.http.integrations.scene import OWNER, Balancer
from tests.waiting import wait_for
from toolrelay.testing import ToolCall


async def call_over_mcp(url, mode, arguments):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {OWNER}"}, timeout=60) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        await client.list_tools()  # Or the client would, after the call, to check its result.
        return await client.call_tool("send", arguments)


@pytest.fixture
def stop_under_clients(stack, asking, parcel):
    """Start an orchestrator, have one client of each kind wait on it, and send it SIGTERM."""

    def sending():
        return asking(ToolCall("send", parcel.arguments), "Sent.")

    def stop(lease, mcp_mode):
        doomed = stack.start_orchestrator(env={"TOOLRELAY_LEASE_SECONDS": lease})

        def numbered():
            with (
                Balancer(doomed.url, stack.url) as balancer,
                sdk.OpenAI(base_url=f"{balancer.url}/v1", api_key=OWNER) as client,
            ):
                return client.chat.completions.with_raw_response.create(**sending())

        def streamed():
            with sdk.OpenAI(base_url=f"{doomed.url}/v1", api_key=OWNER) as client:
                chunks = client.chat.completions.create(**sending(), stream=True)
                return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

        def keyless():
            with connect(doomed.url, OWNER) as http:
                return http.post("/v1/chat/completions", json=sending())

        clients = SimpleNamespace(
            numbered=pool.submit(numbered),
            streamed=pool.submit(streamed),
            keyless=pool.submit(keyless),
            mcp=pool.submit(asyncio.run, call_over_mcp(doomed.url, mcp_mode, parcel.arguments)),
        )
        wait_for(lambda: parcel.marks == 4)
        doomed.signal(signal.SIGTERM)
        return doomed, clients

    with ThreadPoolExecutor(4) as pool:
        yield stop
        parcel.let_through()


def test_runs_that_end_within_the_grace_are_answered(stop_under_clients, parcel):
    doomed, clients = stop_under_clients(lease="10", mcp_mode="legacy")

    def refuses_connections():
        with connect(doomed.url) as http, suppress(httpx2.TransportError):
            return not http.get("/healthz")
        return True

    wait_for(refuses_connections)
    parcel.let_through()
    assert clients.streamed.result() == "Sent."
    assert clients.keyless.result().json()["choices"][0]["message"]["content"] == "Sent."
    assert clients.numbered.result().retries_taken == 0
    assert clients.mcp.result().content[0].text == "sent"
    assert doomed.wait() == 0


def test_past_the_grace_only_a_client_that_finds_its_run_again_is_told_to_retry(
    stack, stop_under_clients, parcel
):
    doomed, clients = stop_under_clients(lease="0.5", mcp_mode="auto")
    with pytest.raises(sdk.APIError, match="Asking anew may repeat") as raised:
        clients.streamed.result()
    assert raised.value.code == "orchestrator_stopping"
    keyless, mcp = clients.keyless.result(), clients.mcp.result()
    assert (keyless.status_code, keyless.headers["x-should-retry"]) == (424, "false")
    assert "retry-after" not in keyless.headers
    assert mcp.is_error
    assert (run_id := mcp.meta["toolrelay/run_id"]) in mcp.content[0].text
    assert doomed.wait() == 0
    again = asyncio.run(call_over_mcp(stack.url, "auto", parcel.arguments))
    assert f"still under way as {run_id}" in again.content[0].text

    parcel.let_through()
    assert stack.client.wait(run_id).calls[0].result == "sent"
    assert stack.client.wait(keyless.headers["x-toolrelay-run-id"]).output == "Sent."
    retried = clients.numbered.result()
    assert (retried.retries_taken, retried.parse().choices[0].message.content) == (1, "Sent.")
    assert parcel.marks == 4

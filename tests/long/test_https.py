"""The four things that toolrelay reaches over HTTPS: a model, a service, a receiver and itself."""

import asyncio
from urllib.parse import urlsplit

import pytest

from tests.long.orchestrator.engine.test_webhooks import SECRET
from tests.quick.orchestrator.providers.wire import ask_with, question, settings
from tests.receiver import receiver
from tests.tls import Authority, TlsFront
from tests.waiting import wait_for
from toolrelay import APIError, AsyncClient, Client, http_tool
from toolrelay.testing import LocalStack, ScriptedModel, call_tool
from toolrelay.tools.sources import http

DISTRUST = "certificate was refused (unable to get local issuer certificate)"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("untrusted"))


@pytest.fixture(autouse=True)
def _trust(authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority.pem)
    http.shared_tls.cache_clear()
    yield
    http.shared_tls.cache_clear()


@pytest.fixture(scope="module")
def stack(authority):
    env = {"TOOLRELAY_WEBHOOK_HOSTS": "127.0.0.1", "TOOLRELAY_WEBHOOK_SECRET": SECRET}
    with LocalStack(workers=0, env=env | {"SSL_CERT_FILE": authority.pem}) as stack:
        yield stack


def before(url, authority, **options):
    return TlsFront(urlsplit(url).port, authority, **options)


def ask_at(address, **changes):
    chosen = settings(f"https://{address}/v1", model_attempts=1)
    return asyncio.run(ask_with(chosen, question(**changes)))


def post_to(address):
    parameters = {"description": "Ask the service."}
    return call_tool(http_tool(name="ask", url=f"https://{address}/", parameters=parameters))


def first_delivery(stack, front):
    calls = [{"id": "1", "function": {"name": "unknown", "arguments": "{}"}}]
    url = f"https://127.0.0.1:{front.port}/"
    run = stack.client.call_tools(calls, tools=["*"], webhook_url=url)
    return wait_for(lambda: [e for e in stack.client.trace(run.id) if "webhook" in e.type])[0]


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_is_asked(authority, stream):
    with ScriptedModel(lambda _: "Hello") as model, before(model.url, authority) as front:
        assert ask_at(f"127.0.0.1:{front.port}", stream=stream).reply.text == "Hello"


def test_a_service_is_called(authority):
    with receiver() as (url, received), before(url, authority) as front:
        assert post_to(f"127.0.0.1:{front.port}").status == "succeeded"
    assert len(received) == 1


def test_a_webhook_is_delivered(stack, authority):
    with receiver() as (url, _), before(url, authority) as front:
        assert first_delivery(stack, front).type == "webhook.delivered"


def test_both_clients_reach_an_orchestrator(stack, authority):
    async def workers(url):
        async with AsyncClient(url, max_retries=0) as client:
            return await client.workers()

    with before(stack.url, authority) as front:
        url = f"https://127.0.0.1:{front.port}"
        with Client(url, max_retries=0) as client:
            assert client.workers() == asyncio.run(workers(url)) == []


def test_a_model_and_a_service_elsewhere_are_reached_through_the_proxy(authority, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    elsewhere = {"host": "far.test", "tunnel": True}
    with ScriptedModel(lambda _: "Hello") as model, before(model.url, authority, **elsewhere) as to:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{to.port}")
        assert ask_at("far.test").reply.text == "Hello"
        assert to.tunnelled == ["far.test:443"]
    with receiver() as (url, _), before(url, authority, **elsewhere) as to:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{to.port}")
        assert post_to("far.test").status == "succeeded"
        assert to.tunnelled == ["far.test:443"]


def test_an_untrusted_model_is_sent_nothing(stranger):
    with ScriptedModel(lambda _: "Hello") as model, before(model.url, stranger) as front:
        error = ask_at(f"127.0.0.1:{front.port}").error
    assert (error.type, model.requests) == ("model_unreachable", [])
    assert DISTRUST in error.message
    assert "SSL_CERT_FILE" in error.message


def test_a_certificate_for_another_host_is_refused(authority):
    with receiver() as (url, received), before(url, authority, host="other.test") as front:
        error = ask_at(f"127.0.0.1:{front.port}").error
    assert "not valid for '127.0.0.1'" in error.message
    assert received == []


def test_an_untrusted_service_is_sent_nothing_and_is_not_in_doubt(stranger):
    with receiver() as (url, received), before(url, stranger) as front:
        call = post_to(f"127.0.0.1:{front.port}")
    assert (call.error.type, call.in_doubt, received) == ("Retry", False, [])
    assert DISTRUST in call.error.message


def test_an_untrusted_receiver_is_sent_nothing(stack, stranger):
    with receiver() as (url, received), before(url, stranger) as front:
        event = first_delivery(stack, front)
    assert (event.type, received) == ("webhook.retrying", [])
    assert DISTRUST in event.detail


def test_a_client_names_an_untrusted_orchestrator(stack, stranger):
    with (
        before(stack.url, stranger) as front,
        Client(f"https://127.0.0.1:{front.port}", max_retries=0) as client,
        pytest.raises(APIError) as failure,
    ):
        client.workers()
    assert DISTRUST in str(failure.value)
    assert "toolrelay dev" not in str(failure.value)

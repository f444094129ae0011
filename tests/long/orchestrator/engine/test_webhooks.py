import base64
import json
import socket
import threading

import pytest
from standardwebhooks import Webhook

from tests.paths import ROOT
from tests.receiver import receiver
from tests.waiting import wait_for
from toolrelay import APIError, ToolrelayError
from toolrelay.testing import LocalStack

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture(scope="module")
def stack():
    env = {"TOOLRELAY_WEBHOOK_HOSTS": "127.0.0.1", "TOOLRELAY_WEBHOOK_SECRET": SECRET}
    with socket.socket() as closed:  # A receiver on this machine is not reached through a proxy.
        closed.bind(("127.0.0.1", 0))
        env |= {"http_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": ""}
        with LocalStack(ROOT / "tests/quick/orchestrator/telemetry/tools.py", env=env) as stack:
            yield stack


def call(stack, url, *names, **options):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in names]
    return stack.client.call_tools(calls, tools=["*"], webhook_url=url, **options)


def verified(request):
    return Webhook(SECRET).verify(request.body, request.headers)


def attempts(stack, run):
    events = stack.client.trace(run.id)
    return [(event.type, event.detail) for event in events if event.type.startswith("webhook.")]


def test_each_of_the_five_occasions_is_delivered_signed(stack):
    with receiver() as (url, received):
        run = call(stack, url, "ask", "later", "stall", "crash", metadata={"ticket": 7})
        stack.client.approve(run.calls[0].id)
        wait_for(lambda: len(attempts(stack, run)) == 5)
    payloads = {payload["type"]: payload["data"] for payload in map(verified, received)}
    assert {kind: data.get("call", {}).get("tool") for kind, data in payloads.items()} == {
        "call.awaiting_approval": "ask",
        "call.decided": "ask",
        "call.finished": "later",
        "call.in_doubt": "stall",
        "run.finished": None,
    }
    assert payloads["call.finished"]["call"]["result"] == "finished"
    assert payloads["run.finished"]["run"]["status"] == "completed"
    assert all(data["run"]["metadata"] == {"ticket": 7} for data in payloads.values())
    assert len({request.headers["webhook-id"] for request in received}) == 5


def test_a_redirect_is_not_followed_and_410_gives_the_delivery_up(stack):
    statuses = iter([307, 410])
    with receiver(lambda _: next(statuses)) as (url, received):
        run = call(stack, f"{url}/hook", "quick")
        wait_for(lambda: len(attempts(stack, run)) == 2)
    assert [request.path for request in received] == ["/hook", "/hook"]
    assert attempts(stack, run) == [
        ("webhook.retrying", "HTTP 307"),
        ("webhook.failed", "HTTP 410"),
    ]


def test_a_receiver_that_hangs_delays_neither_runs_nor_other_receivers(stack):
    answer = threading.Event()
    with receiver(lambda _: answer.wait(60) and 200) as (slow, stuck), receiver() as (quick, got):
        runs = [call(stack, slow, "quick") for _ in range(20)]
        wait_for(lambda: len(stuck) >= 16)
        run = call(stack, quick, "quick")
        wait_for(lambda: got)
        assert json.loads(got[0].body)["data"]["run"]["id"] == run.id
        assert attempts(stack, runs[-1]) == []
        answer.set()
        wait_for(lambda: attempts(stack, runs[-1]))


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.2/",
        "http://127.0.0.1@127.0.0.2/",
        "ftp://127.0.0.1/",
        "127.0.0.1",
        "http://[",
        "http://127.0.0.1:0/",
        "http://127.0.0.1:-1/",
        "http://127.0.0.1:65536/",
    ],
)
def test_a_url_that_is_not_on_an_allowed_host_is_refused(stack, url):
    with pytest.raises(APIError) as refusal:
        call(stack, url, "quick")
    assert list(refusal.value.errors) == ["webhook_url"]


def test_an_unusable_secret_stops_the_orchestrator_with_the_remedy(stack):
    with pytest.raises(ToolrelayError, match="openssl rand"):
        stack.start_orchestrator(env={"TOOLRELAY_WEBHOOK_SECRET": "password"})


def test_a_delivery_survives_a_killed_orchestrator_and_a_receiver_that_fails_twice(stack):
    statuses = iter([500, 503, 200])
    with receiver(lambda _: next(statuses)) as (url, received):
        run = call(stack, url, "quick")
        wait_for(lambda: attempts(stack, run))
        stack.orchestrators[0].kill()
        stack.start_orchestrator()
        wait_for(lambda: attempts(stack, run)[-1] == ("webhook.delivered", "HTTP 200"), timeout=60)
    assert [verified(request)["data"]["run"]["id"] for request in received] == [run.id] * 3
    assert len({request.headers["webhook-id"] for request in received}) == 1

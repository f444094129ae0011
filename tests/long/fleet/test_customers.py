"""Several customers on one fleet, through the API, the command line and the dashboard."""

import json
import subprocess
import sys

import httpx2
import pytest

from tests.waiting import wait_for
from toolrelay import APIError, Client
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

TOOLS = """
import asyncio
from pathlib import Path
from toolrelay import Dedupe, File, ToolContext, tool

@tool(dedupe=True, approval=True)
def pay(invoice: str, ctx: ToolContext) -> list:
    "Pay."
    return [ctx.customer, ctx.tenant, ctx.conversation_id, ctx.call_id, ctx.approved_by]

@tool(dedupe=Dedupe(arguments=[], per_customer=False, seconds=60))
def claim_prize(ctx: ToolContext) -> File:
    "Only once."
    return File(ctx.customer.encode())

@tool
def log_in(ctx: ToolContext) -> str:
    "Log in."
    if ctx.secrets["token"].startswith("old"):
        raise PermissionError(f"{ctx.secrets['token']} has expired")
    return "In."

@tool
async def nap(ctx: ToolContext) -> None:
    "Sleep until the gate is there."
    while not Path(ctx.values["gate"]).exists():
        await asyncio.sleep(0.02)
"""
KEYS = {
    "app": 'scopes = ["run", "approve", "erase"]',
    "ana": 'scopes = ["run", "approve", "erase"]\ncustomer = "ana"',
    "ops": 'scopes = ["operate"]',
    "prometheus": 'scopes = ["monitor"]',
}


def script(request):
    if request.question == "Which tools?":
        return " ".join(tool["function"]["name"] for tool in request.body["tools"])
    return request.results[0] if request.turn else ToolCall("pay", {"invoice": request.question})


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.py").write_text(TOOLS)
    tables = (
        f'[[keys]]\nname = "{n}"\nkey = "{n * 8}"\ntenant = "shop"\n{r}\n' for n, r in KEYS.items()
    )
    (folder / "keys.toml").write_text("".join(tables))
    env = {"TOOLRELAY_KEYS_FILE": str(folder / "keys.toml"), **storage_in(folder)}
    with LocalStack(folder / "shop.py", model=ScriptedModel(script), workers=0, env=env) as stack:
        stack.start_worker(concurrency=4)
        yield stack


@pytest.fixture(scope="module")
def as_(stack):
    clients = {name: Client(stack.url, api_key=name * 8) for name in KEYS}
    yield clients
    for client in clients.values():
        client.close()


def calling(client, tool, count=1, **options):
    function = {"name": tool, "arguments": "{}"}
    calls = [{"id": f"c{n}", "type": "function", "function": function} for n in range(count)]
    return client.call_tools(calls, tools=[tool], **options)


def get(stack, who, path, **headers):
    return httpx2.get(stack.url + path, headers={"Authorization": f"Bearer {who * 8}", **headers})


def command(stack, who, *words):
    env = {"TOOLRELAY_URL": stack.url, "TOOLRELAY_API_KEY": who * 8}
    return subprocess.check_output([sys.executable, "-m", "toolrelay", *words], env=env).decode()


def test_a_new_customers_call_goes_ahead_of_anothers_backlog(stack, as_, tmp_path):
    app, gate = as_["app"], tmp_path / "gate"
    options = {"context": {"gate": str(gate)}, "max_wait": 0}
    bulk = [calling(app, "nap", 128, customer="bulk", **options) for _ in range(4)]
    assert ">bulk</a>" in get(stack, "ops", "/").text
    newcomer = calling(app, "nap", customer="new", **options)
    gate.touch()
    [new] = app.wait(newcomer.id).calls
    # The backlog is left to end, since a call that is cancelled as it runs would stay in doubt.
    backlog = [call for run in bulk for call in app.wait(run.id).calls]
    assert {call.status for call in (new, *backlog)} == {"succeeded"}
    assert sum(call.started_at < new.started_at for call in backlog) < 128


def test_a_refreshed_token_defeats_neither_dedupe_nor_an_idempotency_key(stack, as_):
    app, asked = as_["app"], {"tools": ["pay"], "customer": "cy", "conversation_id": "talk"}
    first = app.run("7", secrets={"token": "one"}, idempotency_key="k", **asked)
    assert app.run("7", secrets={"token": "two"}, idempotency_key="k", **asked).id == first.id
    app.set_secrets(first.id, {"token": "two"})
    app.approve(first.calls[0], person="Bo", reason="=Checked")
    paid = app.wait(first.id, until_ended=True)
    assert json.loads(paid.output) == ["cy", "shop", "talk", paid.calls[0].id, "Bo"]
    again = app.run("7", previous_run_id=first.id, secrets={"token": "three"}, priority="low")
    assert (again.calls[0].duplicate_of, again.priority) == (paid.calls[0].id, "low")
    assert app.fork(again.id, 1).priority == "low"

    assert "approve pay for cy by Bo" in command(stack, "app", "audit", "--customer", "cy")
    assert ",'=Checked," in command(stack, "app", "audit", "--csv")
    assert "\r\nshop,cy,,,,3,3," in command(stack, "app", "usage", "--csv")
    assert command(stack, "app", "usage").splitlines()[0].split()[-1] == "cost"
    assert ">Customer</th>" not in get(stack, "app", "/customer?id=cy").text.split("</table>")[0]
    app.cancel_run(app.run("8", tools=["pay"], customer="di").id)
    assert ">Customer</th>" in get(stack, "app", "/runs").text
    assert '"action": "approve"' in stack.orchestrators[0].logs().replace('":"', '": "')
    for path in ("/customer?id=cy", "/usage", "/usage?csv=true", "/audit"):
        assert "cy" in get(stack, "app", path).raise_for_status().text
    assert "cy" not in get(stack, "prometheus", "/metrics").text.split('"')


def test_a_secret_is_redacted_and_a_retry_must_bring_a_new_one(as_):
    run = calling(as_["app"], "log_in", secrets={"token": "old-0123456789"})
    call = as_["ops"].get_call(run.calls[0].id)
    assert call.error.message == "[redacted] has expired"
    assert "old-0123" not in call.traceback
    retried = as_["ops"].retry_failed("log_in", since=run.created_at, include_uncertain=True)
    assert retried.skipped == {"without_secrets": 1}
    retry = as_["ops"].retry(call.id, secrets={"token": "new"})
    wait_for(lambda: as_["ops"].get_call(retry.id).result == "In.")


def test_a_key_with_a_customer_reaches_nothing_of_anyone_elses(stack, as_):
    app, ana = as_["app"], as_["ana"]
    theirs = calling(app, "claim_prize", customer="ben", idempotency_key="same")
    own = calling(ana, "claim_prize", idempotency_key="same")
    assert (own.customer, own.calls[0].duplicate_of) == ("ana", theirs.calls[0].id)
    assert (own.calls[0].result, own.files) == (None, [])
    for place in ("Redis", "the archive"):
        for refused in (
            lambda: ana.get_run(theirs.id),
            lambda: ana.get_call(theirs.calls[0].id),
            lambda: ana.trace(theirs.id),
            lambda: ana.cancel_run(theirs.id),
            lambda: ana.set_secrets(theirs.id, {}),
            lambda: ana.get_file(theirs.files[0].id),
            lambda: ana.usage(customer="ben"),
            lambda: ana.audit(customer="ben"),
            lambda: ana.erase(run_id=theirs.id),
            lambda: ana.erase(customer="ben"),
        ):
            with pytest.raises(APIError) as refusal:
                refused()
            assert refusal.value.status == 404, place
        assert [run.id for run in ana.runs().runs] == [own.id]
        assert ana.calls(customer="ben").calls == []
        wait_for(lambda: "runs_in_redis 0.0" in get(stack, "prometheus", "/metrics").text)
    assert [row.customer for row in ana.usage(group_by="customer").usage] == ["ana"]
    for status, options in ((403, {"customer": "ben"}), (422, {"files": theirs.files})):
        with pytest.raises(APIError) as refusal:
            calling(ana, "nap", **options)
        assert refusal.value.status == status

    assert (
        command(stack, "ana", "erase", "--older-than", "0", "--yes") == "Erased 1 run and 0 files\n"
    )
    assert command(stack, "app", "erase", "--customer", "ben", "-y") == "Erased 1 run and 1 file\n"
    assert get(stack, "app", f"/v1/files/{theirs.files[0].id}").status_code == 404


def test_a_header_offers_a_chat_fewer_tools(stack):
    body = {"messages": [{"role": "user", "content": "Which tools?"}]}
    headers = {"Authorization": f"Bearer {'app' * 8}", "X-Toolrelay-Tools": "nap, log_*"}
    answer = httpx2.post(f"{stack.url}/v1/chat/completions", json=body, headers=headers).json()
    assert answer["choices"][0]["message"]["content"] == "log_in nap"

"""The same call again, from a model, a client or an operator, on a real fleet with an archive."""

import json
import os
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import pytest
import redis
from openai import OpenAI

from tests.waiting import wait_for
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

SCRIPTS = {}


def script(request):
    """Each question has its calls for each turn. The answer is the last result."""
    turns = SCRIPTS[request.question]
    turns = turns.get(request.body["model"], turns) if isinstance(turns, dict) else turns
    return turns[request.turn] if request.turn < len(turns) else request.results[-1][-300:]


def asking(*turns, **by_model):
    SCRIPTS[question := secrets.token_hex(8)] = by_model or turns
    return question


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    return tmp_path_factory.mktemp("bank")


@pytest.fixture(scope="module")
def stack(bank, tmp_path_factory):
    env = {"BANK": str(bank), "TOOLRELAY_LEASE_SECONDS": "5"}
    env |= storage_in(tmp_path_factory.mktemp("storage"))
    tools = Path(__file__).with_name("repeat_tools.py")
    with LocalStack(tools, model=ScriptedModel(script), env=env) as stack:
        yield stack


@pytest.fixture
def client(stack):
    return stack.client


class Order:
    def __init__(self, bank):
        self.id, self._bank, self.since = secrets.token_hex(8), bank, datetime.now(UTC)

    def will(self, *endings):
        (self._bank / f"{self.id}.plan").write_text(" ".join(endings))

    @property
    def charges(self):
        """The idempotency key of each."""
        book = self._bank / self.id
        return book.read_text().split() if book.exists() else []

    def call(self, tool="pay", **more):
        return ToolCall(tool, {"order": self.id, **more})

    def given(self, tool="pay", **more):
        function = {"name": tool, "arguments": json.dumps({"order": self.id, **more})}
        return [{"id": "c1", "type": "function", "function": function}]


@pytest.fixture
def order(bank):
    return Order(bank)


def run(client, question, **options):
    return client.run(question, **{"tools": ["*"], **options})


def is_refused(call):
    return (call.status, call.error and call.error.type) == ("tool_error", "already_done")


def told(run):
    return [message["content"] for message in run.messages if message["role"] == "tool"]


def wait_until_archived(stack, run):
    with redis.Redis.from_url(stack.redis_url) as connection:
        wait_for(lambda: not connection.exists(f"tr:run:{run.id}"))


def put_in_doubt(client, order):
    """Cancel the call that hangs after its charge."""
    wait_for(lambda: order.charges)
    [call] = client.calls(status="running").calls
    client.cancel_call(call.id)
    wait_for(lambda: client.get_call(call.id).in_doubt)
    return call


def command(stack, *words):
    words, env = [sys.executable, "-m", "toolrelay", *words], {"TOOLRELAY_URL": stack.url}
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | env)


@pytest.mark.parametrize("ending", ["raise", "odd"])
def test_a_failure_after_the_effect_is_not_repeated_until_the_user_writes(client, order, ending):
    order.will(ending)
    first = run(client, asking(order.call(), order.call(cents="2000")))
    failed, repeat = first.calls
    assert (failed.status, failed.in_doubt, is_refused(repeat)) == ("failed", False, True)
    assert "may have taken effect" in told(first)[0] or "The tool ran" in told(first)[0]
    for said in ("may have taken effect", "user has written again", "idempotent=True", "resolve"):
        assert said in told(first)[1]
    assert is_refused(client.wait(client.fork(first.id, iteration=1).id).calls[0])
    assert len(order.charges) == 1

    again = run(client, asking(order.call(), order.call()), previous_run_id=first.id)
    assert [call.status for call in again.calls] == ["succeeded", "succeeded"]
    kept, same, new = order.charges
    assert kept == same != new


def test_a_sub_agents_task_is_not_a_users_message(client, order):
    order.will("raise")
    task = ToolCall("clerk", {"task": asking(order.call())})
    assert "may have taken effect" in run(client, asking(order.call(), task)).output
    assert len(order.charges) == 1


def test_an_idempotent_tool_keeps_its_keys_until_its_calls_succeed(client, order):
    order.will("raise")
    once = order.call("pay_with_key")
    assert len(run(client, asking(once, once, once)).calls) == 3
    kept, same, new = order.charges
    assert kept == same != new


def test_a_background_call_that_is_under_way_is_not_started_again(client, order):
    order.will("hang")
    call = order.call("pay_later")
    first = run(client, asking(call, call))
    assert is_refused(first.calls[1])
    assert f"still under way as {first.calls[0].id}" in first.output
    wait_for(lambda: order.charges)
    respelt = run(client, asking(order.call("pay_later", cents=2000)), previous_run_id=first.id)
    wait_for(lambda: is_refused(client.get_call(respelt.calls[0].id)))
    client.resolve(put_in_doubt(client, order).id, happened=True)
    assert len(order.charges) == 1


@pytest.mark.parametrize("at_first", ["asks again", "delegates", "answers"])
def test_the_message_that_brings_a_background_failure_does_not_allow_a_repeat(
    client, order, at_first
):
    order.will("raise")
    call = order.call("pay_later")

    def go_on(earlier, *turns):
        later = run(client, asking(*turns), previous_run_id=earlier and earlier.id)
        wait_for(lambda: all(each.ended for each in client.calls(since=order.since).calls))
        return later

    first = go_on(None, call)
    task = ToolCall("late_clerk", {"task": asking(call)})
    second = go_on(first, {"asks again": call, "delegates": task, "answers": "Sorry."}[at_first])
    assert len(order.charges) == 1
    go_on(second, call)
    kept, same = order.charges
    assert kept == same


class WaysIn:
    """Each asks for a call twice with no conversation id, and gives what the second was told."""

    def __init__(self, stack, order, tool):
        self.stack, self.order, self.tool = stack, order, tool
        self.history = []

    def chat(self):
        self.history.append({"role": "user", "content": asking(self.order.call(self.tool))})
        with OpenAI(base_url=f"{self.stack.url}/v1", api_key="none") as openai:
            answer = openai.chat.completions.create(model="scripted", messages=self.history)
        self.history.append({"role": "assistant", "content": answer.choices[0].message.content})

    def messages(self):
        question = {"role": "user", "content": asking(self.order.call(self.tool))}
        self.history = run(self.stack.client, [*self.history, question]).messages

    def call_tools(self):
        self.stack.client.call_tools(self.order.given(self.tool), tools=["*"])

    def mcp(self):
        params = {"name": self.tool, "arguments": {"order": self.order.id}}
        httpx2.post(
            f"{self.stack.url}/mcp",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
            headers={"Accept": "application/json, text/event-stream"},
            timeout=60,
        ).raise_for_status()


WAYS = ["chat", "messages", "call_tools", "mcp"]


@pytest.mark.parametrize("way", WAYS)
def test_a_doubt_stops_its_repeat_with_no_conversation_id(stack, client, order, way):

    order.will("hang")
    ask = getattr(WaysIn(stack, order, "pay"), way)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(ask)
        doubted = put_in_doubt(client, order)
        first.result()
    ask()
    [repeat] = client.calls(limit=1).calls
    assert (repeat.duplicate_of, len(order.charges)) == (doubted.id, 1)
    assert f"toolrelay resolve {repeat.id}" in repeat.content
    client.resolve(repeat.id, happened=False)
    ask()
    assert order.charges == [doubted.idempotency_key] * 2


@pytest.mark.parametrize("way", WAYS)
def test_dedupe_stops_its_repeat_with_no_conversation_id(stack, client, order, way):
    ask = getattr(WaysIn(stack, order, "pay_once"), way)
    ask()
    ask()
    repeat, first = client.calls(limit=2).calls
    [key] = order.charges
    if way in ("chat", "messages"):
        assert (repeat.status, repeat.result) == ("succeeded", first.result)
        getattr(WaysIn(stack, order, "pay_once"), way)()
        assert len(order.charges) == 2, "A new question is a new conversation."
    else:
        assert is_refused(repeat)
        assert key not in repeat.model_dump_json()


def test_given_calls_of_other_customers_and_contexts_are_new(client, order):
    for who in ({}, {"customer": "ana"}, {"customer": "ben"}, {"context": {"user": 1}}):
        [call] = client.call_tools(order.given("pay_once"), tools=["*"], **who).calls
        assert call.status == "succeeded"
    assert len(set(order.charges)) == 4


@pytest.mark.parametrize("ending", ["pay", "long"])
def test_a_repeat_gets_the_same_result_and_the_model_is_told_so(client, order, ending):
    order.will(ending)
    done = run(client, asking(*[order.call("pay_once")] * 2))
    first, repeat = done.calls
    assert (repeat.status, repeat.result) == ("succeeded", first.result)
    note, _, rest = told(done)[1].partition("\n\n")
    assert ("not run again" in note, rest) == (True, first.content)
    assert repeat.content == told(done)[1]


def test_a_direct_result_is_repeated_as_it_was(client, order):
    first = run(client, asking(order.call("pay_directly")))
    again = run(client, asking(order.call("pay_directly")), previous_run_id=first.id)
    assert (again.output, len(order.charges)) == (first.output, 1)


def test_a_repeat_with_another_amount_is_no_success(client, order):
    done = run(client, asking(order.call("pay_once"), order.call("pay_once", cents=3000)))
    repeat = done.calls[1]
    assert (is_refused(repeat), repeat.result, len(order.charges)) == (True, None, 1)
    for said in (" ago ", order.id, "Paid 2000", f"toolrelay retry {repeat.id}"):
        assert said in repeat.content
    retry = client.retry(repeat.id)
    assert wait_for(lambda: client.get_call(retry.id).result).startswith("Paid 3000")
    assert len(set(order.charges)) == 2


@pytest.mark.parametrize(("customer", "charges"), [("ana", 1), (None, 2)])
def test_a_changed_context_repeats_nothing_in_a_customers_conversation(
    client, order, customer, charges
):
    options = {"tools": ["*"], "customer": customer, "conversation_id": order.id}
    for n in (1, 2):
        [call] = client.call_tools(order.given("pay_once"), context={"request": n}, **options).calls
    assert (len(order.charges), is_refused(call)) == (charges, charges == 1)
    assert order.charges[0] not in call.model_dump_json()


def test_a_changed_context_repeats_nothing_in_a_continuation(client, order):
    question = asking(order.call("pay_once"))
    first = run(client, question, context={"request": 1})
    again = run(client, question, context={"request": 2}, previous_run_id=first.id)
    assert (is_refused(again.calls[0]), len(order.charges)) == (True, 1)


@pytest.mark.parametrize(
    ("tool", "customers", "charges"),
    [
        ("pay_own", ("ana", "ben"), 2),
        ("use_coupon", ("ana", "ben"), 1),
        ("use_coupon", ("ana", None), 1),
        ("use_coupon", (None, "ben"), 1),
        ("pay_own", (None, "ben"), 1),
        ("pay_once", (None, "ben"), 1),
    ],
)
def test_no_customer_gets_anothers_result_or_success(client, order, tool, customers, charges):
    options = {"tools": ["*"], "conversation_id": order.id}
    for customer in customers:
        [call] = client.call_tools(order.given(tool), customer=customer, **options).calls
    assert (len(order.charges), is_refused(call)) == (charges, charges == 1)
    assert order.charges[0] not in call.model_dump_json()


@pytest.mark.parametrize("ending", ["pay", "long", "file"])
def test_a_fork_gets_the_result_of_what_the_first_run_did(stack, client, order, ending):
    order.will(ending)
    respelt, other = order.call(cents="2000"), order.call(cents=1)
    first = run(client, asking(scripted=[order.call()], other=[respelt, other]))
    wait_until_archived(stack, first)
    fork = client.wait(client.fork(first.id, iteration=1, model="other").id)
    assert (fork.calls[0].result, fork.calls[0].files) == (first.calls[0].result, first.files)
    assert "forked" in told(fork)[0]
    again = client.wait(client.fork(fork.id, iteration=1).id)
    assert [call.duplicate_of for call in again.calls] == [first.calls[0].id, fork.calls[1].id]
    assert len(order.charges) == 2


def test_a_fork_repeats_no_sub_agents_effect_and_runs_idempotent_tools_again(client, order, bank):
    read = Order(bank)

    def turns():
        return [read.call("pay_with_key"), ToolCall("clerk", {"task": asking(order.call())})]

    first = run(client, asking(scripted=turns(), other=turns()))
    fork = client.wait(client.fork(first.id, iteration=1, model="other").id)
    assert fork.calls[1].child_run_id
    assert (len(order.charges), len(read.charges)) == (1, 2)


def retry_all(client, order, **options):
    found = client.retry_failed("pay", since=order.since, **options)
    wait_for(lambda: all(call.ended for call in client.calls(since=order.since).calls))
    return found.retried, found.skipped


def test_a_bulk_retry_skips_what_happened_or_may_have(stack, client, order, bank):
    odd, raised, busy = order, Order(bank), Order(bank)
    for each, ending in ((odd, "odd"), (raised, "raise"), (busy, "busy")):
        each.will(ending)
        last = run(client, asking(each.call()))
    wait_until_archived(stack, last)
    assert retry_all(client, order) == (1, {"happened": 1, "uncertain": 1})
    assert [len(each.charges) for each in (odd, raised, busy)] == [1, 1, 1]

    words = ("retry", "--tool", "pay", "--failed", "--since", order.since.isoformat(), "--yes")
    assert "--include-uncertain" in command(stack, *words).stderr
    assert command(stack, *words, "--include-uncertain").stdout == "Retried 1 call\n"
    wait_for(lambda: len(raised.charges) == 2)
    assert (len(set(raised.charges)), len(odd.charges)) == (1, 1)


@pytest.mark.parametrize(("ending", "charges"), [("busy", 1), ("raise", 2)])
def test_a_bulk_retry_skips_what_succeeded_when_asked_again(client, order, ending, charges):
    order.will(ending)
    first = run(client, asking(order.call()))
    run(client, asking(order.call()), previous_run_id=first.id)
    assert retry_all(client, order, include_uncertain=True) == (0, {"asked_again": 1})
    assert len(order.charges) == charges


def test_a_call_that_failed_three_times_is_retried_once_and_the_model_hears_of_it(client, order):
    order.will("busy", "busy", "busy")
    first = run(client, asking(*[order.call()] * 3))
    assert retry_all(client, order) == (1, {"asked_again": 2})
    second = run(client, asking(order.call(), order.call()), previous_run_id=first.id)
    assert ["already done" in call.content for call in second.calls] == [True, True]
    assert len(order.charges) == 1
    run(client, asking(order.call()), previous_run_id=second.id)
    assert len(set(order.charges)) == 2


def test_failures_that_are_resolved_together_are_retried(stack, client, order, bank):
    orders = [order, Order(bank)]
    for each in orders:
        each.will("raise")
    ids = [run(client, asking(each.call())).calls[0].id for each in orders]
    done = command(stack, "resolve", ids[0], "run_0.none", ids[1], "--did-not-happen")
    assert (done.returncode, done.stdout.count("Resolved")) == (1, 2)
    assert "run_0.none" in done.stderr
    assert retry_all(client, order) == (2, {})


def test_an_erasure_by_age_passes_over_a_doubt(client, order):
    order.will("hang")
    first = client.start(asking(order.call()), tools=["*"])
    doubted = put_in_doubt(client, order)
    client.wait(first.id)
    erasure = client.erase(older_than=0)
    wait_for(lambda: client.get_erasure(erasure.id).completed_at)
    assert [call.id for call in client.calls(in_doubt=True).calls] == [doubted.id]
    assert run(client, asking(order.call()), previous_run_id=first.id).calls[0].in_doubt
    client.resolve(doubted.id, happened=True)


@pytest.mark.parametrize("customer", [None, "ana"])
def test_dedupe_holds_in_the_conversation_that_an_unnamed_request_was_given(client, bank, customer):
    order, options = Order(bank), {"tools": ["*"], "customer": customer}
    first = client.call_tools(order.given("pay_once"), **options)
    options["conversation_id"] = first.conversation_id
    given = client.call_tools(order.given("pay_once"), **options)
    asked = client.run(asking(order.call("pay_once")), **options)
    assert [run.calls[0].duplicate_of for run in (given, asked)] == [first.calls[0].id] * 2
    assert len(order.charges) == 1

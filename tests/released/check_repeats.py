"""A dedupe entry, a doubt and an idempotency key that the last release stored stop their repeat.

The release's own processes make every first call. They are then killed, and today's get the
repeats. That happens twice: with the first calls' runs in an archive, and with Redis alone.
"""

from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from tests.released.api import one_call
from tests.released.releases import TODAY
from tests.released.shop import ANAS_KEY, ATTIC_KEY, Shop, question
from tests.waiting import wait_for
from toolrelay.local.storage import storage_in

pytestmark = pytest.mark.timeout(900)

WITHIN_A_CONVERSATION = ("by_all", "by_list")
ACROSS_CONVERSATIONS = ("by_context", "by_customer", "by_tenant")
DEDUPED = WITHIN_A_CONVERSATION + ACROSS_CONVERSATIONS
CUSTOMERS = (None, "ana")
SHORT_RETENTION = 25
"""Long enough for today's orchestrator to start before it has passed."""


class First(NamedTuple):
    """A call that the release makes. Each has an effect and a conversation of its own."""

    tool: str
    customer: str | None
    then: str = "succeed"
    note: str = ""

    def __str__(self):
        return "-".join(filter(None, self))

    def start(self, api, arguments=None, **fields):
        padding = 100_000 if self.note == "large" else 0
        given = {"label": str(self), "then": self.then, "padding": padding}
        run = {"conversation_id": str(self), "context": {"user": "u1"}, "customer": self.customer}
        return api.start_call(self.tool, given | (arguments or {}), **run | fields)

    def repeat(self, api, arguments=None, **fields):
        return api.ended_call(self.start(api, arguments, **fields))


def each(tools, then="succeed", note="", customers=CUSTOMERS):
    return [First(tool, customer, then, note) for tool, customer in product(tools, customers)]


SUCCESSES = each(DEDUPED) + each(["by_all", "by_context"], note="large")
FAILURES = each(DEDUPED, "fail")
DOUBTS = each(["no_dedupe", *DEDUPED], "hang")
SHARED_WITH_NOBODY = each(DEDUPED, note="unshared", customers=[None])
OLD_DOUBTS = each(["no_dedupe", "by_list"], "hang", note="old")


def keyed_requests(customer):
    """By idempotency key, which is also the label of its one effect: path, headers and body."""
    owner = {"customer": customer} if customer else {}

    def asking(kind):
        return question(["no_dedupe", {"label": f"{kind}-{customer}"}])

    full = {"priority": "low", "secrets": {"pen": "a-secret-of-some-length"}, "metadata": {"n": 1}}
    chat = {"model": "scripted", "messages": [{"role": "user", "content": asking("chat")}]}
    requests = {
        "run": ("/v1/runs", {}, {"input": asking("run"), "tools": ["*"], **owner}),
        "full": ("/v1/runs", {}, {"input": asking("full"), "tools": ["*"], **owner, **full}),
        "calls": (
            "/v1/tool-calls",
            {},
            one_call("no_dedupe", {"label": f"calls-{customer}"}) | owner,
        ),
        "chat": (
            "/v1/chat/completions",
            {"X-Toolrelay-Customer": customer} if owner else {},
            chat,
        ),
    }
    return {f"{kind}-{customer}": request for kind, request in requests.items()}


KEYED = keyed_requests(None) | keyed_requests("ana")
BY_ANAS_KEY = one_call("no_dedupe", {"label": "ana's own"})


def send_keyed(api, key):
    path, headers, body = KEYED[key]
    return api.act(path, {"Idempotency-Key": key, **headers}, **body)["id"]


def make_first_calls(shop, api, firsts):
    calls = {}
    for first in firsts:
        call = first.start(api)
        if first.then == "hang":
            wait_for(lambda first=first: shop.effects(str(first)))
            api.act(f"/v1/calls/{call}/cancel")
        calls[first] = api.ended_call(call)
        assert calls[first]["in_doubt"] == (first.then == "hang")
    return calls


@pytest.fixture(scope="module", params=["archived", "in-redis"])
def upgrade(request, last_release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repeats")
    archived = request.param == "archived"
    with Shop(folder, storage_in(folder) if archived else None) as shop:
        brief = {"TOOLRELAY_RETENTION_SECONDS": str(SHORT_RETENTION)}
        old = [shop.orchestrator(last_release, "old"), shop.shop_worker(last_release, "old-worker")]
        api = shop.api(old[0])
        firsts = make_first_calls(shop, api, SUCCESSES + FAILURES + DOUBTS + SHARED_WITH_NOBODY)
        keyed = {key: api.ended_run(send_keyed(api, key))["id"] for key in KEYED}
        anas = shop.api(old[0], ANAS_KEY)
        anas_run = anas.act("/v1/tool-calls", {"Idempotency-Key": "own"}, **BY_ANAS_KEY)["id"]
        anas.ended_run(anas_run)
        ended = [*keyed.values(), anas_run, *(firsts[f]["run_id"] for f in SUCCESSES + FAILURES)]
        wait_for(lambda: shop.runs_in_redis(ended) == (0 if archived else len(ended)))

        # In a tenant of their own, so that erasing by age touches no other test's runs.
        old.append(shop.orchestrator(last_release, "old-brief", brief))
        attic = shop.api(old[-1], ATTIC_KEY)
        firsts |= make_first_calls(shop, attic, OLD_DOUBTS)
        expiring = attic.call("no_dedupe", {"label": "expiring"})["run_id"]
        erasable = shop.api(old[0], ATTIC_KEY).call("no_dedupe", {"label": "erasable"})["run_id"]
        for process in old:
            process.kill()

        shop.open_gate("upgraded")
        orchestrator = shop.orchestrator(TODAY, "orchestrator")
        shop.shop_worker(TODAY, "worker")
        yield SimpleNamespace(
            shop=shop,
            api=shop.api(orchestrator),
            anas=shop.api(orchestrator, ANAS_KEY),
            attic=shop.api(orchestrator, ATTIC_KEY),
            firsts=firsts,
            keyed=keyed,
            anas_run=anas_run,
            expiring=expiring,
            erasable=erasable,
        )


def assert_stopped(upgrade, first, repeat):
    assert (repeat["duplicate_of"], repeat["attempts"]) == (upgrade.firsts[first]["id"], [])
    assert len(upgrade.shop.effects(str(first))) == 1


def assert_runs_once_resolved(upgrade, api, first, call_id):
    assert not api.act(f"/v1/calls/{call_id}/resolve", happened=False)["in_doubt"]
    assert first.repeat(api)["status"] == "succeeded"
    before, after = upgrade.shop.effects(str(first))
    assert before["key"] == after["key"]


@pytest.mark.parametrize("first", SUCCESSES, ids=str)
def test_a_repeat_of_a_success_gets_its_result(upgrade, first):
    elsewhere = {"conversation_id": f"after {first}"} if first.tool in ACROSS_CONVERSATIONS else {}
    repeat = first.repeat(upgrade.api, **elsewhere)
    assert_stopped(upgrade, first, repeat)
    for field in ("status", "result", "idempotency_key"):
        assert repeat[field] == upgrade.firsts[first][field]


@pytest.mark.parametrize("first", each(["by_list", *ACROSS_CONVERSATIONS]), ids=str)
def test_a_repeat_with_another_amount_does_not_run_either(upgrade, first):
    assert first.repeat(upgrade.api, {"cents": 999})["attempts"] == []
    assert len(upgrade.shop.effects(str(first))) == 1


@pytest.mark.parametrize("first", each(DEDUPED), ids=str)
def test_a_new_call_in_the_same_conversation_runs(upgrade, first):
    assert first.repeat(upgrade.api, {"label": f"new {first}"})["status"] == "succeeded"
    assert len(upgrade.shop.effects(f"new {first}")) == 1


@pytest.mark.parametrize("first", SHARED_WITH_NOBODY, ids=str)
def test_a_call_made_with_no_customer_stops_a_customers_repeat_and_is_not_shown(upgrade, first):
    assert "private receipt" not in str(first.repeat(upgrade.api, customer="bo"))
    assert len(upgrade.shop.effects(str(first))) == 1


@pytest.mark.parametrize("first", FAILURES, ids=str)
def test_a_remembered_failure_stops_a_repeat_until_an_operator_clears_it(upgrade, first):
    repeat = first.repeat(upgrade.api)
    assert_stopped(upgrade, first, repeat)
    assert repeat["status"] != "succeeded"
    assert_runs_once_resolved(upgrade, upgrade.api, first, repeat["id"])


@pytest.mark.parametrize("first", DOUBTS, ids=str)
def test_a_doubt_stops_a_repeat_until_it_is_resolved(upgrade, first):
    repeat = first.repeat(upgrade.api)
    assert_stopped(upgrade, first, repeat)
    assert repeat["in_doubt"]
    assert_runs_once_resolved(upgrade, upgrade.api, first, upgrade.firsts[first]["id"])


@pytest.mark.parametrize("key", KEYED)
def test_a_request_sent_again_under_its_key_gets_its_run(upgrade, key):
    assert send_keyed(upgrade.api, key) == upgrade.keyed[key]
    assert len(upgrade.shop.effects(key)) == 1


def test_so_does_one_from_a_customers_own_key(upgrade):
    run = upgrade.anas.act("/v1/tool-calls", {"Idempotency-Key": "own"}, **BY_ANAS_KEY)
    assert run["id"] == upgrade.anas_run
    assert len(upgrade.shop.effects("ana's own")) == 1


def test_an_open_doubt_outlives_its_retention_and_an_erasure_by_age(upgrade):
    attic = upgrade.attic

    def is_gone(run_id):
        return attic.get(f"/v1/runs/{run_id}").status_code == 404

    # That run ended after the doubts did, and had the same retention.
    wait_for(lambda: is_gone(upgrade.expiring), 10 * SHORT_RETENTION, interval=0.5)
    assert not is_gone(upgrade.erasable)
    erasure = attic.act("/v1/erasures", older_than=1)
    wait_for(lambda: attic.read(f"/v1/erasures/{erasure['id']}")["status"] == "completed")
    assert is_gone(upgrade.erasable)

    listed = {call["id"] for call in attic.read("/v1/calls?in_doubt=true&limit=200")["calls"]}
    for first in OLD_DOUBTS:
        doubt = upgrade.firsts[first]
        assert doubt["id"] in listed
        assert attic.read(f"/v1/calls/{doubt['id']}")["arguments"] == doubt["arguments"]
        # The release also let Redis expire a run's keys, some time after its retention.
        assert upgrade.shop.expiring_keys_of(doubt["run_id"]) == []
        assert_stopped(upgrade, first, first.repeat(attic))
        assert_runs_once_resolved(upgrade, attic, first, doubt["id"])

"""What a release stored opens whole under today's processes, and goes on.

The release's own processes write everything. They are then killed, and today's are started on the
same Redis, and on the same SQLite archive and folder where the release has them.
The tests share that one upgrade, and each carries on with work of its own.
"""

import json
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from standardwebhooks import Webhook

from tests.receiver import receiver
from tests.released import history
from tests.released.comparing import differences
from tests.released.releases import TODAY
from tests.released.shop import OTHER_TENANTS_KEY, WEBHOOK_SECRET, Shop
from tests.waiting import wait_for
from toolrelay.local.storage import storage_in

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def upgrade(released, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    receiver_is_up = folder / "receiver"
    has_storage = released.ledger_format > 1
    with (
        Shop(folder, storage_in(folder) if has_storage else None) as shop,
        receiver(lambda _: 200 if receiver_is_up.exists() else 500) as (webhook_url, webhooks),
    ):
        orchestrator = shop.orchestrator(released, "old-orchestrator")
        assert shop.shop_worker(released, "old-later", queues="later,slow").stop() == 0
        worker = shop.shop_worker(released, "old-worker")
        api, branch = shop.api(orchestrator), shop.api(orchestrator, OTHER_TENANTS_KEY)
        ended = history.write_ended(api, branch, shop)
        waiting = history.write_waiting(api)
        under_way = history.write_under_way(api, shop)
        if has_storage:
            wait_for(lambda: shop.runs_in_redis([ended.completed, *ended.keyed.values()]) == 0)
        paths = history.paths_to_compare(api, [*ended.runs, *waiting.runs])
        said = {path: api.read(path) for path in paths}
        figures, tools = read_figures(api), api.read("/v1/tools")["tools"]
        owed = history.write_owed_webhooks(api, webhook_url)
        backed_off = api.start_call("reorder", {"label": "backed off"})
        api.call_when(backed_off, waiting_for="backoff")
        orchestrator.kill()
        worker.kill()

        refused_webhooks = list(webhooks)
        receiver_is_up.touch()
        shop.open_gate("upgraded")
        orchestrator = shop.orchestrator(TODAY, "orchestrator")
        api, branch = shop.api(orchestrator), shop.api(orchestrator, OTHER_TENANTS_KEY)
        # No worker of today's has started, so all of this comes from what the release stored.
        says = {path: api.read(path) for path in paths}
        figures_now, tools_now = read_figures(api), api.read("/v1/tools")["tools"]
        shop.shop_worker(TODAY, "worker", queues="default,later,slow")
        yield SimpleNamespace(
            shop=shop,
            api=api,
            branch=branch,
            ended=ended,
            waiting=waiting,
            under_way=under_way,
            owed=owed,
            backed_off=backed_off,
            webhooks=webhooks,
            refused_webhooks=refused_webhooks,
            answers=(said, says),
            figures=(figures, figures_now),
            tools=(tools, tools_now),
        )


def read_figures(api):
    """The statistics and metrics of the tools whose calls have all ended."""
    stats = api.read("/v1/tools/stats?window=3600")["tools"]
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {
        "stats": {tool["name"]: tool for tool in stats if tool["name"] in history.SETTLED_TOOLS},
        "metrics": {
            f"{sample.name} {sorted(sample.labels.items())}": sample.value
            for family in families
            for sample in family.samples
            if sample.labels.get("tool") in history.SETTLED_TOOLS
        },
    }


def test_the_comparison_allows_a_new_field_and_nothing_else():
    old = {"calls": [{"id": 1, "result": None}]}
    assert not list(differences(old, {"calls": [{"id": 1, "result": None, "revision": 0}]}))
    for calls in ([], [{"id": 1}], [{"id": 2, "result": None}], None):
        assert len(list(differences(old, {"calls": calls}))) == 1


def test_runs_calls_traces_and_lists_read_as_they_did(upgrade):
    said, says = upgrade.answers
    statuses = {answer["status"] for answer in said.values() if "status" in answer}
    assert statuses >= {"completed", "incomplete", "failed", "cancelled", "tool_error", "denied"}
    assert list(differences(said, says)) == []


def test_statistics_and_metrics_read_as_they_did(upgrade):
    before, after = upgrade.figures
    assert before["stats"].keys() == set(history.SETTLED_TOOLS)
    assert list(differences(before, after)) == []


def test_the_catalog_reads_as_it_did_before_any_new_worker_starts(upgrade, released):
    before, after = ({t["name"]: t | {"workers": None} for t in tools} for tools in upgrade.tools)
    assert before.keys() == after.keys()
    for tools in (before, after):
        del tools["engrave"]["held"]  # It falls once the killed worker's lease has run out.
        if released.ledger_format == 1:
            # Providers refuse a tuple and `\Z` as it sent them. `parameters` are unchanged.
            del tools["book"]["definition"], tools["stamp"]["definition"]
    assert list(differences(before, after)) == []


def test_todays_worker_gives_each_tool_the_version_that_it_had(upgrade):
    before, _ = upgrade.tools
    now = upgrade.api.read("/v1/tools")["tools"]
    versions = [{tool["name"]: tool["version"] for tool in tools} for tools in (before, now)]
    assert list(differences(*versions)) == []


def test_an_ended_runs_messages_start_the_next_run(upgrade):
    messages = upgrade.api.read(f"/v1/runs/{upgrade.ended.completed}")["messages"]
    run = upgrade.api.act(
        "/v1/runs", input=[*messages, {"role": "user", "content": "[]"}], tools=["*"]
    )
    assert upgrade.api.ended_run(run["id"])["messages"][: len(messages)] == messages


def test_an_ended_call_can_be_retried_under_its_key(upgrade):
    retry = upgrade.api.act(f"/v1/calls/{upgrade.ended.paid}/retry")
    assert upgrade.api.ended_call(retry["id"])["status"] == "succeeded"
    first, second = upgrade.shop.effects("paid")
    assert first == second


@pytest.mark.parametrize("key", history.KEYED_REQUESTS)
def test_a_request_sent_again_under_its_key_gets_its_run(upgrade, key):
    path, body = history.KEYED_REQUESTS[key]
    headers = {"Idempotency-Key": key}
    assert upgrade.api.act(path, headers, **body)["id"] == upgrade.ended.keyed[key]
    assert len(upgrade.shop.effects(key)) == 1
    refusal = upgrade.api.post(path, json=body | {"metadata": {"other": "body"}}, headers=headers)
    assert "idempotency_key_reused" in refusal.text


def test_another_tenants_key_still_gives_that_tenants_run(upgrade):
    run = upgrade.branch.act("/v1/tool-calls", {"Idempotency-Key": "plain"}, **history.BRANCHS_CALL)
    assert run["id"] == upgrade.ended.branchs_run != upgrade.ended.keyed["plain"]


@pytest.mark.parametrize("tool", history.DEDUPED_CALLS)
def test_a_repeat_gets_the_stored_outcome_without_running(upgrade, tool):
    arguments, fields = history.DEDUPED_CALLS[tool]
    first, repeat = upgrade.ended.deduped[tool], upgrade.api.call(tool, arguments, **fields)
    assert repeat["duplicate_of"] == first["id"]
    for field in ("status", "result", "idempotency_key"):
        assert repeat[field] == first[field]
    assert len(upgrade.shop.effects(first["result"]["did"])) == 1


def test_a_doubt_still_stops_a_repeat_until_it_is_resolved(upgrade):
    api, doubt = upgrade.api, upgrade.ended.doubt
    repeat = api.call("charge", history.DOUBTED, conversation_id="doubt")
    assert (repeat["duplicate_of"], repeat["in_doubt"]) == (doubt, True)
    assert len(upgrade.shop.effects("doubted")) == 1

    assert not api.act(f"/v1/calls/{doubt}/resolve", happened=False)["in_doubt"]
    assert api.call("charge", history.DOUBTED, conversation_id="doubt")["status"] == "succeeded"
    assert len(upgrade.shop.effects("doubted")) == 2


def test_an_open_breaker_stays_open(upgrade):
    call = upgrade.api.call("crash", {})
    assert (call["status"], call["attempts"]) == ("failed", [])


def test_a_call_awaiting_approval_runs_on_one_approval_and_its_run_goes_on(upgrade):
    api, call = upgrade.api, upgrade.waiting.to_approve
    assert upgrade.shop.effects("to approve") == []
    api.act(f"/v1/calls/{call}/approve")
    run = api.ended_run(call.partition(".")[0])
    assert run["output"] == "Saw 3 results."
    assert [call["status"] for call in run["calls"]] == ["succeeded"] * 3
    assert [effect["context"] for effect in upgrade.shop.effects("to approve")] == [{"user": "ana"}]
    assert upgrade.shop.turns_asked(history.APPROVAL_QUESTION) == [0, 1, 2, 3]


def test_a_call_awaiting_approval_can_be_denied(upgrade):
    upgrade.api.act(f"/v1/calls/{upgrade.waiting.to_deny}/deny", reason="Too late.")
    call = upgrade.api.ended_call(upgrade.waiting.to_deny)
    assert (call["status"], "Too late." in call["content"]) == ("denied", True)
    assert upgrade.shop.effects("to deny") == []


def test_a_paused_tools_call_runs_on_resume(upgrade):
    upgrade.api.call_when(upgrade.waiting.paused, status="queued", attempts=[])
    upgrade.api.act("/v1/tools/ship/resume")
    assert_ran_once(upgrade, upgrade.waiting.paused, "paused")


def test_a_spent_rate_limit_still_holds_its_call(upgrade):
    second = upgrade.api.start_call("advertise", {"label": "over the rate"})
    for call in (second, upgrade.waiting.over_the_rate):
        upgrade.api.call_when(call, waiting_for="limit")
        assert upgrade.api.act(f"/v1/calls/{call}/cancel")["status"] == "cancelled"
    assert upgrade.shop.effects("over the rate") == []


def test_a_queued_call_runs_and_its_run_goes_on(upgrade):
    run = upgrade.api.ended_run(upgrade.waiting.queued.partition(".")[0])
    assert run["output"] == "Saw 2 results."
    assert_ran_once(upgrade, upgrade.waiting.queued, "queued")


def test_a_backed_off_call_gets_its_second_attempt(upgrade):
    call = assert_ran_once(upgrade, upgrade.backed_off, "backed off")
    assert [attempt["worker"] for attempt in call["attempts"]] == ["old-worker", "worker"]


def test_a_call_that_was_running_is_lost_and_frees_its_permit_for_the_held_one(upgrade):
    call = upgrade.api.ended_call(upgrade.under_way.engraving)
    assert (call["status"], call["in_doubt"]) == ("lost", True)
    assert len(upgrade.shop.effects("engraving")) == 1
    assert_ran_once(upgrade, upgrade.under_way.held, "held")


def test_an_idempotent_call_that_was_running_starts_again_under_its_key(upgrade):
    assert upgrade.api.ended_call(upgrade.under_way.looking)["status"] == "succeeded"
    first, second = upgrade.shop.effects("looking")
    assert first == second


def test_a_turn_in_flight_is_asked_again_and_the_committed_one_is_not(upgrade):
    run = upgrade.api.ended_run(upgrade.under_way.thinking)
    assert run["output"] == "Saw 1 results."
    assert upgrade.shop.turns_asked(history.THINKING_QUESTION) == [0, 1, 1]
    assert len(upgrade.shop.effects("before thinking")) == 1

    *_, before, after = (
        request
        for request in upgrade.shop.model.requests
        if request["messages"][-3:][0]["content"] == history.THINKING_QUESTION
    )
    assert list(differences(before, after)) == []


def test_owed_webhooks_are_delivered_under_their_ids(upgrade):
    def delivered():
        requests = upgrade.webhooks[len(upgrade.refused_webhooks) :]
        return {request.headers["webhook-id"]: request for request in requests}

    refused = {request.headers["webhook-id"]: request for request in upgrade.refused_webhooks}
    kinds = {json.loads(request.body)["type"] for request in refused.values()}
    assert kinds == {"run.finished", "call.awaiting_approval"}
    wait_for(lambda: delivered().keys() >= refused.keys())
    for webhook_id, old in refused.items():
        new = delivered()[webhook_id]
        verified = Webhook(WEBHOOK_SECRET).verify(new.body, new.headers)
        assert list(differences(json.loads(old.body), verified)) == []
    traces = [f"/v1/runs/{run_id}/trace" for run_id in upgrade.owed]
    wait_for(lambda: all("webhook.delivered" in upgrade.api.get(path).text for path in traces))


def assert_ran_once(upgrade, call_id, label):
    call = upgrade.api.ended_call(call_id)
    assert (call["status"], call["result"]["did"]) == ("succeeded", label)
    assert [effect["key"] for effect in upgrade.shop.effects(label)] == [call["idempotency_key"]]
    return call

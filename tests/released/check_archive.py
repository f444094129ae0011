"""What the last release kept in PostgreSQL and S3 opens whole, and what it left waiting goes on.

check_stored.py has what every release stores. This file has what came after format 1.
"""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.released.comparing import differences
from tests.released.history import paths_of_runs
from tests.released.releases import TODAY
from tests.released.shop import ANAS_KEY, Shop, question
from tests.servers import S3, PostgreSQL
from tests.waiting import wait_for

pytestmark = pytest.mark.timeout(900)

NOTES = "Zoë's notes. ".encode() * 5000
SECRET = "the-pen-of-the-manager"
LISTS = (
    "/v1/runs?limit=200&children=true",
    "/v1/runs?customer=ana",
    "/v1/calls?limit=200",
    "/v1/calls?customer=ana&tool=shout",
    "/v1/audit",
)
USAGE = "/v1/usage?group_by=customer,model,tool,day"


def start(api, *steps, **fields):
    fields = {"tools": ["*"], "customer": "ana", **fields}
    return api.act("/v1/runs", input=question(*steps), **fields)["id"]


def upload(api):
    return api.post("/v1/files?name=notes.txt&customer=ana", content=NOTES).json()["id"]


def awaited_call(api, run_id):
    return wait_for(lambda: api.read(f"/v1/runs/{run_id}")["awaiting"])[0]["id"]


def write_ended(api):
    notes = upload(api)
    shouting = ["shout", {"label": "shouted", "document": notes}]
    runs = {
        "with_files": start(api, shouting, files=[notes], conversation_id="files"),
        "large": start(api, ["catalogue", {"pages": 20_000}], instructions="Read. " * 10_000),
        "paid": start(api, ["pay", {"label": "paid"}], priority="low"),
        "delegated": start(api, ["helper", {"task": question(["choose", {}])}]),
        "bos": start(api, ["catalogue", {"pages": 20_000}], customer="bo"),
        "erased": start(api, ["pay", {"label": "erased"}], customer="cy"),
    }
    api.act(f"/v1/calls/{awaited_call(api, runs['delegated'])}/answer", answer="Savings")
    for run_id in runs.values():
        assert api.ended_run(run_id)["status"] == "completed"
    runs["fork"] = api.act(f"/v1/runs/{runs['paid']}/fork", iteration=2)["id"]
    runs["continued"] = api.act("/v1/runs", input="And?", previous_run_id=runs["paid"])["id"]
    for run_id in runs.values():
        api.ended_run(run_id)
    erasure = erase(api, customer="cy")
    return SimpleNamespace(**runs, runs=runs, notes=notes, shouting=shouting, erasure=erasure)


def write_waiting(api):
    runs = {
        "job": start(api, ["render", {"label": "job"}]),
        "question": start(api, ["choose", {}]),
        "agent": start(api, ["helper", {"task": question(["choose", {}])}]),
        "signing": start(api, ["sign", {"label": "signed"}], secrets={"pen": SECRET}),
    }
    api.call_when(f"{runs['job']}.turn0", waiting_for="completion")
    for name in ("question", "agent", "signing"):
        awaited_call(api, runs[name])
    return SimpleNamespace(**runs, upload=upload(api))


def erase(api, **whom):
    path = f"/v1/erasures/{api.act('/v1/erasures', **whom)['id']}"
    wait_for(lambda: api.read(path)["status"] == "completed")
    return path


@pytest.fixture(scope="module")
def upgrade(last_release, tmp_path_factory):
    with PostgreSQL() as database, S3() as s3:
        storage = {
            "TOOLRELAY_DATABASE_URL": database.new_database(),
            "TOOLRELAY_STORE_URL": s3.new_store(),
        }
        with Shop(tmp_path_factory.mktemp("archive"), storage) as shop:
            old = [shop.orchestrator(last_release, "old"), shop.shop_worker(last_release, "worker")]
            api = shop.api(old[0])
            ended, waiting = write_ended(api), write_waiting(api)
            written = datetime.now(UTC)
            wait_for(lambda: shop.runs_in_redis(ended.runs.values()) == 0)
            wait_for(lambda: datetime.fromisoformat(api.read(USAGE)["complete_until"]) > written)

            runs = [run["id"] for run in api.read(LISTS[0])["runs"]]
            paths = [*LISTS, USAGE, ended.erasure, f"/v1/files/{ended.notes}"]
            paths += paths_of_runs(api, runs)
            paths += [f"/v1/runs/{run}/model-requests/2" for run in (ended.large, ended.with_files)]
            said = {path: api.read(path) for path in paths}
            for process in old:
                process.kill()

            orchestrator = shop.orchestrator(TODAY, "orchestrator")
            api = shop.api(orchestrator)
            says = {path: api.read(path) for path in paths}
            shop.shop_worker(TODAY, "new-worker")
            yield SimpleNamespace(
                shop=shop,
                api=api,
                anas=shop.api(orchestrator, ANAS_KEY),
                ended=ended,
                waiting=waiting,
                answers=(said, says),
            )


def test_runs_lists_requests_usage_and_the_audit_log_read_as_they_did(upgrade):
    said, says = upgrade.answers
    assert {row["customer"] for row in said[USAGE]["usage"]} == {"ana", "bo", "cy"}
    assert {entry["action"] for entry in said["/v1/audit"]["entries"]} == {"answer", "erase"}
    del said[USAGE]["complete_until"]
    assert list(differences(said, says)) == []


def test_files_have_their_bytes(upgrade):
    (call,) = upgrade.api.read(f"/v1/runs/{upgrade.ended.with_files}")["calls"]
    files = {upgrade.ended.notes: NOTES, call["result"]["loud"]["id"]: NOTES.upper()}
    for file_id, content in files.items():
        assert upgrade.anas.get(f"/v1/files/{file_id}/content").content == content


def test_a_repeat_gets_the_file_that_the_first_call_returned(upgrade):
    api, ended = upgrade.api, upgrade.ended
    repeat = start(api, ended.shouting, files=[ended.notes], conversation_id="files")
    (call,) = api.ended_run(repeat)["calls"]
    assert api.get(f"/v1/files/{call['result']['loud']['id']}/content").content == NOTES.upper()
    assert len(upgrade.shop.effects("shouted")) == 1


def test_a_run_takes_an_upload_from_before(upgrade):
    notes = upgrade.waiting.upload
    run = start(upgrade.api, ["shout", {"label": "later", "document": notes}], files=[notes])
    assert upgrade.api.ended_run(run)["calls"][0]["result"]["loud"]["size"] == len(NOTES)


def test_an_archived_run_can_be_continued_and_forked(upgrade):
    api, large = upgrade.api, upgrade.ended.large
    messages = api.read(f"/v1/runs/{large}")["messages"]
    continued = api.act("/v1/runs", input="And?", previous_run_id=large)
    assert api.ended_run(continued["id"])["messages"][: len(messages)] == messages
    fork = api.act(f"/v1/runs/{large}/fork", iteration=2)
    assert api.ended_run(fork["id"])["messages"] == messages


def test_a_customer_sees_only_their_own_and_can_be_erased(upgrade):
    bos = f"/v1/runs/{upgrade.ended.bos}"
    assert (upgrade.api.get(bos).status_code, upgrade.anas.get(bos).status_code) == (200, 404)
    assert upgrade.api.read(erase(upgrade.api, customer="bo"))["runs"] == 1
    for run_id in (upgrade.ended.bos, upgrade.ended.erased):
        assert upgrade.api.get(f"/v1/runs/{run_id}").status_code == 404


def test_a_job_reports_with_the_token_that_it_was_given(upgrade):
    (job,) = upgrade.shop.effects("job")
    assert upgrade.api.post(f"/v1/completions/{job['token']}", json="Done.").status_code == 204
    assert upgrade.api.ended_run(upgrade.waiting.job)["calls"][0]["result"] == "Done."


@pytest.mark.parametrize("asker", ["question", "agent"])
def test_a_question_can_be_answered_and_its_run_goes_on(upgrade, asker):
    api, run_id = upgrade.api, getattr(upgrade.waiting, asker)
    api.act(f"/v1/calls/{(asked := awaited_call(api, run_id))}/answer", answer="Current")
    assert api.ended_call(asked)["result"] == "Current"
    run = api.ended_run(run_id)
    assert (run["status"], run["calls"][0]["status"]) == ("completed", "succeeded")


def test_a_waiting_call_still_gets_its_runs_secret(upgrade):
    call = awaited_call(upgrade.api, upgrade.waiting.signing)
    upgrade.api.act(f"/v1/calls/{call}/approve")
    assert upgrade.api.ended_call(call)["status"] == "succeeded"
    assert [effect["secret"] for effect in upgrade.shop.effects("signed")] == [SECRET]

"""Large values and files in the store, how long they last, and which store a ledger has."""

import asyncio
import json
import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest

from tests.quick.ledger.desk import DONE, Desk, spec
from toolrelay.errors import ToolrelayError
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.turns import Ending
from toolrelay.records import FileInfo, RunStatus
from toolrelay.records.files import safe_name
from toolrelay.redis.errors import NotFound, Outdated, Unavailable
from toolrelay.store.names import Owner
from toolrelay.store.values import GONE

TEXT = "é\0" * 50_000
LARGE = replace(DONE, content=TEXT, result=json.dumps(TEXT))


@pytest.fixture(params=["folder", "s3"])
def either(request, url, storage):
    if request.param == "s3":
        storage["store_url"] = request.getfixturevalue("s3").new_store()
    with Desk(url, **storage) as desk:
        yield desk


def upload(desk, tmp_path, content, owner=None):
    owner = owner or Owner.of_upload("acme", None)
    file = FileInfo(id=owner.new_file_id(), name="a", media_type="a/b", size=len(content))
    (path := tmp_path / "upload").write_bytes(content)
    desk.files.upload(owner, file, path)
    return file


def content_of(desk, file, span=None):
    async def read():
        return b"".join([chunk async for chunk in desk.ledger.files.chunks(file, span)])

    return desk.wait(read())


def let_holds_end(desk):
    for folder in desk.redis.zrange("tr:folder-holds", 0, -1):
        desk.redis.zadd("tr:folder-holds", {folder: 0})
    desk.folders.delete_unused()


def test_large_inputs_arguments_results_and_outputs_leave_redis_and_read_the_same(either):
    desk, said = either, [{"role": "user", "content": TEXT}]
    run_id = desk.runs.create(desk.new_run(plan=Plan(tools=["*"], model="m", input=said)))
    turn, (id,) = desk.turn(run_id, spec(), arguments=json.dumps({"text": TEXT}))
    desk.turns.commit(desk.turns.claim(1).runs[0], turn=replace(turn, native=TEXT))
    assert json.loads(desk.attempts.read(id, {"work": "1"}).arguments) == {"text": TEXT}
    desk.work(id, LARGE)
    claimed = desk.turns.load(desk.turns.claim(1).runs[0])
    assert claimed.transcript.natives() == {1: TEXT}
    desk.turns.commit(claimed, ending=Ending(status=RunStatus.COMPLETED, output=TEXT))

    run = desk.run(id)
    assert run.output == run.messages[0]["content"] == run.messages[2]["content"] == TEXT
    assert (run.calls[0].result, run.calls[0].arguments) == (TEXT, {"text": TEXT})
    assert desk.list_calls().calls == run.calls
    assert desk.list_runs().runs[0].output == TEXT
    assert sum(desk.redis.memory_usage(key) for key in desk.redis.keys(f"*{run_id}")) < 10_000


@pytest.mark.parametrize("fixture", ["desk", "keeper"])
def test_text_that_looks_like_a_reference_stays_text(request, fixture):
    desk = request.getfixturevalue(fixture)
    forged = "\0toolrelay:32 toolrelay-store"
    (id,) = desk.start(spec(), arguments=forged)
    assert desk.attempts.read(id, {"work": "1"}).arguments == forged
    assert desk.call(id).arguments == forged
    (id,) = desk.start(spec())
    desk.work(id, replace(DONE, content=forged))
    desk.end_runs()
    assert desk.call(id).content == desk.run(id).messages[0]["content"] == forged


@pytest.mark.parametrize("size", [0, 10, 9 * 2**20 + 1])
def test_a_file_comes_back_whole_or_in_part_until_nothing_keeps_it(either, tmp_path, size):
    desk, content = either, bytes(range(251)) * (size // 251) + b"x" * (size % 251)
    file = upload(desk, tmp_path, content)
    assert content_of(desk, desk.files.find(file.id, tenant="acme")) == content
    assert content_of(desk, file, range(size // 2, size)) == content[size // 2 :]
    with pytest.raises(NotFound):
        desk.files.find(file.id, tenant="another")
    let_holds_end(desk)
    with pytest.raises(NotFound):
        desk.files.find(file.id, tenant="acme")


@pytest.mark.parametrize("fixture", ["desk", "keeper"])
def test_a_file_lasts_as_long_as_the_last_run_that_has_it(request, fixture, tmp_path):
    desk = request.getfixturevalue(fixture)
    file = upload(desk, tmp_path, b"scan")
    runs = [desk.runs.create(desk.new_run(files=[file])) for _ in range(2)]
    desk.end_runs()
    for run_id in runs:
        let_holds_end(desk)
        assert content_of(desk, file) == b"scan"
        desk.fire("purge", run_id)
    desk.folders.delete_unused()
    with pytest.raises(NotFound):
        content_of(desk, file)
    assert desk.redis.keys("*folder*") == []


def test_a_file_that_is_being_deleted_is_given_to_no_run(keeper, tmp_path):
    held, lost = upload(keeper, tmp_path, b"a"), upload(keeper, tmp_path, b"b")
    keeper.redis.zadd(
        "tr:folder-holds", dict.fromkeys(keeper.redis.zrange("tr:folder-holds", 0, -1), 0)
    )
    unused, _ = keeper.script("find_unused_folders")
    assert keeper.files.hold([held.id]) == []
    keeper.script("condemn_folders", folders=[[*found, False] for found in unused])
    assert keeper.files.hold([held.id, lost.id]) == [lost.id]


def test_a_repeat_keeps_its_large_result_after_the_first_run_has_expired(keeper, tmp_path):
    desk, pay = keeper, spec(dedupe=True)
    (first,) = desk.start(pay, conversation_id="c")
    desk.work(first, LARGE)
    desk.end_runs()
    (repeat,) = desk.start(pay, conversation_id="c")
    desk.claim(repeat)
    desk.fire("purge", first.partition(".")[0])
    let_holds_end(desk)
    assert desk.call(repeat).result == TEXT
    desk.end_runs()
    desk.fire("purge", repeat.partition(".")[0])
    desk.folders.delete_unused()
    assert list(tmp_path.glob("store/*/*")) == []


def test_what_a_worker_writes_after_its_run_has_expired_is_swept_up(keeper, tmp_path):
    (id,) = keeper.start(spec())
    keeper.claim(id)
    keeper.fire("call", id)
    keeper.end_runs()
    keeper.calls.resolve(id, tenant=None, happened=False, by="ana")  # A doubt keeps its run.
    keeper.fire("purge", id.partition(".")[0])
    assert keeper.finish(id, LARGE).stale
    assert list(tmp_path.glob("store/*/*"))
    let_holds_end(keeper)
    assert list(tmp_path.glob("store/*/*")) == []


def test_a_result_waits_for_a_store_that_is_away_and_a_deleted_value_says_so(
    url, storage, tmp_path
):
    store = tmp_path / "store"
    with Desk(url, **storage, lease_seconds=5) as desk:
        (id,) = desk.start(spec())
        desk.claim(id)
        store.rename(tmp_path / "unmounted")

        async def finish_through_the_outage():
            finish = desk.ledger.attempts.finish(
                id, desk.tokens[id], LARGE, workspace=desk.workspaces[id]
            )
            finishing = asyncio.create_task(finish)
            while desk.ledger.store._reachable:
                await asyncio.sleep(0.01)
            assert not store.exists()
            (tmp_path / "unmounted").rename(store)
            return await finishing

        assert desk.wait(finish_through_the_outage()).status == "succeeded"
        store.rename(tmp_path / "unmounted")
        with pytest.raises(Unavailable, match="toolrelay-store is gone"):
            desk.call(id)
        (tmp_path / "unmounted").rename(store)
        assert desk.call(id).result == TEXT
        shutil.rmtree(next(store.glob("*/run_*")))
        assert desk.call(id).content == GONE


@pytest.mark.parametrize("kind", ["store", "database"])
def test_a_process_with_another_store_or_database_or_none_is_refused(keeper, url, storage, kind):
    setting = f"{kind}_url"

    def start(value):
        with ExitStack() as cleanup:
            cleanup.push(Desk(url, **storage | {setting: value})).__enter__()

    for value, words in ((None, "is not set"), (storage[setting] + "2", "is not the one")):
        with pytest.raises(ToolrelayError, match=words) as refusal:
            start(value)
        assert f"TOOLRELAY_{setting.upper()}" in str(refusal.value)


def test_a_ledger_with_data_waits_for_migrate_before_it_uses_a_store(desk, url, storage, tmp_path):
    del storage["database_url"]
    file, (id,) = upload(desk, tmp_path, b"from before"), desk.start(spec())
    desk.work(id, LARGE)
    desk.end_runs()
    before = desk.run(id)
    with Desk(url, **storage) as new, Desk(url, **storage) as unaware:
        assert len(new.ledger.storage.adoption_warnings()) == 1
        assert not (tmp_path / "store").exists()
        new.storage.check(adopt=True)
        new.turns.sweep()
        new.archive()
        assert not new.in_redis(id)
        assert unaware.run(id) == before
        assert content_of(new, file) == b"from before"
    with pytest.raises(Outdated):
        desk.storage.check()


@pytest.mark.parametrize(
    "setting",
    [
        *({"store_url": url} for url in ("/data", "file://data/x", "gs://b", "s3://k:s3cret/x@b")),
        {"store_url": "s3://k:s3cret@b?endpiont=x"},
        *({"database_url": url} for url in ("db.sqlite", "sqlite://", "mysql://u:s3cret@h/d")),
    ],
)
def test_a_url_that_cannot_work_is_refused_without_its_password(url, setting):
    with pytest.raises(ToolrelayError, match=f"TOOLRELAY_{next(iter(setting)).upper()}") as refusal:
        Desk(url, **setting)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("../../etc/passwd", "passwd"),
        ("C:\\Users\\me\\scan 1.pdf", "scan 1.pdf"),
        ("..", "file"),
        (".bashrc", "bashrc"),
        ('a"\r\nSet-Cookie: x\0\u202e.txt', "a___Set-Cookie_ x__.txt"),
        ("re\u0301sume\u0301.pdf", "résumé.pdf"),
        ("é" * 5000 + ".pdf", "é" * 98 + ".pdf"),
    ],
)
def test_a_files_name_cannot_leave_its_folder_or_its_line(given, name):
    assert safe_name(given) == name

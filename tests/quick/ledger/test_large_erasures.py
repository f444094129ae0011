"""An erasure's cost, its turns, and taking it over. test_customers.py has what it deletes."""

import json
from dataclasses import replace

import pytest
from sqlalchemy import select

from tests.quick.ledger.desk import DONE, Desk, spec
from tests.quick.ledger.history import ended, rows, sql
from tests.quick.ledger.test_storage import upload
from toolrelay.history import eraser
from toolrelay.history.archive import tables
from toolrelay.history.archive.database import insert_all
from toolrelay.history.erasures import ErasureFilter
from toolrelay.store.names import Owner

LARGE = replace(DONE, result=f'"{"x" * 50_000}"')


@pytest.fixture
def desk(either_database):
    return either_database


def archive_many(desk, count, **columns):
    """Copies of the first archived run, which are older than it. Gives its id."""
    first = sql(
        desk, lambda connection: dict(connection.execute(select(tables.runs)).mappings().first())
    )
    copies = [
        {**first, "id": f"run_{n:020x}", "position": first["position"] - n - 1, **columns}
        for n in range(count)
    ]
    desk.wait(desk.ledger.archive.write(insert_all, tables.runs, copies))
    return first["id"]


def finish(desk, erasure):
    while erasure.status == "running":
        erasure = desk.go_on(erasure)
    return erasure


def commands(desk):
    stats = desk.redis.info("commandstats")
    return {name.removeprefix("cmdstat_"): counted["calls"] for name, counted in stats.items()}


def test_a_large_erasure_keeps_no_ids_in_redis_and_a_small_one_overtakes_it(desk):
    ended(desk, DONE)
    desk.archive()
    archive_many(desk, 1500)
    large = desk.erase(older_than=0)
    keys = desk.redis.dbsize()
    ended(desk, DONE, customer="ana")
    small = desk.erasures.create(ErasureFilter(tenant="acme", customer="ana"), by="privacy")
    for _ in range(2):
        assert desk.eraser.erase_some()
    assert desk.erasures.read(small.id, viewer="acme").status == "completed"
    assert 0 < large.runs < desk.erasures.read(large.id, viewer="acme").runs < 1000
    assert desk.redis.dbsize() < keys + 10
    assert (finish(desk, large).runs, rows(desk, tables.runs)) == (1501, 0)


def test_erasing_a_customer_costs_the_same_however_much_else_redis_holds(desk, tmp_path):
    def cost():
        ended(desk, DONE, tool=spec(dedupe=True), customer="ana")
        upload(desk, tmp_path, b"mine", Owner.of_upload("acme", "ana"))
        desk.archive()
        desk.journal.catch_up()
        desk.redis.set("tr:rewrite-pause", 1, ex=60)
        desk.redis.config_resetstat()
        erasure = desk.erase(customer="ana")
        assert (erasure.status, erasure.runs, erasure.files) == ("completed", 1, 1)
        desk.redis.delete("tr:folder-holds", "tr:held-folders")
        return commands(desk)

    cost()
    alone = cost()
    desk.redis.mset({f"tr:dedupe:{n}": "{}" for n in range(5000)})
    desk.script("hold_folders", folders=[f"{n:016x}/upload_0" for n in range(3000)], milliseconds=1)
    assert cost() == alone
    assert not [name for name in alone if "scan" in name or name == "keys"]
    desk.redis.flushall()


def test_a_run_with_more_forks_than_one_batch_takes_them_all(desk):
    (id,) = ended(desk, DONE)
    desk.archive()
    run_id = archive_many(desk, 450, parent_id=id.partition(".")[0])
    assert (finish(desk, desk.erase(run_id=run_id)).runs, rows(desk, tables.runs)) == (451, 0)


@pytest.mark.parametrize("saves", range(4))
def test_an_erasure_that_is_cut_off_goes_on_from_its_row(keeper, tmp_path, monkeypatch, saves):
    parent = None
    for number in range(4):
        (id,) = ended(keeper, LARGE, previous_run_id=parent, customer=None if parent else "ana")
        parent = id.partition(".")[0]
        if number == 1:
            keeper.archive()
    save, left = eraser._Turn._save, iter(range(saves + 1))

    async def save_until_killed(turn, due_in):
        if next(left, None) is None:
            raise SystemError
        await save(turn, due_in)

    erasure = keeper.erasures.create(ErasureFilter(tenant="acme", customer="ana"), by="privacy")
    with monkeypatch.context() as patch:
        patch.setattr(eraser._Turn, "_save", save_until_killed)
        with pytest.raises(SystemError):
            keeper.eraser.erase_some()
    assert not keeper.eraser.erase_some()  # It is not due until its claim has run out.
    assert finish(keeper, erasure).runs == 4
    assert (rows(keeper, tables.runs), keeper.redis.keys("tr:run:*")) == (0, [])
    assert list(tmp_path.glob("store/*/*/*")) == []


def test_an_orchestrator_that_was_replaced_cannot_save_its_progress(desk):
    desk.erasures.create(ErasureFilter(tenant="acme", customer="ana"), by="privacy")
    archive, later = desk.ledger.archive, 2**50
    stalled, successor = (desk.wait(archive.claim_erasure(later, 0)) for _ in range(2))
    assert not desk.wait(archive.save_erasure(stalled, 0))
    assert desk.wait(archive.save_erasure(successor, 0))


def test_the_erasures_of_the_last_format_move_to_the_database(url):
    with Desk(url, redis_allow_data_loss=True) as desk:
        (own,), (fork,) = ended(desk, DONE, customer="ana"), ended(desk, DONE)
        asked = {"wanted": json.dumps({"tenant": "acme", "customer": "ana"})}
        asked["at"] = desk.wait(desk.ledger.now())
        counts = {"completed_at": asked["at"], "runs": 7, "files": 2}
        desk.redis.hset("tr:erasure:erasure_done", mapping=asked | counts)
        desk.redis.hset("tr:erasure:erasure_open", mapping=asked)
        desk.redis.zadd("tr:erasures", {"erasure_open": 0})
        desk.redis.sadd("tr:erasing:todo:erasure_open", fork.partition(".")[0])
        desk.redis.sadd("tr:erasing:done:erasure_open", "run_0")
        desk.redis.set("tr:format", 6)
        desk.upgrade.run()
        desk.journal.catch_up()
        assert desk.redis.keys("tr:eras*") == []
        done, opened = (desk.erasures.read(f"erasure_{n}", viewer="acme") for n in ("done", "open"))
        assert (done.status, done.runs, done.files) == ("completed", 7, 2)
        assert finish(desk, opened).runs == 3
        assert not any(map(desk.in_redis, (own, fork)))

"""A Redis that has restarted, has been restored from a backup, or has been replaced."""

import shutil
from contextlib import contextmanager

import pytest

from tests.quick.ledger.desk import TIMED_OUT, Desk, spec
from tests.quick.ledger.test_elsewhere import AGENT, delegate
from tests.quick.ledger.test_storage_waits import let_pauses_end
from toolrelay.ledger.new_run import Webhook
from toolrelay.ledger.work import Grant
from toolrelay.local.redis_server import RedisServer
from toolrelay.redis.errors import NotFound

PAY = spec("pay")
ONCE = spec("once", dedupe=True)
READ = spec("read", idempotent=True)


class Fleet:
    def __init__(self, desk, server, folder):
        self.desk, self._server, self._folder = desk, server, folder

    def settle(self):
        """What the orchestrators do within seconds."""
        self.desk.end_runs()
        self.desk.journal.copy_some()
        self.desk.catch_up.compare()
        self.desk.archive()

    def restart(self, change_files=lambda: None):
        self._server.kill()
        change_files()
        self._server.start()
        self.desk.wait(self.desk.ledger.runs._scripts.run_until_available("read_time"))

    @contextmanager
    def lost(self):
        """What happens in the block is undone, by restoring a backup from before it."""
        files, backup = self._folder / "redis/appendonlydir", self._folder / "backup"
        self.desk.catch_up.compare()
        shutil.copytree(files, backup, dirs_exist_ok=True)
        yield
        self.settle()
        self.restart(lambda: shutil.copytree(backup, files, dirs_exist_ok=True))


@pytest.fixture(params=["sqlite", "postgresql"])
def fleet(request, storage, tmp_path):
    if request.param == "postgresql":
        storage["database_url"] = request.getfixturevalue("postgresql").new_database()
    with RedisServer(tmp_path / "redis") as server, Desk(server.url, **storage) as desk:
        yield Fleet(desk, server, tmp_path)


def runs(desk, call_id):
    return isinstance(desk.claim(call_id), Grant)


def test_a_restart_that_loses_nothing_puts_nothing_in_doubt(fleet):
    desk = fleet.desk
    (done,), (waiting,) = desk.start(PAY), desk.start(PAY)
    desk.work(done)
    fleet.settle()
    (read,) = desk.start(READ)
    fleet.restart()
    assert desk.claim(waiting).waiting_for == "storage"
    assert runs(desk, read)
    desk.catch_up.compare()
    let_pauses_end(desk)
    desk.outages.wake_some()
    assert runs(desk, waiting)


def test_one_call_that_started_since_the_backup_is_enough_to_notice(fleet):
    desk = fleet.desk
    (id,) = desk.start(PAY)
    with fleet.lost():
        desk.claim(id)
    assert desk.claim(id).waiting_for == "storage"
    desk.catch_up.compare()
    assert desk.call(id).in_doubt


@pytest.mark.parametrize("then", ["queued", "running", "awaiting_approval", "ended"])
def test_a_payment_that_was_made_since_the_backup_keeps_its_ending(fleet, then):
    desk = fleet.desk
    (id,) = desk.start(spec("pay", approval=then == "awaiting_approval"))
    if then != "queued":
        desk.claim(id)
    if then == "ended":
        desk.finish(id)
    with fleet.lost():
        if then == "awaiting_approval":
            desk.calls.decide(id, tenant=None, approved=True, by="ana")
        if then in ("queued", "awaiting_approval"):
            desk.claim(id)
        desk.finish(id)
        fleet.settle()
        before = desk.run(id)
    assert desk.in_redis(id)
    desk.catch_up.compare()
    assert desk.run(id) == before
    assert desk.claim(id) is None
    assert desk.journal.usage(viewer=None).usage[0].calls == 1
    totals = desk.stats.totals()
    assert (totals.open_runs, totals.open_calls, totals.awaiting_approval) == (0, 0, 0)


def test_a_run_that_ends_again_before_the_comparison_does_not_replace_the_archives(fleet):
    desk = fleet.desk
    (id,) = desk.start(PAY)
    with fleet.lost():
        desk.work(id)
    desk.runs.cancel(id.partition(".")[0], tenant=None)
    desk.redis.zadd("tr:outbox", dict.fromkeys(desk.redis.zrange("tr:outbox", 0, -1), 0))
    assert desk.outbox.claim(10) is None
    desk.catch_up.compare()
    assert desk.call(id).status == "succeeded"


def test_the_waiting_calls_of_a_run_that_has_no_ending_are_in_doubt(fleet):
    desk = fleet.desk
    paid, unpaid, read = desk.start(PAY, spec("refund"), READ, conversation_id="c")
    with fleet.lost():
        desk.work(paid)
    (new,) = desk.start(PAY)
    desk.catch_up.compare()
    for id in (paid, unpaid):
        assert (desk.call(id).in_doubt, desk.call(id).error.type) == (True, "redis_restored")
    assert runs(desk, read)
    assert runs(desk, new)

    (repeat,) = desk.start(PAY, conversation_id="c")
    (other,) = desk.start(PAY, conversation_id="c", arguments='{"cents": 1}')
    assert not runs(desk, repeat)
    assert desk.call(repeat).duplicate_of == paid
    assert runs(desk, other)
    desk.calls.resolve(paid, tenant=None, happened=False, by="ana")
    assert runs(desk, *desk.start(PAY, conversation_id="c"))


@pytest.mark.parametrize("began", ["before", "after"])
def test_dedupe_entries_come_back_from_the_archive(fleet, began):
    desk = fleet.desk
    early = desk.start(ONCE, conversation_id="c") if began == "before" else None
    with fleet.lost():
        (first,) = early or desk.start(ONCE, conversation_id="c")
        desk.work(first)
    desk.catch_up.compare()
    (repeat,) = desk.start(ONCE, conversation_id="c")
    assert not runs(desk, repeat)
    desk.archive_requests.serve_some()
    assert (desk.call(repeat).duplicate_of, desk.call(repeat).result) == (first, "done")
    assert runs(desk, *desk.start(ONCE, conversation_id="another"))


@pytest.mark.parametrize("tool", [PAY, ONCE], ids=["plain", "dedupe"])
@pytest.mark.parametrize("began", ["before", "after"])
def test_a_doubt_that_arose_since_the_backup_comes_back_and_can_be_resolved(fleet, began, tool):
    desk = fleet.desk
    early = desk.start(tool, conversation_id="c") if began == "before" else None
    with fleet.lost():
        (first,) = early or desk.start(tool, conversation_id="c")
        desk.work(first, TIMED_OUT)
    desk.catch_up.compare()
    assert desk.stats.totals().in_doubt == 1
    for conversation in ("c", "another"):
        assert not runs(desk, *desk.start(tool, conversation_id=conversation))
    desk.calls.resolve(first, tenant=None, happened=False, by="ana")
    assert desk.stats.totals().in_doubt == 0
    assert runs(desk, *desk.start(tool, conversation_id="c"))


def test_a_doubt_that_was_resolved_since_the_backup_stays_resolved(fleet):
    desk = fleet.desk
    made, unmade = (desk.start(PAY, conversation_id=name, customer=name)[0] for name in "ab")
    for id in (made, unmade):
        desk.work(id, TIMED_OUT)
    desk.end_runs()
    with fleet.lost():
        for id in (made, unmade):
            desk.calls.resolve(id, tenant=None, happened=id == made, by="ana")
    desk.catch_up.compare()
    assert desk.stats.totals().in_doubt == 0
    assert not runs(desk, *desk.start(PAY, conversation_id="a", customer="a"))
    assert runs(desk, *desk.start(PAY, conversation_id="b", customer="b"))


def test_a_run_that_was_erased_since_the_backup_does_not_come_back(fleet):
    desk = fleet.desk
    (id,) = desk.start(PAY, customer="ana")
    with fleet.lost():
        assert desk.erase(customer="ana").status == "completed"
    desk.catch_up.compare()
    with pytest.raises(NotFound):
        desk.run(id)


def test_a_call_whose_sub_agent_ended_since_the_backup_is_in_doubt(fleet):
    desk = fleet.desk
    id, _ = desk.start(AGENT, READ)
    child = delegate(desk, id)
    with fleet.lost():
        pass
    desk.catch_up.compare()
    assert desk.run(child).status == "completed"
    assert desk.call(id).in_doubt


def test_a_new_redis_that_takes_over_gets_the_dedupe_entries(fleet, redis_url, storage):
    (first,) = fleet.desk.start(ONCE, conversation_id="c")
    fleet.desk.work(first)
    fleet.settle()
    desk = Desk(redis_url, **storage)
    desk.storage.check(take_over=True)
    with desk:
        desk.catch_up.compare()
        assert not runs(desk, *desk.start(ONCE, conversation_id="c"))


@pytest.mark.parametrize("step", ["doubt_run", "forget_run"])
def test_an_orchestrator_that_is_slower_to_catch_up_changes_nothing(fleet, step):
    with fleet.lost():
        fleet.desk.work(*fleet.desk.start(PAY))
    fleet.desk.catch_up.compare()
    (id,) = fleet.desk.start(PAY)
    fleet.desk.script(step, id=id.partition(".")[0])
    assert runs(fleet.desk, id)


def test_an_idle_fleet_leaves_the_database_alone(fleet, monkeypatch):
    fleet.desk.work(*fleet.desk.start(PAY))
    fleet.settle()
    monkeypatch.setattr(fleet.desk.ledger.archive, "read", pytest.fail)
    fleet.desk.catch_up.compare()


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("started", [False, True])
def test_a_background_call_that_only_the_archive_knows_is_ended(fleet, idempotent, started):
    desk = fleet.desk
    with fleet.lost():
        run_id = desk.runs.create(desk.new_run())
        turn, (id,) = desk.turn(run_id, spec(background=True, idempotent=idempotent))
        desk.turns.commit(*desk.turns.claim(1).runs, turn=turn)
        if started:
            desk.claim(id)
    desk.catch_up.compare()
    assert (desk.call(id).status, desk.call(id).in_doubt) == ("lost", not idempotent)
    desk.archive()
    assert (desk.in_redis(id), desk.stats.totals().in_doubt) == (not idempotent, not idempotent)
    assert (desk.stats.damaged(), desk.redis.hgetall("tr:backlog")) == ([], {})


def test_a_webhook_that_has_arrived_since_the_backup_is_not_sent_again(fleet):
    desk = fleet.desk
    (id,) = desk.start(PAY, webhook=Webhook("http://receiver/hook", "receiver:80"))
    desk.work(id)
    desk.end_runs()
    with fleet.lost():
        (delivery,) = desk.webhooks.claim(per_host=5, busy={}, hold=60)
        desk.webhooks.finish(delivery, delivered=True, detail="HTTP 200")
    desk.catch_up.compare()
    (dormant,) = desk.webhooks.claim(per_host=5, busy={}, hold=60)
    assert desk.webhooks.resume(dormant, hold=60) is None
    assert not desk.redis.exists("tr:webhooks:receiver:80")

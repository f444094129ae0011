"""Finding the calls that had an attempt on a worker, or by a build."""

from tests.quick.ledger.desk import CRASHED, DONE, spec

SAFE = spec(idempotent=True)
ODD = "it's\t100%_é"


def attempted(desk, *places, **fields):
    """A call that fails at each of these workers and builds but the last."""
    (id,) = desk.start(SAFE, **fields)
    for number, (worker, _) in enumerate(places, start=1):
        desk.claim(id, worker=worker)
        desk.finish(id, DONE if number == len(places) else CRASHED)
        if number < len(places):
            desk.fire("call", id)
    stored = zip(desk.stored(id)["attempts"], places, strict=True)
    desk.plant(id, attempts=[attempt | {"build": build} for attempt, (_, build) in stored])
    return id


def test_any_attempt_counts_in_redis_and_in_the_archive_alike(either_database):
    desk = either_database
    plain = attempted(desk, ("a", "v1"))
    moved = attempted(desk, ("a", "v2"), (ODD, "v1"))
    twice = attempted(desk, (ODD, "v1"), (ODD, "v1"), tenant="other")
    desk.end_runs()

    def found(**filters):
        ids, cursor = [], None
        while True:
            page = desk.list_calls(limit=1, cursor=cursor, **filters)
            ids += [call.id for call in page.calls]
            if not (cursor := page.next):
                return ids

    for _ in ("in Redis", "archived"):
        assert found(worker="a") == [moved, plain]
        assert found(worker=ODD) == [twice, moved]
        assert found(worker=ODD, tenant="acme") == [moved]
        assert found(build="v1") == [twice, moved, plain]
        assert found(build="v2") == found(worker="a", build="v2") == [moved]
        assert found(worker="a", build="v1") == [plain]
        assert found(worker="A") == found(worker="v1") == found(worker="a", failed=True) == []
        desk.archive()
    assert not desk.in_redis(plain)

"""Waiting for a real replica, and reading a Sentinel URL."""

import asyncio

import pytest

from tests.quick.ledger.desk import Desk, spec
from tests.replication import frozen, replica_of
from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError
from toolrelay.ledger import Ledger
from toolrelay.local.ports import ReservedPort
from toolrelay.redis import library
from toolrelay.redis.errors import TooFewReplicas, Unavailable, Unfit
from toolrelay.redis.replicated import RELIED_ON
from toolrelay.redis.sentinel_url import read_sentinel_url
from toolrelay.redis.shown import READS


@pytest.fixture
def replica(redis_server, tmp_path):
    with replica_of(redis_server, tmp_path) as replica:
        yield replica


@pytest.fixture
def careful(redis_server, replica):
    with Desk(redis_server.url, redis_wait_replicas=1) as desk:
        yield desk


def test_a_claim_is_held_back_even_when_it_is_replayed_on_a_new_connection(careful, replica):
    (id,) = careful.start(spec(timeout=1))
    bid = careful.bid(id)

    async def claim():
        with frozen(replica):
            claiming = asyncio.create_task(careful.ledger.attempts.claim(bid))
            starts = set()
            while len(starts) < 3:  # Each replay gives the tool its whole timeout again.
                await asyncio.sleep(0.05)
                starts |= {each["started_at"] for each in careful.stored(id).get("attempts", ())}
            assert not claiming.done()
        return await claiming

    assert careful.wait(claim()).attempt == 1


def test_a_replay_that_writes_nothing_still_waits(careful, replica):
    (id,) = careful.start(spec())
    careful.claim(id)
    outcome = {"status": "succeeded", "content": "done"}
    with frozen(replica):
        for _ in range(2):
            careful.redis.client_kill_filter(_type="normal")
            with pytest.raises(TooFewReplicas, match="has 0 of the 1 replicas"):
                careful.script("finish_call", id=id, token=careful.tokens[id], outcome=outcome)
    assert careful.finish(id).status == "succeeded"


def test_while_replicas_are_missing_no_more_runs_are_made_and_leases_go_on(careful, replica):
    (id,) = careful.start(spec())
    careful.claim(id)

    async def refused_while_a_lease_is_renewed():
        creating = asyncio.create_task(careful.ledger.runs.create(careful.new_run()))
        await asyncio.sleep(0)
        await careful.ledger.turns.sweep()
        await careful.ledger.calls.read(id, tenant=None)
        assert not creating.done()
        await creating

    with frozen(replica):
        for _ in range(2):
            with pytest.raises(TooFewReplicas):
                careful.wait(refused_while_a_lease_is_renewed())
        assert len(careful.redis.keys("tr:run:*")) == 2  # Only the first refusal came too late.
    assert careful.work(*careful.start(spec())).status == "succeeded"


def test_the_run_in_a_webhook_waits_if_it_has_ended_meanwhile_but_a_span_does_not(careful, replica):
    (id,) = careful.start(spec())
    careful.work(id)
    run_id = id.partition(".")[0]
    with frozen(replica):
        careful.end_runs()
        with pytest.raises(TooFewReplicas):
            careful.runs.summary(run_id)
        assert careful.runs.summary(run_id, shown=False)[0].status == "completed"


def test_a_full_redis_still_lets_accepted_calls_finish(careful):
    (id,) = careful.start(spec())
    careful.redis.config_set("maxmemory", 1)
    assert careful.work(id).status == "succeeded"


def test_replicas_are_warned_of_only_while_nothing_waits_for_them(careful, redis_server):
    found = careful.wait(careful.ledger.durability())
    assert (found.warnings, found.replicas) == ([], 1)
    with Desk(redis_server.url) as careless:
        [warning] = careless.wait(careless.ledger.durability()).warnings
    assert "set TOOLRELAY_REDIS_WAIT_REPLICAS" in warning


def test_every_script_that_waits_exists():
    assert {path.stem for path in library.LUA.rglob("*.lua")} >= RELIED_ON | READS


@pytest.mark.parametrize(
    "text",
    [
        "redis+sentinel://:hunter2@a:26379",
        "redis+sentinel://:hunter/2@a:26379/name/0",
        "redis+sentinel://:hunter2@a:1;b:2/name",
        "redis+sentinel://:hunter2@a:1,/name",
        "redis+sentinel://:hunter2@a:1/name/zero",
        "redis+sentinel://:hunter2@a:99999/name",
        "redis+sentinel://:hunter2@a:1/name?sentinel_pasword=hunter2",
    ],
)
def test_a_mistake_in_a_sentinel_url_is_named_without_the_password(text):
    with pytest.raises(ToolrelayError, match="TOOLRELAY_REDIS_URL is not usable") as raised:
        Desk(text.replace("@a", "@127.0.0.1"))
    assert "hunter" not in str(raised.value)


def test_a_sentinel_url_gives_each_kind_of_server_its_own_login():
    url = read_sentinel_url(
        "rediss+sentinel://me:a%40b@one, [::1]:7/my%20fleet/3"
        "?sentinel_password=c+d&ssl_ca_certs=/ca"
    )
    assert url.name == "my fleet"
    assert url.of_server("x:1") == "rediss://me:a%40b@x:1/3?ssl_ca_certs=%2Fca"
    assert list(url.sentinels.values()) == [
        f"rediss://:c%2Bd@{address}?ssl_ca_certs=%2Fca" for address in ("one:26379", "[::1]:7")
    ]
    assert "40b" not in repr(url)


def test_an_address_that_is_no_sentinel_is_named(redis_server):
    silent = ReservedPort()
    for port, error, said in (
        (redis_server.port, Unfit, "give TOOLRELAY_REDIS_URL the sentinels' ports"),
        (silent.number, Unavailable, "Cannot reach any sentinel"),
    ):
        ledger = Ledger(Settings(redis_url=f"redis+sentinel://127.0.0.1:{port}/fleet"))
        with pytest.raises(error, match=said):
            asyncio.run(ledger.ping())
    silent.release()

"""Today's processes start beside a release's, and take over once those have gone."""

import signal
import subprocess

import pytest
from redis import Redis

from tests.released.releases import TODAY
from tests.released.shop import PROGRAMS, Shop
from tests.waiting import wait_for
from toolrelay import ToolrelayError
from toolrelay.local.process import wait_until_ready
from toolrelay.local.storage import storage_in

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path, {"TOOLRELAY_LEASE_SECONDS": "4", **storage_in(tmp_path)}) as shop:
        yield shop


def stored_format(shop):
    with Redis.from_url(shop.redis.url) as redis:
        return int(redis.get("tr:format"))


def start_waiting(shop, suffix=""):
    """An orchestrator and a worker of today's, once each has said whom it waits for."""
    with shop.not_waiting():
        new = [shop.orchestrator(TODAY, f"new{suffix}"), shop.shop_worker(TODAY, f"worker{suffix}")]
    for process in new:
        wait_for(lambda process=process: "old-worker" in process.logs())
    return new


def command(shop, *arguments):
    line = [TODAY.python, "-P", "-m", "toolrelay", *arguments]
    return subprocess.run(line, env=shop._env, capture_output=True, text=True, timeout=120)


def test_an_old_worker_reports_its_call_before_the_new_processes_take_over(shop, last_release):
    old_orchestrator = shop.orchestrator(last_release, "old")
    old_worker, old = shop.shop_worker(last_release, "old-worker"), shop.api(old_orchestrator)
    held = old.start_call("pay", {"label": "held", "gate": "go"})
    wait_for(lambda: shop.effects("held"))

    new = start_waiting(shop)
    api = shop.api(new[0])
    assert api.get("/healthz").status_code == 200
    for path in ("/readyz", "/v1/runs"):
        answer = api.get(path)
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
        assert "Waiting for 1 old worker to stop" in answer.json()["detail"]
    assert old.call("pay", {"label": "meanwhile"})["status"] == "succeeded"
    assert [process.stop(10) for process in start_waiting(shop, "-stopped")] == [0, 0]

    old_worker.signal(signal.SIGTERM)
    wait_for(lambda: "to finish draining" in api.get("/readyz").text)
    queued = old.start_call("pay", {"label": "queued"})
    assert stored_format(shop) == last_release.ledger_format
    shop.open_gate("go")
    assert old_worker.wait() == 0

    wait_until_ready(new)
    assert old_orchestrator.wait() == 1
    for id, worker in {held: "old-worker", queued: "worker"}.items():
        call = api.ended_call(id)
        assert call["status"] == "succeeded"
        assert [attempt["worker"] for attempt in call["attempts"]] == [worker]
    assert len(shop.effects("held")) == len(shop.effects("queued")) == 1


def test_a_bad_setting_or_a_command_leaves_the_old_release_running(shop, last_release):
    old = shop.api(shop.orchestrator(last_release, "old"))  # With no worker to wait for.
    elsewhere = {"TOOLRELAY_DATABASE_URL": f"sqlite:///{shop.folder}/another.db"}
    with pytest.raises(ToolrelayError, match=r"(?s)ended with code 1.*is not the one"):
        shop.orchestrator(TODAY, "wrong-database", elsewhere)
    with Redis.from_url(shop.redis.url) as redis:
        redis.config_set("appendfsync", "everysec")
        for start in (shop.orchestrator, shop.shop_worker):
            with pytest.raises(ToolrelayError, match=r"(?s)ended with code 1.*can forget writes"):
                start(TODAY, "not-durable")
        redis.config_set("appendfsync", "always")
    for arguments in (["migrate"], ["publish", PROGRAMS / "shop.py"]):
        done = command(shop, *arguments)
        assert (done.returncode, "nothing was changed" in done.stderr) == (1, True), done.stderr
    assert stored_format(shop) == last_release.ledger_format
    assert old.get("/readyz").is_success


def test_a_command_upgrades_a_dead_fleets_ledger_which_that_release_then_refuses(shop, released):
    for process in (shop.orchestrator(released, "old"), shop.shop_worker(released, "old-worker")):
        process.kill()
    done = command(shop, "publish", PROGRAMS / "shop.py")
    assert done.returncode == 0, done.stderr
    refusal = rf"(?s)ended with code 1.*this toolrelay reads format {released.ledger_format}"
    with pytest.raises(ToolrelayError, match=refusal):
        shop.orchestrator(released, "late-orchestrator")
    with pytest.raises(ToolrelayError, match=refusal):
        shop.shop_worker(released, "late-worker")

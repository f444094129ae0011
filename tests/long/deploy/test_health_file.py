import os
import time

from tests.waiting import wait_for
from toolrelay.testing import LocalStack
from toolrelay.workers.health import mark_listed


def test_the_file_is_in_the_future_only_while_the_worker_is_listed(tmp_path):
    file = tmp_path / "listed"

    def healthy():
        return file.exists() and file.stat().st_mtime > time.time()

    env = {"TOOLRELAY_HEALTH_FILE": str(file), "TOOLRELAY_LEASE_SECONDS": "1"}
    with LocalStack("toolrelay.demo.tools", orchestrators=0, env=env) as stack:
        wait_for(healthy)
        stack.redis.kill()
        wait_for(lambda: not healthy())
        assert stack.workers[0].returncode is None
        stack.redis.start()
        wait_for(healthy)
        stack.workers[0].stop()
        assert not healthy()


def test_a_file_that_cannot_be_written_is_logged_and_stops_nothing(tmp_path):
    env = {"TOOLRELAY_HEALTH_FILE": str(tmp_path / "no/folder"), "TOOLRELAY_LEASE_SECONDS": "1"}
    with LocalStack("toolrelay.demo.tools", orchestrators=0, env=env) as stack:
        wait_for(lambda: stack.workers[0].logs().count("worker.health_file_failed") > 1)


def test_a_heartbeat_never_dates_the_file_back_even_for_a_moment(tmp_path, monkeypatch):
    file, set_times, healthy = tmp_path / "listed", os.utime, []
    mark_listed(file, 600)

    def set_times_and_check(*arguments):
        set_times(*arguments)
        healthy.append(file.stat().st_mtime > time.time())

    monkeypatch.setattr(os, "utime", set_times_and_check)
    mark_listed(file, 600)
    assert set(healthy) == {True}

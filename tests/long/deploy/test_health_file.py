import time

from tests.waiting import wait_for
from toolrelay.testing import LocalStack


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

"""`toolrelay scale` on real workers and builds. Docker is played: `make test-compose` has that."""

from itertools import count

import pytest

from tests.quick.cli import desk
from tests.waiting import wait_for
from toolrelay import ToolrelayError
from toolrelay.deployment import fleet, scaling
from toolrelay.deployment.docker import Container, WorkerService
from toolrelay.testing import LocalStack


class Project:
    """A container's build is the name of its image, as after a deploy."""

    def __init__(self, stack):
        self.stack, self.client = stack, stack.client
        self.image, self.settings = "v1", "good"
        self.running, self._numbers = [], count()

    def api_url(self):
        return self.stack.url

    def worker_services(self):
        return [WorkerService("worker", "image", ["--queues=default"], is_built=True, is_off=False)]

    def config_hash(self, service):
        return self.settings

    def containers(self, service):
        return list(self.running)

    def add(self, service, count):
        for _ in range(count):
            host = f"c{next(self._numbers)}"
            self.stack.start_worker(name=f"{host}-1", build=self.image)
            about = (self.image, self.image, self.settings)
            self.running.append(Container(host, service, host, *about, "running", 0))

    def stop(self, container):
        self.client.drain_worker(name := f"{container.host}-1")
        wait_for(lambda: name not in [worker.name for worker in self.client.workers()])
        self.running.remove(container)

    def is_stopping(self, container):
        return False

    def start(self, image, settings):
        self.image, self.settings = image, settings
        self.add("worker", 1)

    def scale_to(self, size):
        """One look by a `scale` that goes on running."""
        self.scaler._sizer = scaling.Sizer(size, size, patience=0)
        return self.scaler._adjust()

    def workers(self):
        return [(each.build, each.config_hash) for each in self.running]


@pytest.fixture
def project(monkeypatch):
    with LocalStack(desk.__file__, workers=0) as stack:
        project = Project(stack)
        monkeypatch.setattr(fleet, "Compose", lambda: project)
        monkeypatch.setattr(scaling, "image_id", lambda _: project.image)
        project.add("worker", 1)
        seen = fleet.Fleet()
        with seen.client:
            project.scaler = scaling.Scaler(seen, "default", scaling.Sizer(1, 1, 0), print)
            yield project


def test_a_withdrawn_worker_neither_counts_nor_is_copied(project):
    project.start("v2", "good")
    project.client.withdraw_build("v2")
    with pytest.raises(ToolrelayError, match="build v2, which is withdrawn"):
        project.scale_to(2)
    assert project.scale_to(1) == "1 worker, 1 withdrawn."

    project.image = "v1"
    assert "going up from 1 to 2" in project.scale_to(2)
    assert "going down from 2 to 1" in project.scale_to(1)
    assert project.workers() == [("v1", "good"), ("v2", "good")]

    project.client.promote_build("v2")
    assert project.scale_to(2) == "2 workers."


def test_settings_that_were_rolled_back_reach_no_worker_until_they_are_deployed(project):
    def assert_nothing_changes(*sizes):
        before = project.workers()
        for size in sizes:
            with pytest.raises(ToolrelayError, match="Undo the change, or run `toolrelay deploy`"):
                project.scale_to(size)
        assert project.workers() == before

    project.start("v1-bad", "bad")
    assert_nothing_changes(3)  # On trial.
    project.stop(project.running[-1])
    project.image = "v1"
    assert_nothing_changes(2, 0)  # A worker that went could not be replaced.

    project.settings = "good"
    project.scale_to(0)
    project.settings = "bad"
    assert_nothing_changes(1)  # With no worker left to compare with.

    project.start("v1-mended", "mended")
    project.scale_to(2)
    assert project.workers() == 2 * [("v1-mended", "mended")]

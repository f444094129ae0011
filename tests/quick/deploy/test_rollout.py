"""How `toolrelay deploy` decides, on played containers. `make test-compose` runs it on Docker."""

from types import SimpleNamespace

import pytest

from toolrelay import ToolrelayError, WorkerInfo
from toolrelay.deployment import rollout
from toolrelay.deployment.docker import Container, WorkerService
from toolrelay.deployment.fleet import Member

CODE = "c0dec0dec0de"


class Project:
    """A fleet, its compose program and its client. Its code stays the same."""

    def __init__(self, monkeypatch):
        self.compose = self.client = self
        self.settings, self.name, self.is_away = "first", None, False
        self.running, self.draining, self.signalled = [], set(), []
        monkeypatch.setattr(rollout, "docker", self.docker)
        monkeypatch.setattr(rollout, "image_id", lambda _: self.name or CODE)

    def docker(self, *arguments, given=""):
        self.name = given.rpartition("=")[2].strip() if given else self.name

    def worker_services(self):
        return [WorkerService("worker", "image", [], is_built=True, is_off=False)]

    def config_hash(self, service):
        return self.settings

    def build(self, service):
        self.name = None
        return True

    def containers(self, service):
        return list(self.running)

    def members(self, service):
        return [
            Member(each, WorkerInfo.model_construct(build=each.build), each.id in self.draining)
            for each in self.running
        ]

    def staying(self, service):
        return [member for member in self.members(service) if not member.is_leaving]

    def add(self, service, count):
        for _ in range(count):
            id = f"c{len(self.running) + len(self.signalled)}"
            about = (self.name, self.name, self.settings)
            self.running.append(Container(id, service, id, *about, "running", 0))

    def stop(self, container):
        self.signalled.append(container.id)
        self.running.remove(container)

    def builds(self):
        if self.is_away:
            raise ToolrelayError("No orchestrator is answering.")
        return [SimpleNamespace(name=self.name, state="active")]

    def deploy(self):
        rollout.Rollout(self, print, start_seconds=1).run()
        return self.name


@pytest.fixture
def project(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Project(monkeypatch)


def test_each_change_of_settings_is_a_new_build_and_no_change_is_none(project):
    names = []
    for project.settings in ("first", "second", "third"):
        names.append(project.deploy())
        assert project.deploy() == names[-1]
    assert (names[0], len(set(names))) == (CODE, 3)


def test_a_rollback_keeps_the_only_workers_that_are_not_draining(project):
    project.name = "earlier"
    project.add("worker", 1)
    project.name = CODE
    project.add("worker", 1)
    project.draining, project.is_away = {"c0"}, True
    with pytest.raises(ToolrelayError, match="No orchestrator"):
        project.deploy()
    assert project.signalled == []


def test_a_rollback_sends_no_second_signal_to_a_draining_worker(project):
    project.name = "earlier"
    project.add("worker", 1)
    project.name = CODE
    project.add("worker", 1)
    project.draining, project.is_away = {"c1"}, True
    with pytest.raises(ToolrelayError, match="No orchestrator"):
        project.deploy()
    assert project.signalled == ["c2"]

"""What deploy/setup.sh lets each container read. Folders stand in for the volumes."""

import subprocess

import pytest
import yaml
from dotenv import dotenv_values

from tests.paths import ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
MADE = {name: f"made-for-{name}" for name in ("redis", "postgres", "grafana", "api-key")}
NEEDS = {
    "worker": {"redis"},
    "worker-slow": {"redis"},
    "redis": {"redis"},
    "orchestrator": {"redis", "postgres", "api-key"},
    "postgres": {"postgres"},
    "prometheus": {"api-key"},
    "grafana": {"grafana"},
    "proxy": set(),
    "scripted-model": set(),
}


def mounts(service):
    return dict(volume.split(":")[:2] for volume in SERVICES[service].get("volumes", ()))


class Volumes:
    def __init__(self, root):
        """`root` is the root folder of the container `setup`."""
        self._root = root
        self.folders = {
            name: root / path.lstrip("/")
            for name, path in mounts("setup").items()
            if "/" not in name
        }
        for folder in self.folders.values():
            folder.mkdir()

    def set_up(self, **env):
        assert SERVICES["setup"]["working_dir"] == "/"
        env = {"PATH": "/usr/bin:/bin", "HAS_KEYS": "", **env}
        subprocess.run(["sh", ROOT / "deploy/setup.sh"], cwd=self._root, env=env, check=True)

    def path(self, service, name):
        (volume,) = [volume for volume, path in mounts(service).items() if path == "/secrets"]
        return self.folders[volume] / name

    def readable(self, service):
        folders = [self.folders[name] for name in mounts(service) if name in self.folders]
        return "".join(file.read_text() for folder in folders for file in folder.iterdir())


@pytest.fixture
def volumes(tmp_path):
    return Volumes(tmp_path)


def test_each_container_reads_the_secrets_that_it_needs_and_no_other(volumes):
    for name, secret in MADE.items():  # As an earlier start left them.
        (volumes.folders["secrets"] / f"random-{name}").write_text(secret)
    volumes.set_up()
    assert {
        service: {name for name, secret in MADE.items() if secret in volumes.readable(service)}
        for service in SERVICES.keys() - {"setup"}
    } == NEEDS
    assert SERVICES["orchestrator"]["environment"]["GRAFANA_PASSWORD"] == ""


def test_the_first_start_makes_secrets_that_match_and_the_next_keeps_them(volumes, capfd):
    volumes.set_up()
    assert "docker compose exec orchestrator cat /secrets/api-key" in capfd.readouterr().out
    settings = dotenv_values(volumes.path("orchestrator", "toolrelay.env"))
    key = settings["TOOLRELAY_API_KEY"]
    assert len(key) == 64
    for service in ("orchestrator", "prometheus"):
        assert volumes.path(service, "api-key").read_text() == f"{key}\n"
    for service, url in (("redis", "TOOLRELAY_REDIS_URL"), ("postgres", "TOOLRELAY_DATABASE_URL")):
        assert f":{volumes.path(service, f'{service}-password').read_text()}@" in settings[url]
    before = list(map(volumes.readable, NEEDS))
    volumes.set_up()
    assert list(map(volumes.readable, NEEDS)) == before


def test_passwords_from_env_are_kept(volumes):
    theirs = {name: f"their-{name}" for name in ("redis", "postgres", "grafana")}
    volumes.set_up(**{f"{name.upper()}_PASSWORD": secret for name, secret in theirs.items()})
    assert {name: volumes.path(name, f"{name}-password").read_text() for name in theirs} == theirs


@pytest.mark.parametrize("env", [{"HAS_KEYS": "yes"}, {"TOOLRELAY_ALLOW_ANONYMOUS": "True"}])
def test_a_key_that_is_no_longer_used_is_taken_from_every_container(volumes, env):
    volumes.set_up()
    key = volumes.path("orchestrator", "api-key").read_text().strip()
    volumes.set_up(**env)
    assert [service for service in NEEDS if key in volumes.readable(service)] == []

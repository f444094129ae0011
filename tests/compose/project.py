"""A folder that is run as a Compose project of its own."""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from dotenv import dotenv_values

from tests.compose.stand_ins import build_stand_ins
from tests.docs import ROOT, read_page
from tests.waiting import wait_for
from toolrelay import Client
from toolrelay.local.ports import ReservedPort

_TOP_FILES = [
    *(".dockerignore", ".env.example", "Dockerfile", "docker-compose.yml", "docker-compose.ha.yml"),
    *("LICENSE", "README.md", "constraints.txt", "pyproject.toml"),
]


def find_compose():
    """Compose v2 or later, which is what users have."""
    fetched = Path(sys.prefix, "compose")
    for command in (["docker", "compose"], ["docker-compose"], [f"{fetched}/bin/docker-compose"]):
        if shutil.which(command[0]):
            asked = subprocess.run([*command, "version", "--short"], capture_output=True, text=True)
            if asked.returncode == 0 and not asked.stdout.startswith("1."):
                return command
    if not shutil.which("micromamba"):
        pytest.exit("These tests need Docker Compose v2: install Docker's compose plugin.", 1)
    options = ["--yes", "--quiet", "--prefix", fetched, "--channel", "conda-forge"]
    subprocess.run(["micromamba", "create", *options, "docker-compose"], check=True)
    return [f"{fetched}/bin/docker-compose"]


def base_images():
    return {} if os.environ.get("IMAGES") == "official" else build_stand_ins()


def docker(*arguments):
    return _output(["docker", *arguments])


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def health(container):
    """One without a check counts as healthy."""
    return inspect(container)["State"].get("Health", {"Status": "healthy"})["Status"]


def documented(first_line, path="docs/guides/deploy.md"):
    """The block of this page that starts with this comment."""
    page = read_page(path)
    (block,) = re.findall(rf"^```\w+\n(# {re.escape(first_line)}\n.*?)^```", page, re.M | re.S)
    return block


class Project:
    def __init__(self, folder, images, programs=None):
        """`programs` is a folder to put first on the PATH."""
        self.folder, self.images = folder, images
        self.name = f"toolrelay-test-{secrets.token_hex(3)}"
        self._compose = find_compose()

        api, prometheus = ReservedPort(), ReservedPort()
        api.release()
        prometheus.release()
        self.url = f"http://127.0.0.1:{api.number}"
        self.prometheus_url = f"http://127.0.0.1:{prometheus.number}"
        inherited = ("PATH", "HOME", "DOCKER_", "XDG_")
        self._env = {
            **{name: value for name, value in os.environ.items() if name.startswith(inherited)},
            **images,
            "COMPOSE_PROJECT_NAME": self.name,
            "TOOLRELAY_PORT": str(api.number),
            "PROMETHEUS_PORT": str(prometheus.number),
        }
        if programs:
            folders = [programs, Path(self._compose[0]).parent.resolve(), os.environ["PATH"]]
            self._env |= {"PATH": ":".join(map(str, folders)), "TOOLRELAY_URL": self.url}

    def copy_from(self, source):
        """As a checkout would. A developer's own .env and override file stay behind."""
        for name in ("deploy", "orchestrator", "toolrelay", "workers"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
            shutil.copytree(source / name, self.folder / name)
        for name in _TOP_FILES:
            if (source / name).exists():  # The first release has no docker-compose.ha.yml.
                shutil.copy(source / name, self.folder)

    def compose(self, *arguments):
        return _output([*self._compose, *arguments], cwd=self.folder, env=self._env)

    def up(self, *arguments):
        self.compose("up", "--wait", "--wait-timeout=300", *arguments)

    def shell(self, script):
        script = script.replace("docker compose", shlex.join(self._compose))
        return _output(["sh", "-ec", script], cwd=self.folder, env=self._env)

    @contextmanager
    def started(self, line):
        """A command that goes on. Its output has its errors too."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(
            shlex.split(line), cwd=self.folder, env=self._env, **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def client(self, **options):
        """With the key that a user would find."""
        key = dotenv_values(self.folder / ".env").get("TOOLRELAY_API_KEY")
        key = key or self.compose("exec", "-T", "orchestrator", "cat", "/secrets/api-key")
        return Client(self.url, api_key=key, **options)

    def wait_until_healthy(self):
        """Unlike `up --wait`, which gives up on a proxy that has been without an orchestrator."""
        wait_for(lambda: set(map(health, self.containers())) == {"healthy"}, 300, interval=1)

    def assert_workers_are_shut_out(self):
        (database,) = map(inspect, self.containers("postgres"))
        (network,) = database["NetworkSettings"]["Networks"].values()
        tries = f"""if True:
            import socket, urllib.request
            for reach in (
                lambda: urllib.request.urlopen("http://proxy:8000/v1/calls"),
                lambda: socket.create_connection(("{network["IPAddress"]}", 5432), timeout=3),
            ):
                try:
                    print(reach())
                except OSError as error:
                    print(getattr(error, "code", "unreachable"))
        """
        in_a_worker = ["exec", "-T", "worker"]
        assert self.compose(*in_a_worker, "python", "-c", tries).split() == ["401", "unreachable"]
        readable = self.compose(*in_a_worker, "sh", "-c", "env; cat /secrets/* || true")
        assert not re.search("API_KEY|POSTGRES|DATABASE_URL", readable)

    def containers(self, *services):
        """Short ids, which are also the containers' host names."""
        return [line[:12] for line in self.compose("ps", "--quiet", *services).split()]

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def remove(self):
        # Where a test failed, a worker may hold a call that would never drain.
        self.compose("--profile=monitoring", "down", "--timeout=1", "--volumes", "--remove-orphans")
        images = docker("images", "--format={{.Repository}}:{{.Tag}}", f"{self.name}*").split()
        if images:
            docker("rmi", *images)


@contextmanager
def built_project(folder):
    """A copy of the repository, with its image built."""
    with own_project(folder) as project:
        project.copy_from(ROOT)
        # Without BuildKit, the services would each build the same layers at once.
        project.compose("build", "orchestrator")
        yield project


@contextmanager
def own_project(folder, programs=None):
    """It is removed at the end, with its volumes."""
    if (
        not shutil.which("docker")
        or subprocess.run(["docker", "ps"], capture_output=True).returncode
    ):
        pytest.exit("These tests need a Docker engine: `docker ps` must work.", 1)
    project = Project(folder, base_images(), programs)
    try:
        yield project
    finally:
        try:
            print(project.compose("logs", "--tail=30"))  # Shown if the last test failed.
        finally:
            project.remove()


def on_the_volume(project, command):
    return docker("exec", project.containers("worker")[0], "sh", "-c", f"cd /data; {command}")


def _output(command, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{shlex.join(command)}\n{done.stdout[-4000:]}\n{done.stderr}"
    return done.stdout.strip()

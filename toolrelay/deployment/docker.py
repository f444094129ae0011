"""Drives the `docker` and `docker compose` programs, for the project in the current folder."""

import fcntl
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ..errors import ToolrelayError

_LABEL = "com.docker.compose."


@dataclass(frozen=True, slots=True)
class Container:
    id: str
    service: str
    host: str
    """Its worker's name starts with this."""
    image: str
    build: str | None
    config_hash: str
    status: str
    restarts: int

    @property
    def has_stopped(self) -> bool:
        return self.status in ("created", "exited", "dead")


@dataclass(frozen=True, slots=True)
class WorkerService:
    name: str
    image: str
    command: Sequence[str]
    is_built: bool
    is_off: bool
    """The compose file gives it no replicas."""

    def option(self, *names: str) -> list[str]:
        """The values that its command gives this option."""
        words = [part for word in self.command for part in word.split("=", 1)]
        return [value for word, value in pairwise(words) if word in names]


class Compose:
    def __init__(self) -> None:
        self._program = _find_program()
        self._config: dict[str, Any] = json.loads(self.run("config", "--format=json"))
        self._stopping: dict[str, subprocess.Popen[bytes]] = {}

    def run(self, *arguments: str) -> str:
        return _output([*self._program, *arguments])

    def worker_services(self) -> list[WorkerService]:
        services = []
        for name, service in self._config["services"].items():
            command = " ".join(
                [*(service.get("entrypoint") or ()), *(service.get("command") or ())]
            )
            if "toolrelay worker " in command:
                replicas = service.get("scale", service.get("deploy", {}).get("replicas"))
                image = service.get("image", f"{self._config['name']}-{name}")
                is_built = "build" in service
                services.append(
                    WorkerService(name, image, command.split(), is_built, replicas == 0)
                )
        return services

    def config_hash(self, service: str) -> str:
        """What a container would be labelled with, if it were made now."""
        # In two steps, since most versions of Compose leave an `env_file` out of `--hash`.
        command = [*self._program, "--file=-", "config", f"--hash={service}"]
        return _output(command, given=self.run("config", "--format=json")).split()[-1]

    def api_url(self) -> str | None:
        """Where this project's proxy listens, if it has one and that is running."""
        for container in self._inspect("proxy"):
            for binding in container["NetworkSettings"]["Ports"].get("8000/tcp") or ():
                host = binding["HostIp"].replace("0.0.0.0", "127.0.0.1")
                return f"http://{f'[{host}]' if ':' in host else host}:{binding['HostPort']}"
        return None

    def containers(self, service: str) -> list[Container]:
        """Oldest first, with those that have stopped."""
        return [
            Container(
                id=found["Id"],
                service=service,
                host=found["Config"]["Hostname"],
                image=found["Image"],
                build=_variable(found, "TOOLRELAY_BUILD"),
                config_hash=found["Config"]["Labels"].get(f"{_LABEL}config-hash", ""),
                status=found["State"]["Status"],
                restarts=found["RestartCount"],
            )
            for found in sorted(self._inspect(service), key=lambda found: found["Created"])
        ]

    def _inspect(self, service: str) -> list[dict[str, Any]]:
        labels = {"project": self._config["name"], "service": service, "oneoff": "False"}
        filters = [f"--filter=label={_LABEL}{name}={value}" for name, value in labels.items()]
        ids = docker("ps", "--all", "--quiet", *filters).split()
        # One may have been removed since, and the others are still printed.
        return json.loads(docker("inspect", *ids, check=False) or "[]") if ids else []

    def build(self, service: str) -> bool:
        """Shows its progress. False if it failed."""
        command = [*self._program, "build", service]
        return subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 0

    def add(self, service: str, count: int) -> None:
        """Start more containers, and leave the others as they are.

        A plain `up` would also start any that has just drained and exited.
        """
        before = {container.id for container in self.containers(service)}
        options = ["--no-start", "--no-deps", "--no-recreate", "--no-build"]
        self.run("up", *options, f"--scale={service}={len(before) + count}", service)
        if new := [each.id for each in self.containers(service) if each.id not in before]:
            docker("start", *new)

    def stop(self, container: Container) -> None:
        """Returns at once. The container drains and stops even if this process ends first."""
        if not self.is_stopping(container):  # A second signal would cut its calls off.
            self._stopping[container.id] = subprocess.Popen(
                ["docker", "stop", container.id],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def is_stopping(self, container: Container) -> bool:
        return container.id in self._stopping and self._stopping[container.id].poll() is None

    def remove(self, container: Container) -> None:
        """Docker refuses if it is running, and another command may have removed it."""
        docker("rm", container.id, check=False)
        if stopping := self._stopping.pop(container.id, None):
            stopping.wait()


@contextmanager
def sole_command() -> Iterator[bool]:
    """Whether no other `deploy` or `scale` is changing this project. None can until this ends."""
    folder = os.open(".", os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_sole = True
        except BlockingIOError:
            is_sole = False
        yield is_sole
    finally:
        os.close(folder)


def docker(*arguments: str, check: bool = True, given: str = "") -> str:
    return _output(["docker", *arguments], check=check, given=given)


def image_id(name: str) -> str | None:
    return docker("image", "inspect", "--format={{.Id}}", name, check=False) or None


def last_lines(container: Container) -> str:
    command = ["docker", "logs", "--tail=15", container.id]
    logged = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return logged.stdout.decode(errors="replace").strip()


def _variable(container: dict[str, Any], name: str) -> str | None:
    pairs = (each.partition("=") for each in container["Config"]["Env"] or ())
    return next((value for key, _, value in pairs if key == name), None)


def _find_program() -> list[str]:
    for program in (["docker", "compose"], ["docker-compose"]):
        if shutil.which("docker") and shutil.which(program[0]):
            version = _output([*program, "version", "--short"], check=False)
            if version and not version.startswith("1."):
                return program
    raise ToolrelayError(
        "This needs Docker with Compose 2.24 or later: `docker compose` must work."
    )


def _output(command: Sequence[str], *, check: bool = True, given: str = "") -> str:
    done = subprocess.run(command, input=given, capture_output=True, text=True, errors="replace")
    if check and done.returncode:
        raise ToolrelayError(f"`{' '.join(command[:3])}` failed: {done.stderr.strip()}")
    return done.stdout.strip()

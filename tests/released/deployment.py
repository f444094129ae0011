"""Orchestrators and workers of any version, around one Redis.

`LocalStack` cannot do this, since it starts only today's processes.
"""

from contextlib import ExitStack, contextmanager

import httpx2

from toolrelay.local.environment import isolated_environment
from toolrelay.local.ports import HOST, ReservedPort
from toolrelay.local.process import wait_until_ready
from toolrelay.local.storage import database_in
from toolrelay.testing import OrchestratorProcess, Process

from .releases import TODAY


class Deployment(ExitStack):
    """Each process gets `env`, logs to `folder`, and is killed when the block ends."""

    def __init__(self, folder, env):
        super().__init__()
        self._folder = folder
        self._env = {**isolated_environment(), "PYTHONUNBUFFERED": "1", **env}
        self._waits = True

    @contextmanager
    def not_waiting(self):
        """What is started inside need not be ready yet."""
        self._waits = False
        try:
            yield
        finally:
            self._waits = True

    def orchestrator(self, installation, name, env=None):
        """Today's needs a database, and gets a SQLite file unless the settings name another."""
        if installation == TODAY:
            env = database_in(self._folder) | self._env | (env or {})
        port = ReservedPort()
        self.callback(port.release)
        url = f"http://{HOST}:{port.number}/readyz"
        arguments = ["serve", "--host", HOST, "--port", str(port.number)]
        process = self._start(
            OrchestratorProcess, installation, name, arguments, env, lambda: answers(url)
        )
        process.port = port.number
        return process

    def worker(self, installation, name, *arguments, env=None):
        listed = self._folder / f"{name}.listed"
        env = {"TOOLRELAY_HEALTH_FILE": str(listed), **(env or {})}
        arguments = ["worker", f"--name={name}", *map(str, arguments)]
        return self._start(Process, installation, name, arguments, env, listed.exists)

    def _start(self, kind, installation, name, arguments, env, is_ready):
        # -P keeps the working folder, which holds today's source, off a release's import path.
        command = [str(installation.python), "-P", "-m", "toolrelay", *arguments]
        log, env = self._folder / f"{name}.log", {**self._env, **(env or {})}
        process = kind(name, command, log=log, is_ready=is_ready, env=env)
        self.callback(process.kill)
        if self._waits:
            wait_until_ready([process])
        return process


def answers(url):
    try:
        # Plain HTTP has no use for certificates, and loading them is slow.
        return httpx2.get(url, timeout=1, trust_env=False, verify=False).is_success
    except httpx2.TransportError:
        return False

"""toolrelay's processes under any Python, so that a release can be measured by today's harness."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from toolrelay.testing import RedisServer

from .processes import HOST, ROOT, Child, free_port, is_listening, running

TODAY = Path(sys.executable)


class Orchestrator(NamedTuple):
    url: str
    port: int
    child: Child


class Fleet(ExitStack):
    """A Redis without fsync, and SQLite. The processes run the toolrelay that `python` has."""

    def __init__(self, python: Path, **env: str) -> None:
        super().__init__()
        self._python = python
        self._env = env

    def __enter__(self) -> Self:
        # They work in a folder that holds only the benchmarks, since this repository's root would
        # put today's source on a release's import path.
        self._folder = Path(self.enter_context(TemporaryDirectory()))
        (self._folder / "benchmarks").symlink_to(ROOT / "benchmarks")
        self.redis = self.enter_context(RedisServer(self._folder / "data", {"appendfsync": "no"}))
        return self

    def orchestrator(self, model_url: str | None = None, **env: str) -> Orchestrator:
        port = free_port()
        if model_url:
            env |= {"OPENAI_BASE_URL": model_url, "TOOLRELAY_MODEL": "scripted"}
        child = self._start("serve", "--host", HOST, "--port", str(port), **env)
        child.wait_until(lambda: is_listening(port))
        return Orchestrator(f"http://{HOST}:{port}", port, child)

    def worker(self, module: str, *options: str, **env: str) -> Child:
        listed = self._folder / f"listed-{os.urandom(8).hex()}"
        child = self._start("worker", module, *options, TOOLRELAY_HEALTH_FILE=str(listed), **env)
        child.wait_until(listed.exists)
        return child

    def _start(self, *arguments: str, **env: str) -> Child:
        command = [str(self._python), "-m", "toolrelay", *arguments]
        redis = {"TOOLRELAY_REDIS_URL": self.redis.url, "TOOLRELAY_REDIS_ALLOW_DATA_LOSS": "true"}
        database = {"TOOLRELAY_DATABASE_URL": f"sqlite:///{self._folder}/archive.db"}
        env = {**redis, **database, **self._env, **env}
        return self.enter_context(running(arguments[0], command, env=env, cwd=self._folder))

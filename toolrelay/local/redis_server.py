"""A real Redis on loopback, as durable as the promise needs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self
from urllib.parse import quote

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from .ports import HOST, ReservedPort
from .process import Process, wait_until_ready
from .redis_binary import find_redis

_DEFAULTS = {
    "bind": HOST,
    "maxmemory-policy": "noeviction",
    "appendonly": "yes",
    "appendfsync": "always",
    "save": "",
}


class RedisServer:
    """Keeps its data in `directory`. `config` adds to, or replaces, its redis.conf settings."""

    _process: Process

    def __init__(self, directory: Path | str, config: Mapping[str, str | int] | None = None):
        self._directory = Path(directory).absolute()
        self._config = {**_DEFAULTS, **{name: str(v) for name, v in (config or {}).items()}}

    def __enter__(self) -> Self:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._port = ReservedPort()
        try:
            self._launch()
        except BaseException:
            self._port.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()  # Every write that was answered is in the append-only file already.
        self._port.release()

    @property
    def port(self) -> int:
        return self._port.number

    @property
    def url(self) -> str:
        password = self._config.get("requirepass")
        credentials = f":{quote(password, safe='')}@" if password else ""
        return f"redis://{credentials}{HOST}:{self.port}/0"

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    def kill(self) -> None:
        """End it with SIGKILL."""
        self._process.kill()

    def start(self) -> None:
        """Start it again, on the same port and data, and wait until it has loaded them."""
        if not self.running:
            self._process.kill()  # A child that was rewriting the file may have outlived it.
            self._launch()

    def logs(self) -> str:
        return self._process.logs()

    def _launch(self) -> None:
        command = [str(find_redis()), "--port", str(self.port), "--dir", str(self._directory)]
        for name, value in self._config.items():
            command += [f"--{name}", value]
        log = self._directory / "redis.log"
        self._process = Process("redis", command, log=log, is_ready=self._answers)
        try:
            wait_until_ready([self._process])
        except BaseException:
            self.kill()
            raise

    def _answers(self) -> bool:
        try:
            with Redis.from_url(self.url, socket_timeout=1, retry=Retry(NoBackoff(), 0)) as redis:
                return bool(redis.ping())
        except RedisError:
            return False

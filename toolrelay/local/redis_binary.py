"""Finding a Redis server to run, or fetching one."""

import fcntl
import platform
import re
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from toolrelay.errors import ToolrelayError

from .threads import on_loop

_OLDEST = (7, 0)
_PACKAGE = "redis-server >=7.2,<9"
_INSTALL = "install Redis 7.0 or later (`apt install redis-server`, `brew install redis`)"


def find_redis() -> Path:
    """Redis or Valkey from PATH; failing that, conda-forge's build, kept in the user's cache."""
    for name in ("redis-server", "valkey-server"):
        if (found := shutil.which(name)) and _version(found) >= _OLDEST:
            return Path(found)
    return _fetched(user_cache_path("toolrelay") / f"redis-{platform.machine()}")


@cache
def _version(program: str) -> tuple[int, ...]:
    printed = subprocess.run([program, "--version"], capture_output=True, check=False).stdout
    found = re.search(rb"v=(\d+)\.(\d+)", printed)
    return tuple(map(int, found.groups())) if found else ()


def _fetched(home: Path) -> Path:
    prefix, complete = home / "prefix", home / "complete"
    program = prefix / "bin" / "redis-server"
    if complete.exists() and program.exists():
        return program
    if find_spec("rattler") is None:
        raise ToolrelayError(
            f"No Redis server is on PATH: {_INSTALL}, or let toolrelay fetch one, "
            "with `pip install 'toolrelay[local]'`."
        )
    try:
        home.mkdir(parents=True, exist_ok=True)
        # A conda prefix can't be moved once installed, so a lock and a mark stand in for a rename.
        with (home / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (complete.exists() and program.exists()):
                complete.unlink(missing_ok=True)
                shutil.rmtree(prefix, ignore_errors=True)
                on_loop(_install(prefix, home / "downloads"))
                shutil.rmtree(home / "downloads")
                complete.touch()
    except Exception as error:  # rattler's errors have no common base.
        cause = str(error).partition("\n")[0]
        raise ToolrelayError(
            f"No Redis server is on PATH, and fetching one from conda-forge failed ({cause}): "
            f"{_INSTALL}, or try again."
        ) from None
    return program


async def _install(prefix: Path, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [_PACKAGE],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)

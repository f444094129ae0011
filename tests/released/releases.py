"""The releases that today's toolrelay must stay compatible with, and how to install one.

`python -m tests.released.releases` installs the newest, and prints the path of its Python.
"""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from toolrelay.redis.library import FORMAT

ROOT = Path(__file__).parents[2]


class Release(NamedTuple):
    commit: str
    ledger_format: int


# Oldest first. The data of each must open. Only the last one's programs must work.
RELEASES = [
    Release("7ee86dd", ledger_format=1),
    Release("9dd673b", ledger_format=6),
]

_NEEDED_BY_EXAMPLES = ("openai-agents", "pydantic-ai-slim[mcp,openai]")


class NoHistory(Exception):
    pass


class Installation(NamedTuple):
    """One version of toolrelay, and the Python that imports it."""

    name: str
    python: Path
    source: Path
    ledger_format: int


TODAY = Installation("today", Path(sys.executable), ROOT, FORMAT)


def install(release):
    """Install it from this repository's history, at the versions that it pinned, once."""
    commit = _full_hash(release)
    home = user_cache_path("toolrelay") / "releases" / f"{commit}-{sys.implementation.cache_tag}"
    home.mkdir(parents=True, exist_ok=True)
    source, venv, complete = home / "source", home / "venv", home / "complete"
    python = venv / "bin" / "python"
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete.exists() and python.exists()):
            print(f"Installing {release.commit} into {home}.", file=sys.stderr)
            shutil.rmtree(source, ignore_errors=True)
            source.mkdir()
            _run("tar", "-xC", source, input=_run("git", "-C", ROOT, "archive", commit))
            _run(sys.executable, "-m", "venv", "--clear", venv)
            pip = (python, "-m", "pip", "install", "--quiet")
            more = _NEEDED_BY_EXAMPLES if release == RELEASES[-1] else ()
            _run(*pip, "--constraint", source / "constraints.txt", source, *more)
            complete.touch()
    return Installation(release.commit, python, source, release.ledger_format)


def _full_hash(release):
    try:
        found = _run(
            "git", "-C", ROOT, "rev-parse", "-q", "--verify", f"{release.commit}^{{commit}}"
        )
    except (OSError, subprocess.CalledProcessError):
        raise NoHistory(
            f"The released commit {release.commit} is not in this copy's git history. "
            "Use a full clone, or run `git fetch --unshallow`."
        ) from None
    return found.decode().strip()


def _run(*command, input=None):
    return subprocess.run(command, input=input, stdout=subprocess.PIPE, check=True).stdout


if __name__ == "__main__":
    try:
        print(install(RELEASES[-1]).python)
    except NoHistory as absent:
        sys.exit(str(absent))

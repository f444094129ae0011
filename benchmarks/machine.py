"""The hardware and the versions that a figure belongs to."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from .processes import ROOT
from .results import Machine

_PACKAGES = ("toolrelay", "celery", "redis", "openai", "aiohttp", "uvloop", "temporalio", "dbos")


def this_machine() -> Machine:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Machine(
        cpu=_cpu_name(),
        cores=usable or 1,
        memory_gb=round(psutil.virtual_memory().total / 2**30, 1),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
    )


def package_versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def commit() -> str | None:
    return _printed("git", "-C", str(ROOT), "describe", "--always", "--dirty")


def _cpu_name() -> str:
    if platform.system() == "Darwin":
        return _printed("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def _printed(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None

"""Base images made on this machine, so that the compose tests need no image registry."""

import os
import shutil
import ssl
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

PREFIX = "toolrelay-stand-in"
TARGETS = {
    "PYTHON_IMAGE": "python",
    "REDIS_IMAGE": "redis",
    "POSTGRES_IMAGE": "postgres",
    "HAPROXY_IMAGE": "haproxy",
    "PROMETHEUS_IMAGE": "prometheus",
}


@cache
def build_stand_ins():
    """The variables that select them. Docker's build cache keeps those that have not changed."""
    if subprocess.run(["docker", "inspect", f"{PREFIX}/debian"], capture_output=True).returncode:
        _import_debian()
    with TemporaryDirectory() as context:
        shutil.copy(Path(__file__).with_name("stand-ins.Dockerfile"), f"{context}/Dockerfile")
        shutil.copy(ssl.get_default_verify_paths().cafile, f"{context}/ca-certificates.crt")
        for target in TARGETS.values():
            options = ["--quiet", "--force-rm", f"--target={target}", f"--tag={PREFIX}/{target}"]
            subprocess.run(["docker", "build", *options, context], check=True)
    return {variable: f"{PREFIX}/{target}" for variable, target in TARGETS.items()}


def _import_debian():
    if os.geteuid() or not shutil.which("debootstrap"):
        pytest.exit(
            "The stand-in base images are made with debootstrap, which needs root: install it "
            "(apt-get install debootstrap) and run this once as root. Where images can be "
            "pulled, `make test-compose IMAGES=official` needs neither.",
            returncode=1,
        )
    # Not in /tmp, which is often mounted without devices.
    with TemporaryDirectory(dir="/var/tmp") as folder:
        root, archive = f"{folder}/root", f"{folder}/root.tar"
        subprocess.run(["debootstrap", "--variant=minbase", "bookworm", root], check=True)
        subprocess.run(["tar", "-C", root, "--exclude=*.deb", "-cf", archive, "."], check=True)
        subprocess.run(["docker", "import", archive, f"{PREFIX}/debian"], check=True)

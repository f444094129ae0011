import subprocess
import sys

import pytest

from tests.paths import ROOT
from toolrelay.deployment.packages import own_wheel


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The `bin` of a virtual environment that has toolrelay from a wheel, and Pillow."""
    venv = tmp_path_factory.mktemp("venv")
    name, wheel = own_wheel()
    (venv / name).write_bytes(wheel)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    install = [
        "install",
        "--quiet",
        "--constraint",
        ROOT / "constraints.txt",
        venv / name,
        "pillow",
    ]
    subprocess.run([venv / "bin/pip", *install], check=True)
    return venv / "bin"

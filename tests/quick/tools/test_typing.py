import subprocess
import sys

from tests.paths import ROOT

# Under --strict, an ignore that is not needed is an error, so each one asserts a complaint.
PROGRAM = """
from typing import assert_type
from toolrelay.tools import tool

@tool
def bare(n: int) -> str: return ""

@tool(timeout=5)
async def optioned(n: int) -> bytes: return b""

class Desk:
    @tool(idempotent=True)
    def method(self, n: int) -> float: return 0

async def use() -> None:
    assert_type(bare(1), str)
    assert_type(await optioned(n=1), bytes)
    assert_type(Desk().method(1), float)
    assert_type(Desk.method(Desk(), n=1), float)
    bare("1")  # type: ignore[arg-type]
    Desk().method()  # type: ignore[call-arg]
    tool(timeout="5")  # type: ignore[call-overload]
"""


def test_a_tool_keeps_its_types(tmp_path):
    # Only our own files are read, which takes a fraction of the time.
    options = ["--strict", "--no-site-packages", "--ignore-missing-imports", "--config-file="]
    options += ["--follow-imports=silent", f"--cache-dir={tmp_path}"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "-c", PROGRAM],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout

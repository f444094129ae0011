"""Cut each comparison of a token or a revision out of the Lua, and demand that a test then fails.

The comparisons are found by their text, so a new one is tried without being listed here.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from toolrelay.redis.library import LUA

_VALUE = r"(?:\((?:[^()]|\([^()]*\))*\)(?:\.\w+)*|[\w.]+(?:\[\d\])?)"
_COMPARISON = re.compile(rf"{_VALUE} (==|~=) {_VALUE}")


def mutants():
    """Each is a place, and its file's text with a comparison that takes any two for equal."""
    for path in sorted(LUA.rglob("*.lua")):
        source = path.read_text()
        for found in _COMPARISON.finditer(source):
            if re.search("token|revision|stamp", found[0]):
                always = "true" if found[1] == "==" else "false"
                line = source.count("\n", 0, found.start()) + 1
                text = source[: found.start()] + always + source[found.end() :]
                yield path.relative_to(LUA), f"{line}: {found[0]}", text


def run_tests(path=None, text=None):
    """The name of the first test that fails, or None."""
    with TemporaryDirectory() as folder:
        copy = shutil.copytree(LUA, Path(folder, "lua"))
        if path:
            (copy / path).write_text(text)
        tests = Path(__file__).with_name("test_fencing.py")
        ended = subprocess.run(
            [sys.executable, "-m", "pytest", "-qx", "-rfE", "-p", "no:cacheprovider", tests],
            env={**os.environ, "LEDGER_LUA": str(copy)},
            capture_output=True,
            text=True,
        )
    if ended.returncode not in (0, 1):
        sys.exit(ended.stdout + ended.stderr)
    failed = re.search(r"^(?:FAILED|ERROR) \S+::(\w+)", ended.stdout, re.MULTILINE)
    return failed and failed[1]


def main():
    if failed := run_tests():
        sys.exit(f"FAILED: {failed} fails with nothing cut out.")
    cuts = list(mutants())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(lambda cut: run_tests(cut[0], cut[2]), cuts))
    for (path, place, _), failed in zip(cuts, failures, strict=True):
        print(f"{path}:{place}\n    {failed or 'NO TEST FAILED'}")
    if not cuts or not all(failures):
        sys.exit("FAILED: add a test to test_fencing.py for each check that has none.")
    print(f"Passed: a test fails without any one of the {len(cuts)} checks.")


if __name__ == "__main__":
    main()

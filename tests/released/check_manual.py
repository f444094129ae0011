"""The programs in the last release's README, guides and tutorial run on today's package.

The release has tests that cut those programs out of its pages and run them. They are run here in a
folder that has the release's pages and examples, and none of its source.
"""

import shutil
import subprocess

import pytest

from tests.released.releases import TODAY
from toolrelay.local.environment import isolated_environment

pytestmark = pytest.mark.timeout(900)

# By test file, the tests that run a program. The others only check the pages' links and file names.
PROGRAM_TESTS = {
    "test_docs.py": "guide or readmes_program",
    "test_document_desk.py": "not tutorial_shows",
}


@pytest.mark.parametrize("name", PROGRAM_TESTS)
def test_its_documented_programs_work(last_release, name, tmp_path):
    for folder in ("docs", "examples"):
        shutil.copytree(last_release.source / folder, tmp_path / folder)
    (tmp_path / "tests").mkdir()
    for file in ("README.md", "tests/docs.py", f"tests/{name}"):
        shutil.copy(last_release.source / file, tmp_path / file)
    (tmp_path / "tests/__init__.py").touch()

    done = subprocess.run(
        [TODAY.python, "-m", "pytest", "-rs", f"tests/{name}", "-k", PROGRAM_TESTS[name]],
        cwd=tmp_path,
        env=isolated_environment(),
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    if "SKIPPED" in done.stdout:
        pytest.skip(done.stdout[done.stdout.index("SKIPPED") :])

"""The tutorial's steps in Docker, in a fresh folder. Only `make test-compose` runs this."""

import re
import shutil

import pytest

from tests.compose.project import on_the_volume, own_project
from tests.docs import ROOT, read_page
from tests.waiting import wait_for

pytestmark = pytest.mark.timeout(1800)

PAGE = read_page("docs/tutorial.md")
PLACE_FOR_PROGRAMS = "COPY requirements.txt .\n"


def shown(start, kind="sh"):
    """The tutorial's first block of this kind that starts so."""
    blocks = re.findall(rf"^```{kind}\n(.*?)^```", PAGE, re.M | re.S)
    return next(block for block in blocks if block.startswith(start))


def add_to_dockerfile(project, lines):
    dockerfile = (project.folder / "Dockerfile").read_text()
    project.write("Dockerfile", dockerfile.replace(PLACE_FOR_PROGRAMS, lines + PLACE_FOR_PROGRAMS))


@pytest.fixture(scope="module")
def project(tmp_path_factory, installed):
    folder = tmp_path_factory.mktemp("desk")
    shutil.copytree(ROOT / "examples/document_desk", folder, dirs_exist_ok=True)
    with own_project(folder, installed) as project:
        project.shell("python make_scans.py\n" + shown("python clerk.py").splitlines()[1])
        project.shell(shown("toolrelay init"))
        add_to_dockerfile(project, shown("RUN apt-get update", "dockerfile"))
        project.compose("build", "worker")  # Without BuildKit, each service would build it all.
        project.shell(shown("docker compose up"))
        yield project


def test_a_claim_is_paid(project):
    project.shell("yes | python submit.py acme claim.pdf")
    assert (project.folder / "expenses.png").exists()
    assert on_the_volume(project, "grep -c acme bank.db") == "1"


def test_a_long_claim_gets_a_second_worker(project):
    with project.started(shown("toolrelay scale")), project.client() as client:
        project.shell(shown('toolrelay run "What does this claim come to?" --file long-claim.pdf'))
        wait_for(lambda: client.get_queue("ocr").capacity == 2, timeout=120, interval=1)


def test_the_failing_tool_is_mended_by_a_deploy_and_a_retry(project):
    project.shell(re.search(r"^\$ (toolrelay run .* language=deu)$", PAGE, re.M)[1])
    add_to_dockerfile(project, shown("RUN apt-get install", "dockerfile"))
    with project.started(shown("toolrelay deploy")) as deploy:
        on_trial = next(line for line in deploy.stdout if "is on trial" in line)
        project.shell(on_trial.partition("To skip that: ")[2])
        assert "Every worker runs" in deploy.communicate()[0]
    project.shell(shown("toolrelay retry"))
    with project.client() as client:

        def statuses():
            calls = client.calls(tool="read_page", customer="initech").calls
            return sorted(call.status for call in calls)

        wait_for(lambda: statuses() == 3 * ["failed"] + 3 * ["succeeded"], timeout=120, interval=1)

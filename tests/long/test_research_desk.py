"""examples/research_desk, with a real Chromium and the real MiniLM."""

import json
import runpy
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from huggingface_hub import hf_hub_download

from tests.paths import ROOT
from tests.waiting import wait_for
from toolrelay.testing import LocalStack, ScriptedModel

pytestmark = pytest.mark.timeout(600)

DESK = ROOT / "examples/research_desk"
QUESTIONS = {
    "Bees: How do they survive the cold?": "keep warm",
    "Tides: Can they be used for power?": "electricity",
    "Bread: Why does it get bigger before baking?": "yeast",
    "Volcanoes: Did an eruption ever change the climate?": "Tambora",
}


@pytest.fixture(scope="module")
def requested():
    return []


@pytest.fixture(scope="module")
def stack(requested):
    if not shutil.which("chromium"):
        pytest.skip("The research desk needs chromium.")
    try:
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError:
        pytest.skip("The research desk needs its model from Hugging Face.")
    library = runpy.run_path(str(DESK / "library.py"))
    library["Library"].log_message = lambda handler, *_: requested.append(handler.path)
    with library["server"]() as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        env = {"DESK_SITE": f"http://127.0.0.1:{site.server_port}", "DESK_PAUSE": "0.1"}
        model = ScriptedModel(runpy.run_path(str(DESK / "researcher.py"))["script"])
        with LocalStack(DESK / "ranking.py", model=model, env=env) as stack:
            yield stack
        site.shutdown()


def ask(stack, question, **options):
    return stack.client.run(question, tools=["*"], **options)


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_conversations_browse_on_two_workers_and_start_again_when_one_is_killed(stack):
    workers = {name: stack.start_worker(DESK / "browsing.py", name=name) for name in ("a", "b")}
    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda question: ask(stack, question), QUESTIONS))
    for run, word in zip(runs, QUESTIONS.values(), strict=True):
        assert word in run.output
    assert {run.calls[0].attempts[0].worker for run in runs} == {"a", "b"}

    victim = workers.pop(runs[0].calls[0].attempts[0].worker)
    programs = psutil.Process(victim.pid).children(recursive=True)
    assert any("chromium" in program.name() for program in programs)
    victim.signal(signal.SIGKILL)
    again = ask(stack, "Bees: How do they give directions?", previous_run_id=runs[0].id)
    assert (again.calls[0].error.type, "dancing" in again.output) == ("session_lost", True)

    [other] = workers.values()
    programs += psutil.Process(other.pid).children(recursive=True)
    assert other.stop() == 0
    wait_for(lambda: not any(map(is_alive, programs)))


def test_the_search_of_the_back_issues_goes_on_from_its_checkpoint_after_a_deploy(stack, requested):
    workers = {worker.name: worker for worker in (stack.workers[0], stack.start_worker())}
    run = stack.client.start("Back issues: What is so full of gas that it floats?", tools=["*"])
    wait_for(lambda: "/issues/3" in requested)
    old = workers.pop(stack.client.get_run(run.id).calls[0].attempts[0].worker)
    [new] = workers.values()
    assert old.stop() == 0
    run = stack.client.wait(run.id)
    assert "Pumice" in json.loads(run.output)["text"]
    assert [attempt.worker for attempt in run.calls[0].attempts] == [old.name, new.name]
    assert (requested.count("/issues/0"), requested.count("/issues/99")) == (1, 1)

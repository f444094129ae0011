"""The benchmark harness runs, and would notice a system that cheats. No time is judged here."""

import asyncio
import subprocess
import sys
from contextlib import aclosing
from xml.etree import ElementTree

import pytest

from benchmarks.compare import compare, ratios
from benchmarks.model_server import ModelServer, script
from benchmarks.processes import ROOT
from benchmarks.report import BEGIN, END, write_report
from benchmarks.results import Entry, Figure, Results
from benchmarks.stack import toolrelay_stack
from benchmarks.systems import limit, relay
from benchmarks.systems.agent import Model, converse
from benchmarks.systems.site import Job
from benchmarks.workload import REALISTIC, BenchmarkError, Plan, WrongAnswer, checked_run, mirrored
from toolrelay.testing import ScriptedModel


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    saved = tmp_path_factory.mktemp("bench") / "results.json"
    arguments = [
        "compare",
        "--only",
        "toolrelay",
        "limit",
        "--repeats",
        "1",
        "--size",
        "0.01",
        "--json",
    ]
    subprocess.run([sys.executable, "-m", "benchmarks", *arguments, saved], cwd=ROOT, check=True)
    return Results.model_validate_json(saved.read_text())


def test_the_comparison_measures_toolrelay_and_the_limit(results):
    section = results.sittings["compare"].section
    ours, plain = section.entries

    [figure] = section.figures
    assert figure.samples == [ours.calls_per_second[0] / plain.calls_per_second[0]]
    cpu = section.cpu_ms_per_call["toolrelay"]
    assert set(cpu) == {"caller", "orchestrator", "worker", "redis", "model"}
    assert cpu["worker"][0] > 0
    assert {"Python", "redis-server", "celery"} <= set(section.versions)


def test_the_report_replaces_only_its_region(results, tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(f"Before.\n{BEGIN}\nStale.\n{END}\nAfter.\n")

    write_report(results, page)
    once = page.read_text()
    write_report(results, page)

    assert page.read_text() == once
    assert once.startswith(f"Before.\n{BEGIN}\n")
    assert once.endswith(f"{END}\nAfter.\n")
    assert "Stale." not in once
    assert "--size 0.01" in once
    chart = ElementTree.parse(tmp_path / "images" / "comparison.svg")
    assert "toolrelay" in chart.getroot().itertext()


def test_the_report_leaves_a_page_without_marks_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"{BEGIN}\nMine.")
    with pytest.raises(BenchmarkError, match="needs a line"):
        write_report(Results(), page)
    assert page.read_text() == f"{BEGIN}\nMine."


def test_ratios_are_taken_within_each_repeat():
    def entry(name, rates, latencies):
        return Entry(
            name=name, title=name, settings={}, calls_per_second=rates, alone_p50_ms=latencies
        )

    ours = entry("toolrelay", [900, 290, 290], [90, 6, 6])
    throughput, latency = ratios([ours, entry("celery", [100] * 3, [10] * 3)])
    assert (throughput.samples, latency.samples) == ([9, 2.9, 2.9], [9, 0.6, 0.6])


def test_a_bound_is_judged_by_the_median_of_the_repeats():
    assert Figure(name="", unit="", samples=[9, 2, 2], at_least=3).met is False
    assert Figure(name="", unit="", samples=[9, 2, 2], at_most=3).met is True


def test_the_answer_depends_on_each_of_the_twelve_results():
    async def run(model, spoiled):
        places = iter(range(Plan().calls))

        async def tools(texts):
            return [text if next(places) == spoiled else mirrored(text) for text in texts]

        await checked_run(lambda question: converse(question, model.reply, tools))

    async def main(url):
        async with aclosing(Model(url)) as model:
            await run(model, spoiled=None)
            for spoiled in range(12):
                with pytest.raises(WrongAnswer):
                    await run(model, spoiled)

    with ScriptedModel(script) as server:
        asyncio.run(main(server.url))


def test_a_realistic_run_asks_the_same_of_toolrelay_and_of_its_peers():
    async def run(system, address, model):
        job = Job("", 0, address, model.url, {"python_client": 0}, REALISTIC)
        async with system.connect(job) as ask:
            await checked_run(ask, REALISTIC)
        return model.requests[-1]

    with (
        ScriptedModel(script) as model,
        toolrelay_stack(model.url, fsync=False, more_tools=["benchmarks.unused_tools"]) as stack,
    ):
        ours = asyncio.run(run(relay, stack.url, model))
        theirs = asyncio.run(run(limit, "", model))

    for body in (ours, theirs):
        results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        assert (len(body["tools"]), body["stream"]) == (30, True)
        assert len(body["messages"][0]["content"]) == 20_000
        assert list(map(len, results)) == [4000] * 40


def test_a_wrong_answer_stops_the_comparison():
    with ScriptedModel(["I skipped the tools."]) as server:
        model = ModelServer(server.url, pid=0)
        with pytest.raises(BenchmarkError, match=r"WrongAnswer: .*I skipped the tools"):
            compare(model, ["limit"], repeats=1, size=0.01, changes={})

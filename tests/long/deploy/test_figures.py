"""One known mix of outcomes, on three workers and two orchestrators, seen in every way there is."""

import asyncio
import json
import math
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.docs import read_page
from tests.quick.deploy.prometheus import DEPLOY, needs, prometheus
from tests.waiting import wait_for
from toolrelay import Client, tool
from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall

KEY = "an-operators-key-for-the-figures"
ODD_ERROR = 'Odd"\\\nup 1'
ODD_MODEL = 'm"} 1\n\\é'

# Of two rounds of `make_mix`.
BY_STATUS = {
    "hang": {"timed_out": 2},
    "stranded": {"expired": 2},
    "pay": {"succeeded": 10, "tool_error": 4, "failed": 6, "invalid": 2},
    "meet": {"succeeded": 6},
    "mail": {"succeeded": 4},
    "refund": {"denied": 2, "cancelled": 2},
    "(unknown)": {"invalid": 4},
}
CALLS = {name: sum(statuses.values()) for name, statuses in BY_STATUS.items()}
FAILURE_RATES = {"hang": 1, "stranded": 1, "pay": 0.3, "meet": 0, "mail": 0}
PAY_ERRORS = {"ConnectionError": 4, ODD_ERROR: 2}


@tool(queue="unserved", queue_timeout=0.3)
def stranded() -> None:
    """Have no worker."""


def script(request):
    if request.question == "Refuse.":
        return RawReply({"error": {"message": "No."}}, status=400)
    return "Paid." if request.turn else ToolCall("pay", {"outcome": "paid"})


def make_mix(one, other, folder):
    customers = (f"{folder.name}-{n}" for n in count())  # So that no call repeats another.

    def call(client, *calls):
        functions = [{"name": name, "arguments": json.dumps(values)} for name, values in calls]
        items = [
            {"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)
        ]
        return client.call_tools(items, tools=["*"], customer=next(customers))

    def pay(*outcomes):
        return [("pay", {"outcome": outcome}) for outcome in outcomes]

    call(one, *[("meet", {"folder": str(folder)})] * 3)
    call(one, *pay("paid", "paid", "busy", "declined", "unreachable"), ("pay", {}))
    call(other, *pay("paid", "declined", "unreachable", "odd"), ("hang", {}), ("stranded", {}))
    call(one, ("mail", {}), ("mail", {}), (f"made_up_{folder.name}", {}), ("also_made_up", {}))
    other.deny(call(one, ("refund", {})).calls[0].id)
    one.cancel_call(call(other, ("refund", {})).calls[0].id)
    other.run("Pay.", tools=["pay"])
    one.run("Refuse.", tools=["pay"], model=ODD_MODEL)
    wait_for(lambda: all(run.ended for run in one.runs().runs))


async def publish(redis_url, spec):
    async with Ledger(Settings(redis_url=redis_url)) as ledger:
        await ledger.catalog.publish([spec])


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Prometheus starts between two rounds, so that it sees every counter rise."""
    env = {"TOOLRELAY_API_KEY": KEY, **storage_in(tmp_path_factory.mktemp("storage"))}
    with ExitStack() as held:
        stack = held.enter_context(
            LocalStack(model=ScriptedModel(script), orchestrators=2, env=env)
        )
        urls = [orchestrator.url for orchestrator in stack.orchestrators]
        clients = [held.enter_context(Client(url, api_key=KEY)) for url in urls]
        for _ in range(3):
            stack.start_worker(Path(__file__).with_name("mix_tools.py"), concurrency=1)
        asyncio.run(publish(stack.redis_url, stranded.spec))
        make_mix(*clients, tmp_path_factory.mktemp("round"))

        query, targets = None, [url.removeprefix("http://") for url in urls]
        if shutil.which("prometheus"):
            query = held.enter_context(prometheus(tmp_path_factory.mktemp("prom"), targets, KEY))
            wait_for(lambda: len(query("toolrelay_open_runs")) == 2, interval=0.2)
        make_mix(*clients, tmp_path_factory.mktemp("round"))
        # The archive's figures change until it has every run.
        wait_for(lambda: not counted(scrape(urls[0]), "archive_waiting_runs"), interval=0.2)
        clients[0].pause("unused")
        fleet = SimpleNamespace(urls=urls, clients=clients, targets=targets)
        if query:
            # On a busy machine a scrape may time out, so ask about a moment at which neither had.
            def settled():
                at = time.time() - 3
                return len(query("toolrelay_tool_paused == 1", at)) == 2 and at

            fleet.query = partial(query, at=wait_for(settled, interval=0.2))
        yield fleet


def scrape(url):
    answer = httpx2.get(f"{url}/metrics", headers={"Authorization": f"Bearer {KEY}"}, timeout=60)
    assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
    return answer.text


def samples(text, name, *labels):
    return {
        tuple(sample.labels[label] for label in labels): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"toolrelay_{name}"
    }


def counted(text, name, *labels):
    return {key: value for key, value in samples(text, name, *labels).items() if value}


def stats_command(url, *options):
    env = {"TOOLRELAY_URL": url, "TOOLRELAY_API_KEY": KEY, "TOOLRELAY_ENV_FILE": "/dev/null"}
    command = [sys.executable, "-m", "toolrelay", "stats", "--window=15m", *options]
    return subprocess.check_output(command, env={**env, "COLUMNS": "160"}, text=True)


def test_the_api_gives_the_mix_from_either_orchestrator(fleet):
    for client in fleet.clients:
        stats = {entry.name: entry for entry in client.stats(window=900) if entry.calls}
        assert {name: entry.by_status for name, entry in stats.items()} == BY_STATUS
        assert {name: entry.calls for name, entry in stats.items()} == CALLS
        assert {name: entry.failure_rate for name, entry in stats.items()} == {
            name: FAILURE_RATES.get(name) for name in BY_STATUS
        }
        assert list(stats)[:3] == ["hang", "stranded", "pay"]
        assert stats["pay"].by_error == PAY_ERRORS
        assert (stats["pay"].retries, stats["mail"].deduplicated) == (2, 2)
    assert len({call.attempts[0].worker for call in client.calls(tool="meet").calls}) == 3


def test_the_metrics_give_the_mix_and_are_the_same_from_either_orchestrator(fleet):
    text, other = map(scrape, fleet.urls)
    # An alert may start between the two.
    assert len({re.sub(r"(?m)^toolrelay_alert{.*\n", "", each) for each in (text, other)}) == 1
    assert counted(text, "calls_total", "tool", "status") == {
        (name, status): count for name in BY_STATUS for status, count in BY_STATUS[name].items()
    }
    errors = counted(text, "call_errors_total", "tool", "error_type")
    assert {kind: count for (name, kind), count in errors.items() if name == "pay"} == PAY_ERRORS
    assert counted(text, "call_retries_total", "tool") == {("pay",): 2}
    assert counted(text, "calls_deduplicated_total", "tool") == {("mail",): 2}
    assert counted(text, "runs_total", "status") == {("completed",): 14, ("failed",): 2}
    assert counted(text, "calls_in_doubt") == {(): 2}
    assert counted(text, "tool_paused", "tool") == {("unused",): 1}
    assert samples(text, "queue_workers", "queue") == {("default",): 3, ("unserved",): 0}
    assert counted(text, "model_duration_seconds_count", "model") == {("scripted",): 4}
    assert counted(text, "model_errors_total", "model") == {(ODD_MODEL,): 2}
    assert "secret-in-a-message" not in text
    assert "made_up" not in text


def test_the_histograms_and_token_counts_agree_with_the_records(fleet):
    text, client = scrape(fleet.urls[0]), fleet.clients[0]
    attempts = [attempt for call in client.calls(tool="hang").calls for attempt in call.attempts]
    times = [(attempt.ended_at - attempt.started_at).total_seconds() for attempt in attempts]
    buckets = samples(text, "attempt_duration_seconds_bucket", "tool", "le")
    bounds = {float(bound): count for (name, bound), count in buckets.items() if name == "hang"}
    assert bounds == {bound: sum(seconds <= bound for seconds in times) for bound in bounds}
    assert (bounds[0.001], bounds[math.inf]) == (0, 2)
    total = samples(text, "attempt_duration_seconds_sum", "tool")["hang",]
    assert total == pytest.approx(sum(times))

    used = Counter()
    for run in client.runs().runs:
        used.update(prompt=run.usage.prompt_tokens, completion=run.usage.completion_tokens)
    assert counted(text, "model_tokens_total", "kind") == {(k,): n for k, n in used.items()}


def test_a_tool_that_was_never_called_has_its_series_at_zero(fleet):
    assert samples(scrape(fleet.urls[0]), "calls_total", "tool", "status")["unused", "failed"] == 0


def test_the_command_gives_the_mix_as_json_and_as_a_table(fleet):
    tools = json.loads(stats_command(fleet.urls[0], "--json"))["tools"]
    assert {entry["name"]: entry["by_status"] for entry in tools if entry["calls"]} == BY_STATUS

    table = stats_command(fleet.urls[1])
    rows = re.findall(r"^(\S+) +([1-9]\d*) +([\d.]+%|-) ", table, re.M)
    shown = {1: "100%", 0.3: "30%", 0: "0%", None: "-"}
    assert {name: (int(calls), rate) for name, calls, rate in rows} == {
        name: (CALLS[name], shown[FAILURE_RATES.get(name)]) for name in CALLS
    }
    assert "4 ConnectionError" in table


def test_the_page_gives_the_mix(fleet):
    with httpx2.Client(base_url=fleet.urls[1], timeout=60, follow_redirects=True) as browser:
        browser.post("/sign-in", data={"key": KEY}, headers={"Origin": fleet.urls[1]})
        page = browser.get("/", params={"window": 900}).raise_for_status().text

    shown = {}
    for name, row in re.findall(r'<tr id="tool-([^"]+)"(.*?)</tr>', page, re.S):
        cells = re.findall(r"<td[^>]*>(.*?)</td>", row, re.S)
        rate, calls = (re.sub(r"<[^>]*>", "", cell).strip() for cell in cells[1:3])
        shown[name] = (int(calls), float(rate[:-1]) / 100 if rate.endswith("%") else None)
    assert shown == {"unused": (0, None)} | {
        name: (CALLS[name], FAILURE_RATES.get(name)) for name in CALLS
    }
    assert "2 calls in doubt" in page


def test_the_guide_lists_every_metric(fleet):
    served = re.findall(r"^# TYPE (\w+)", scrape(fleet.urls[0]), re.M)
    guide = read_page("docs/reference/monitoring.md")
    table = guide.partition("| Labels | Metrics |")[2].partition("\n\n")[0]
    cells = re.findall(r"([^|]+)\|$", table, re.M)
    listed = re.findall(r"`(\w+)`", " ".join(cells))
    assert sorted(served) == sorted(f"toolrelay_{name}" for name in listed)


@needs("promtool")
def test_promtool_finds_no_fault_with_the_metrics(fleet):
    subprocess.run(
        ["promtool", "check", "metrics"], input=scrape(fleet.urls[0]).encode(), check=True
    )


GRAFANA = json.loads((DEPLOY / "grafana/dashboards/toolrelay.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in GRAFANA["panels"]
    for target in panel.get("targets", ())
}


def filled_in(query, instance=".*"):
    query = query.replace('job="$job"', f'job="toolrelay", instance=~"{instance}"')
    query = re.sub(r"\$(tool|queue)", ".*", query)
    return re.sub(r"\$__(range|rate_interval)", "15m", query)


@needs("prometheus")
class TestInPrometheus:
    @pytest.mark.parametrize("panel", sorted(QUERIES.keys() - {"Orchestrators A"}))
    def test_a_grafana_query_has_data_and_counts_nothing_twice(self, fleet, panel):
        both, one, other = (
            fleet.query(filled_in(QUERIES[panel], instance)) for instance in (".*", *fleet.targets)
        )
        assert both
        assert all(map(math.isfinite, both.values()))
        assert both.keys() == one.keys() == other.keys()
        if "histogram_quantile" not in QUERIES[panel]:  # A quantile is the same when doubled.
            # The two are scraped at different moments, so rate() extrapolates each differently.
            alone = {labels: max(one[labels], other[labels]) for labels in both}
            assert both == pytest.approx(alone, rel=0.4)

    def test_grafanas_gauges_are_exact(self, fleet):
        def value(panel):
            return sorted(fleet.query(filled_in(QUERIES[f"{panel} A"])).values())

        assert (value("Orchestrators"), value("In doubt"), value("Workers")) == ([2], [2], [0, 3])

    def test_grafanas_variables_have_values(self, fleet):
        found = {}
        for variable in GRAFANA["templating"]["list"]:
            if asked := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
                series = fleet.query(filled_in(asked[1]))
                found[variable["name"]] = {dict(labels)[asked[2]] for labels in series}
        assert found == {
            "job": {"toolrelay"},
            "tool": {*BY_STATUS, "unused"},
            "queue": {"default", "unserved"},
        }

    def test_odd_names_arrive_as_they_are(self, fleet):
        series = fleet.query("toolrelay_call_errors_total or toolrelay_model_errors_total")
        labels = set().union(*series)
        assert {("error_type", ODD_ERROR), ("model", ODD_MODEL)} <= labels

    def test_the_rules_read_metrics_that_exist_and_see_the_mix(self, fleet):
        rules = (DEPLOY / "prometheus/alerts.yml").read_text()
        for name in set(re.findall(r"(?<!:)\btoolrelay_\w+", rules)):
            wait_for(partial(fleet.query, name, at=""), interval=0.2)
        firing = 'ALERTS{alertname="ToolrelayNewError", tool="pay", alertstate="firing"}'
        wait_for(lambda: fleet.query(firing, at=""), interval=0.2)
        ratio = 'job_tool:toolrelay_call_failures:ratio_rate5m{tool="pay"}'
        about = [pytest.approx(0.3, abs=0.05)]
        wait_for(lambda: [*fleet.query(ratio, at="").values()] == about, interval=0.2)


def test_every_metric_in_grafana_and_the_rules_is_read_through_max():
    """Prometheus cannot show this of a figure that is zero here."""
    through_max = r"max(?: by \([\w, ]+\) )?\((?:rate\(|increase\(|max_over_time\()?toolrelay_\w+"
    for text in (*QUERIES.values(), (DEPLOY / "prometheus/alerts.yml").read_text()):
        assert not re.search(r"(?<!:)\btoolrelay_\w+", re.sub(through_max, "", text)), text

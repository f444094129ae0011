"""From `stats` to an error group, and on to how its retries ended."""

import json
import re
import shlex

import pytest

from tests.waiting import wait_for
from toolrelay.testing import LocalStack

TOOLS = '''
from pathlib import Path
from toolrelay import tool

@tool(idempotent=True, max_attempts=1)
def ship(order: int) -> str:
    """Ship an order."""
    if order < 0 or not Path(__file__).with_name("mended").exists():
        raise RuntimeError("No label \\x1b[2J")
    return "shipped"
'''


@pytest.fixture
def client(tmp_path, monkeypatch):
    (module := tmp_path / "shipping.py").write_text(TOOLS)
    with LocalStack(module) as stack:
        monkeypatch.setenv("TOOLRELAY_URL", stack.url)
        yield stack.client


def ship(client, orders):
    functions = [{"name": "ship", "arguments": json.dumps({"order": n})} for n in orders]
    calls = [{"id": f"c{n}", "function": function} for n, function in enumerate(functions)]
    return client.call_tools(calls, tools=["ship"]).calls


def test_stats_names_the_alerts_that_are_firing(cli, client):
    assert "alert" not in cli("stats").out
    assert json.loads(cli("stats", "--json").out)["alerts"] == []
    ship(client, range(30))
    wait_for(lambda: "ToolrelayToolFailing" in [a.name for a in client.alerts()], 120, interval=1)
    for options in ([], ["--by", "worker"]):
        assert re.match("Firing: .*ToolrelayToolFailing", cli("stats", *options).out)
    assert "ship" in [alert["tool"] for alert in json.loads(cli("stats", "--json").out)["alerts"]]


def test_errors_shows_the_group_of_an_id_that_it_listed(cli, client):
    ship(client, [1, 2])
    id = re.search(r"err_\w+", cli("errors").out)[0]
    done = cli("errors", id)
    assert (done.code, "\x1b" in done.out) == (0, False)
    for said in ("2 calls", '"order": ', "raise RuntimeError("):
        assert said in done.out
    assert f"toolrelay retry --error-group {id}" in done.err
    assert json.loads(cli("errors", id, "--json").out)["count"] == 2

    assert cli("errors", id, "--since", "1h").code == 2
    assert "No worker offers" in cli("errors", "--tool", "shpi").err
    assert "No worker offers" not in cli("errors", "--tool", "ship", "--since", "2999-01-01").err
    unknown = cli("errors", "ship")
    assert (unknown.code, "no such error group" in unknown.err) == (1, True)


def test_a_bulk_retry_says_how_its_own_calls_ended(cli, client, tmp_path):
    def retry(*options):
        return cli("retry", "--tool", "ship", "--failed", "--since", "1h", "--yes", *options)

    ship(client, [-1, 1])
    listed = cli(*shlex.split(re.search("toolrelay (calls .*)", retry().err)[1])).out
    assert (listed.count("ship("), listed.count("a retry")) == (2, 2)
    wait_for(lambda: len(client.calls(failed=True).calls) == 4)

    for first in range(2, 252, 50):  # More than a page.
        ship(client, range(first, first + 50))
    (tmp_path / "mended").touch()
    done = retry("--wait")
    assert done.code == 1
    assert done.out.startswith("Retried 252 calls\n251 succeeded, 1 failed\n")
    assert re.findall(r"ship\(.*\)", done.out) == ["ship(order=-1)"]

    assert json.loads(retry("--wait", "--json").out)["by_status"] == {"failed": 1}
    nothing = retry("--wait", "--customer", "nobody")
    assert (nothing.code, nothing.out) == (0, "Retried 0 calls\n")

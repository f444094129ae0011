"""Cached tools on two real workers."""

import json
import secrets
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest

from tests.paths import ROOT
from tests.waiting import wait_for
from toolrelay.testing import LocalStack


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "16")
        self.end_headers()
        self.wfile.write(b"x" + secrets.token_hex(8).encode()[:15])


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    servers = tmp_path_factory.mktemp("cache") / "mcp.json"
    options = {"idempotent": True, "cache": {"seconds": 600}}
    server = {"command": sys.executable, "args": [str(ROOT / "tests/quick/tools/mcp/server.py")]}
    server["env"] = {"FOLDER": str(servers.parent)}
    servers.write_text(json.dumps({"mcpServers": {"mcp": server | {"toolrelay": options}}}))
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        env = {"CACHED_SERVICE_URL": f"http://127.0.0.1:{service.server_port}/"}
        tools = Path(__file__).with_name("cache_tools.py")
        with LocalStack(tools, servers, workers=2, env=env) as stack:
            yield stack
        service.shutdown()


def start(stack, tool, arguments, count=1, **fields):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    calls = [{"id": f"call_{n}", "function": function} for n in range(count)]
    return stack.client.call_tools(calls, tools=[tool], max_wait=0, **fields)


def calls_of(stack, *runs):
    return [call for run in runs for call in stack.client.wait(run.id, max_wait=120).calls]


def test_a_thousand_equal_calls_at_once_run_the_tool_once(stack, tmp_path):
    journal = tmp_path / "journal"
    arguments = {"journal": str(journal)}
    runs = [start(stack, "shared", arguments, 100, customer=f"c{n}") for n in range(10)]
    wait_for(lambda: [q.demand for q in stack.client.queues()] == [1], 120, interval=0.2)
    journal.with_suffix(".open").touch()

    calls = calls_of(stack, *runs)
    assert len(journal.read_text().split()) == 1
    assert Counter((call.status, call.cached) for call in calls) == {
        ("succeeded", True): 999,
        ("succeeded", False): 1,
    }
    assert len({call.content for call in calls}) == 1
    stats = next(each for each in stack.client.stats() if each.name == "shared")
    assert (stats.calls, stats.cached, stats.by_status) == (1000, 999, {"succeeded": 1})
    page = httpx2.get(f"{stack.url}/tools/shared").text
    assert "Cache hit rate" in page
    assert "999 of 1,000 calls did not run" in page
    assert 'calls_cached_total{tool="shared"} 999' in httpx2.get(f"{stack.url}/metrics").text


def test_no_customer_gets_anothers_result(stack, tmp_path):
    (tmp_path / "journal.open").touch()
    askers = [
        {"customer": "ana"},
        {"customer": "ben"},
        {"customer": "ana", "context": {"team": 1}},
        {"customer": "ana", "secrets": {"token": "the first of her tokens"}},
        {"customer": "ana", "secrets": {"token": "the second of her tokens"}},
    ]
    arguments = {"journal": str(tmp_path / "journal")}
    runs = [start(stack, "own", arguments, 5, **asker) for asker in askers * 2]
    results = [{call.content for call in calls_of(stack, run)} for run in runs]
    assert results[:5] == results[5:]
    assert len(set().union(*results)) == len((tmp_path / "journal").read_text().split()) == 5
    assert [json.loads(*own)["for"] for own in results[:2]] == ["ana", "ben"]


@pytest.mark.parametrize(("tool", "arguments"), [("service", {}), ("hidden", {})])
def test_other_kinds_of_tool_have_a_cache_too(stack, tool, arguments):
    first, hit, other = (
        calls_of(stack, start(stack, tool, arguments, customer=customer))[0]
        for customer in ("ana", "ana", "ben")
    )
    assert [call.cached for call in (first, hit, other)] == [False, True, False]
    assert (hit.status, hit.result, hit.content) == ("succeeded", first.result, first.content)


def test_equal_calls_in_batches_run_once(stack):
    runs = [start(stack, "embed", {"text": text}, 10) for text in "abcabc"]
    calls = calls_of(stack, *runs)
    assert [call.result[0] for call in calls] == [call.arguments["text"] for call in calls]
    assert len({call.result for call in calls}) == sum(not call.cached for call in calls) == 3

"""The last release's client, command line and examples work against today's server.

A program that imports toolrelay must also work once today's package is installed in its place.
"""

import json
import re
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.released.deployment import answers
from tests.released.releases import TODAY
from tests.released.shop import KEY, PROGRAMS, Shop, question
from tests.waiting import wait_for
from toolrelay.local.environment import isolated_environment
from toolrelay.local.ports import HOST, ReservedPort
from toolrelay.local.process import wait_until_ready
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack, Process

pytestmark = pytest.mark.timeout(900)

# What each prints, and the calls that it has the workers make.
EXAMPLES = {
    "run.py": (r"Paris is .* Tokyo is .*= 391", ["calculate", "get_weather", "get_weather"]),
    "approval.py": (r"Cancel ORD-1002 .*ORD-1002 is cancelled", ["cancel_order"]),
    "openai_client.py": (r"ORD-1001 .* is shipped.*trace run_", ["get_order"]),
    "openai_streaming.py": (r"= 391\.\n\([1-9]\d+ tokens\)", ["calculate"]),
    "mcp_client.py": (r"get_weather.*% Writing .*Report on sales", ["build_report"]),
    "pydantic_ai_agent.py": (r"ORD-1001 .* is shipped", ["get_order"]),
    "openai_agents_sdk.py": (r"Paris.*391", ["calculate", "get_weather"]),
    "own_loop_chat.py": (r"Paris is .*= 391", ["calculate", "get_weather"]),
    "own_loop_responses.py": (r"^call_1 gave 391\n$", ["calculate"]),
}
# These start a stack of their own, so it is today's package that they must run on.
EXAMPLES_WITH_A_STACK = {
    "background_tool.py": r"^It is on its way\.\nScene .*launch\.mp4\n$",
    "http_service.py": r'3 kg: succeeded: {"euros": ?10}\n50 kg: tool_error: .*At most 30 kg',
}


def run(installation, *arguments, folder, env=None, code=0, stdin=""):
    done = subprocess.run(
        [installation.python, "-P", *arguments],
        cwd=folder,
        env=isolated_environment() | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Today's processes: their API, and the settings with which a client finds them."""
    folder = tmp_path_factory.mktemp("shop")
    with Shop(folder, storage_in(folder)) as shop:
        orchestrator = shop.orchestrator(TODAY, "orchestrator")
        shop.shop_worker(TODAY, "later", queues="later,slow").stop()
        shop.shop_worker(TODAY, "worker")
        yield shop.api(orchestrator), {"TOOLRELAY_URL": orchestrator.url, "TOOLRELAY_API_KEY": KEY}


@pytest.fixture(params=["its own", "today's"])
def package(request, last_release):
    return last_release if request.param == "its own" else TODAY


def test_every_method_of_its_clients_works(package, shop, tmp_path):
    _, env = shop
    unused = run(package, PROGRAMS / "use_client.py", folder=tmp_path, env=env).split()
    assert package is TODAY or unused == []


def test_every_command_that_is_a_client_works(package, shop, tmp_path):
    api, env = shop
    used = {"demo", "dev", "serve", "worker", "publish", "migrate"}  # These are no clients.

    def toolrelay(*arguments, code=0):
        used.add(arguments[0])
        return run(package, "-m", "toolrelay", *arguments, folder=tmp_path, env=env, code=code)

    def awaiting_approval():
        call = api.start_call("refund", {"label": "more"})
        return api.call_when(call, status="awaiting_approval")["id"]

    assert toolrelay("run", question(["pay", {"label": "cli"}])) == "Saw 1 results.\n"
    assert 'label="cli"' in toolrelay("trace")
    assert api.read("/v1/runs")["runs"][0]["id"] in toolrelay("runs")

    asked = json.loads(toolrelay("run", question(["refund", {"label": "x"}]), "--json", code=4))
    toolrelay("approve", approved := asked["calls"][0]["id"], "--set", "label=edited")
    assert api.ended_call(approved)["result"]["did"] == "edited"
    assert "edited" in toolrelay("calls", approved)
    assert json.loads(toolrelay("retry", approved, "--json"))["retry_of"] == approved
    toolrelay("deny", denied := awaiting_approval())
    toolrelay("cancel", cancelled := awaiting_approval())
    assert [api.ended_call(id)["status"] for id in (denied, cancelled)] == ["denied", "cancelled"]
    doubt = api.call("hurry", {})["id"]
    toolrelay("resolve", doubt, "--did-not-happen")
    assert api.ended_call(doubt)["resolution"]["happened"] is False

    assert json.loads(toolrelay("pause", "ship", "--json"))["paused"]
    assert not json.loads(toolrelay("resume", "ship", "--json"))["paused"]
    toolrelay("forget", queue := "later" if package is TODAY else "slow")
    assert queue not in [each["name"] for each in api.read("/v1/queues")["queues"]]
    assert "refund" in toolrelay("tools")
    assert "hurry" in toolrelay("stats")
    assert "redis" in toolrelay("doctor").lower()

    (tmp_path / "notes.txt").write_text("quiet")
    notes = json.loads(toolrelay("upload", "notes.txt", "--json"))["id"]
    shouting = question(["shout", {"label": "cli", "document": notes}])
    shouted = json.loads(toolrelay("run", shouting, "--file", notes, "--json"))["id"]
    toolrelay("download", shouted)
    assert (tmp_path / "loud.txt").read_text() == "QUIET"
    assert toolrelay("fork", shouted, "2") == "Saw 1 results.\n"

    asking = api.call_when(api.start_call("choose", {}), status="awaiting_input")["id"]
    toolrelay("answer", asking, "Savings")
    job = api.call_when(api.start_call("render", {"label": "cli"}), waiting_for="completion")["id"]
    toolrelay("complete", job, "--result", "7")
    assert [api.ended_call(id)["result"] for id in (asking, job)] == ["Savings", 7]

    wait_for(lambda: asking in str(api.read("/v1/audit?action=answer")))
    assert asking in toolrelay("audit", "--csv")
    assert "hurry" in toolrelay("usage", "--by", "tool", "--csv")
    toolrelay("erase", "--run", shouted, "--yes")
    assert api.get(f"/v1/runs/{shouted}").status_code == 404

    if package is not TODAY:
        listed = re.findall(r"^  ([a-z]+) ", toolrelay("--help"), re.MULTILINE)
        assert used - {"--help"} == set(listed)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Today's demo tools, and its scripted model as the compose file starts it."""
    folder, port = tmp_path_factory.mktemp("demo"), ReservedPort()
    url = f"http://{HOST}:{port.number}/v1"
    command = ["-m", "toolrelay.demo.script", "--host", HOST, "--port", str(port.number)]
    env = {"OPENAI_BASE_URL": url, "TOOLRELAY_MODEL": "scripted", "TOOLRELAY_API_KEY": KEY}
    database = {"TOOLRELAY_DEMO_DB": str(folder / "shop.db")}
    with ExitStack() as cleanup:
        cleanup.callback(port.release)
        model = Process(
            "model",
            [str(TODAY.python), *command],
            log=folder / "model.log",
            is_ready=lambda: answers(f"{url}/models"),
        )
        cleanup.callback(model.kill)
        wait_until_ready([model])
        stack = cleanup.enter_context(LocalStack("toolrelay.demo.tools", env=env | database))
        yield stack.client, env | {"TOOLRELAY_URL": stack.url}


class ResponsesModel(BaseHTTPRequestHandler):
    """Calls the first tool on offer, and then says what came back."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        match body["input"]:
            case [*_, {"type": "function_call_output", "call_id": call_id, "output": result}]:
                text = {"type": "output_text", "text": f"{call_id} gave {result}"}
                item = {"type": "message", "role": "assistant", "content": [text]}
            case _:
                call = {"name": body["tools"][0]["name"], "arguments": '{"expression": "17 * 23"}'}
                item = {"type": "function_call", "call_id": "call_1", **call}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"output": [item]}).encode())


@pytest.fixture(scope="module")
def responses_url():
    with HTTPServer((HOST, 0), ResponsesModel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}/v1"
        server.shutdown()


@pytest.mark.parametrize("name", EXAMPLES)
def test_its_example_gets_an_answer_from_todays_workers(
    last_release, demo, responses_url, name, tmp_path
):
    (client, env), (expected, tools) = demo, EXAMPLES[name]
    env = env | {"OPENAI_API_KEY": "none", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    if "responses" in name:
        env["OPENAI_BASE_URL"] = responses_url
    example = last_release.source / "examples" / name
    imports_toolrelay = re.search(r"^(from|import) toolrelay", example.read_text(), re.MULTILINE)
    package = TODAY if imports_toolrelay else last_release
    earlier = {call.id for call in client.calls().calls}

    printed = run(package, example, folder=tmp_path, env=env, stdin="y")

    assert re.search(expected, printed, re.DOTALL)
    calls = [call for call in client.calls().calls if call.id not in earlier]
    assert sorted((call.tool, call.status) for call in calls) == [(t, "succeeded") for t in tools]


@pytest.mark.parametrize("name", EXAMPLES_WITH_A_STACK)
def test_its_example_runs_on_todays_package(last_release, name, tmp_path):
    printed = run(TODAY, last_release.source / "examples" / name, folder=tmp_path)
    assert re.search(EXAMPLES_WITH_A_STACK[name], printed, re.DOTALL)


def test_every_one_of_its_examples_is_run(last_release):
    programs = {path.name for path in last_release.source.glob("examples/*.py")}
    assert programs == {*EXAMPLES, *EXAMPLES_WITH_A_STACK}

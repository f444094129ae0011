"""Each program in examples/, on the demo's tools and scripted model."""

import io
import json
import re
import runpy
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.paths import ROOT
from toolrelay.demo.script import script
from toolrelay.testing import LocalStack, ScriptedModel

EXAMPLES = ROOT / "examples"
KEY = "s3cret-0123456789-examples"
# What each prints, and the calls that it has the workers make.
ON_THE_DEMO = {
    "run.py": (r"Paris is .* Tokyo is .*= 391", ["calculate", "get_weather", "get_weather"]),
    "approval.py": (r"Cancel ORD-1002 .*ORD-1002 is cancelled", ["cancel_order"]),
    "openai_client.py": (r"ORD-1001 .* is shipped.*trace run_", ["get_order"]),
    "openai_streaming.py": (r"= 391\.\n\([1-9]\d+ tokens\)", ["calculate"]),
    "mcp_client.py": (r"get_weather.*% Writing .*Report on sales", ["build_report"]),
    "mcp_tasks.py": (r"Report on sales", ["build_report"]),
    "pydantic_ai_agent.py": (r"ORD-1001 .* is shipped", ["get_order"]),
    "openai_agents_sdk.py": (r"Paris.*391", ["calculate", "get_weather"]),
    "own_loop_chat.py": (r"Paris is .*= 391", ["calculate", "get_weather"]),
    "own_loop_responses.py": (r"^call_1 gave 391\n$", ["calculate"]),
}
ALONE = {
    "background_tool.py": r"^It is on its way\.\nScene .*launch\.mp4\n$",
    "web_chat.py": r"^I am on it\.\n.*Sales in 2025: 42 kettles\nYou said: Bye\n$",
    "http_service.py": r'3 kg: succeeded: {"euros": ?10}\n50 kg: tool_error: .*At most 30 kg',
}


class ResponsesModel(BaseHTTPRequestHandler):
    """Thinks and calls the first tool; then says what came back."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        match body["input"]:
            case [_, {"type": "reasoning"}, {"type": "function_call"}, answer]:
                assert answer["type"] == "function_call_output"
                said = f"{answer['call_id']} gave {answer['output']}"
                content = [{"type": "output_text", "text": said, "annotations": []}]
                output = [{"type": "message", "id": "m", "role": "assistant", "content": content}]
            case _:
                call = {"name": body["tools"][0]["name"], "arguments": '{"expression": "17 * 23"}'}
                output = [
                    {"type": "reasoning", "id": "rs_1", "summary": []},
                    {"type": "function_call", "id": "fc_1", "call_id": "call_1", **call},
                ]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"id": "r", "object": "response", "output": output}).encode())


@pytest.fixture(scope="module")
def responses_url():
    with HTTPServer(("127.0.0.1", 0), ResponsesModel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    database = tmp_path_factory.mktemp("demo") / "shop.db"
    env = {"TOOLRELAY_API_KEY": KEY, "TOOLRELAY_DEMO_DB": str(database)}
    model = ScriptedModel(script)
    with LocalStack("toolrelay.demo.tools", model=model, env=env) as stack:
        yield stack, model


@pytest.mark.parametrize("name", ON_THE_DEMO)
def test_an_example_gets_its_answer_from_the_workers(
    name, demo, responses_url, monkeypatch, capsys
):
    (stack, model), (printed, tools) = demo, ON_THE_DEMO[name]
    env = {
        "TOOLRELAY_URL": stack.url,
        "TOOLRELAY_API_KEY": KEY,
        "TOOLRELAY_MODEL": "scripted",
        "OPENAI_BASE_URL": responses_url if "responses" in name else model.url,
        "OPENAI_API_KEY": "none",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    earlier = {call.id for call in stack.client.calls().calls}

    runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    assert re.search(printed, capsys.readouterr().out, re.DOTALL)
    calls = [call for call in stack.client.calls().calls if call.id not in earlier]
    assert sorted(call.tool for call in calls) == tools
    assert {call.status for call in calls} == {"succeeded"}


@pytest.mark.parametrize("name", ALONE)
def test_an_example_with_its_own_tool_runs_alone(name, tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert re.search(ALONE[name], done.stdout, re.DOTALL)


def test_every_example_is_run_here_and_is_in_the_index():
    programs = {path.name for path in EXAMPLES.glob("*.py")}
    assert programs == {*ON_THE_DEMO, *ALONE}
    assert programs == set(re.findall(r"\]\((\w+\.py)\)", (EXAMPLES / "README.md").read_text()))

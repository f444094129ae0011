"""A fleet in which each marker has been given every chance to get out."""

import base64
import json
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx2
import uvicorn
from mcp import types
from mcp.server import Server

from tests.receiver import receiver
from tests.waiting import wait_for
from toolrelay import Client
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall

# Only letters and digits, so that a search finds a marker however the text around it is escaped.
SECRET, HEADER = "5ecretmarker0001", "headermarker0002"
PROMPT, EXCEPTION = "promptmarker0003", "exceptionmarker0004"
TOKEN = f'Bearer {SECRET}/+"é'

KEYS = {
    "run": 'tenant = "shop"\nscopes = ["run"]',
    "customer": 'tenant = "shop"\nscopes = ["run", "approve"]\ncustomer = "ana"',
    "approve": 'tenant = "shop"\nscopes = ["approve"]',
    "erase": 'tenant = "shop"\nscopes = ["erase", "approve"]',
    "monitor": 'tenant = "ops"\nscopes = ["monitor"]',
    "unsigned": 'tenant = "club"\nscopes = ["run"]',
    "bank": 'tenant = "bank"\nscopes = ["run", "approve"]',
    "operate": 'tenant = "ops"\nscopes = ["operate"]',
}
WEBHOOK_SECRETS = {
    name: f"whsec_{base64.b64encode(name.encode() * 12).decode()}" for name in ("run", "bank")
}
ENDING = [
    *("returns", "returns_much", "renders", "declines", "logs", "returns_late"),
    *("raises", "raises_in_the_background", "fails_to_render", "fails_in_a_hook"),
    *("http_200", "http_400", "http_500", "mcp_echo", "mcp_refuse"),
]


def key(name):
    return f"{name}-0123456789abcdef"


def script(request):
    """A question is the tools to call, a list for each turn."""
    if request.body["model"] == "fragile":
        error = {"error": {"message": f"Could not process: {request.question}"}}
        return RawReply(error, status=500, headers={"retry-after": "600"})
    turns = json.loads(request.question) if request.question.startswith("[") else []
    if request.turn >= len(turns):
        return f"Done: {request.results}"
    task = {"task": json.dumps([["returns", "raises"], ["asks"]])}
    return [ToolCall(name, task if name == "delegates" else {}) for name in turns[request.turn]]


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps({"token": self.headers["authorization"].split()[1]}).encode()
        self.send_response(int(self.path[1:]))
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def mcp_server():
    async def list_tools(context, params):
        tools = [types.Tool(name=n, input_schema={"type": "object"}) for n in ("echo", "refuse")]
        return types.ListToolsResult(tools=tools)

    async def call_tool(context, params):
        said = context.request.headers["authorization"]
        return types.CallToolResult(
            content=[types.TextContent(text=said)],
            structured_content={"token": said.split()[1]},
            is_error=params.name == "refuse",
        )

    app = Server("echo", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
    config = uvicorn.Config(
        app, host="127.0.0.1", port=0, log_config=None, timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    try:
        wait_for(lambda: server.started)
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/mcp"
    finally:
        server.should_exit = True
        thread.join()


def settings(folder):
    keys = "".join(
        f'[[keys]]\nname = "{name}"\nkey = "{key(name)}"\n{rest}\n'
        + (f'webhook_secret = "{WEBHOOK_SECRETS[name]}"\n' if name in WEBHOOK_SECRETS else "")
        for name, rest in KEYS.items()
    )
    (folder / "keys.toml").write_text(keys)
    (folder / "models.toml").write_text("[models.scripted]\n[models.fragile]\n")
    return storage_in(folder) | {
        "TOOLRELAY_KEYS_FILE": str(folder / "keys.toml"),
        "TOOLRELAY_MODELS_FILE": str(folder / "models.toml"),
        "TOOLRELAY_WEBHOOK_HOSTS": "127.0.0.1",
        "TOOLRELAY_MAX_RESULT_BYTES": "2048",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
        "LEAK_EXCEPTION": EXCEPTION,
        "LEAK_HEADER": HEADER,
    }


@contextmanager
def planted(folder):
    with ExitStack() as held:
        webhook_url, webhooks = held.enter_context(receiver())
        collector, spans = held.enter_context(receiver())
        env = settings(folder) | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
            "LEAK_SERVICE": held.enter_context(service()),
            "LEAK_MCP": held.enter_context(mcp_server()),
        }
        model = ScriptedModel(script)
        tools = Path(__file__).with_name("tools.py")
        stack = held.enter_context(LocalStack(tools, model=model, env=env))
        scene = SimpleNamespace(
            stack=stack,
            folder=folder,
            model=model,
            webhook_url=webhook_url,
            webhooks=webhooks,
            spans=spans,
            http=held.enter_context(httpx2.Client(base_url=stack.url, timeout=60)),
            clients={n: held.enter_context(Client(stack.url, api_key=key(n))) for n in KEYS},
        )
        _run_the_tools(scene)
        _take_a_model_down(scene)
        yield scene


def _run_the_tools(scene):
    shop = scene.clients["run"]
    options = {"tools": ["*"], "customer": "ana", "secrets": {"token": TOKEN}}

    def start(*turns):
        return shop.start(json.dumps(turns), webhook_url=scene.webhook_url, **options).id

    ended, job = start(ENDING, ["raises"]), start(["starts_a_job", "starts_a_job"])
    # A run that has a call in doubt stays in Redis, so this one is for the archive.
    start(["returns", "returns_much", "renders", "declines", "http_200", "fails_in_a_hook"])
    waiting = start(["previews", "asks", "delegates"])

    def jobs():
        calls = shop.get_run(job).calls
        return [call.waiting_for for call in calls] == ["completion"] * 2 and calls

    done, failed = (f"/v1/calls/{call.id}/complete" for call in wait_for(jobs))
    reports = {done: {"result": {"token": TOKEN}}, failed: {"error": TOKEN, "happened": False}}
    headers = {"Authorization": f"Bearer {key('run')}"}
    for _ in range(2):  # The second time, the run has ended and its secrets are gone.
        for path, report in reports.items():
            scene.http.post(path, json=report, headers=headers).raise_for_status()
        shop.wait(job)
    wait_for(lambda: len(shop.get_run(waiting).awaiting) == 3)
    wait_for(lambda: all(call.ended for call in shop.wait(ended).calls))
    scene.ended, scene.waiting = ended, waiting


def _take_a_model_down(scene):
    bank, shop = scene.clients["bank"], scene.clients["run"]
    for _ in range(3):
        run = bank.start(PROMPT, tools=[], model="fragile")
        wait_for(lambda run=run: bank.get_run(run.id).waiting_because)
    scene.held_up = shop.start("Hello", tools=[], model="fragile", customer="ana").id
    wait_for(lambda: shop.get_run(scene.held_up).waiting_because)

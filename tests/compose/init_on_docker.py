"""`toolrelay init`, `scale` and `deploy` in an empty folder. Only `make test-compose` runs this.

The tests share one project, in order.
"""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import httpx2
import pytest

from tests.compose.project import docker, documented, inspect, on_the_volume, own_project
from tests.waiting import wait_for

pytestmark = pytest.mark.timeout(1800)

TOOLS = '''
import asyncio
from pathlib import Path

from PIL import Image

from toolrelay import tool

@tool(idempotent=True)
def edition() -> str:
    """Say which code this is."""
    return EDITION

@tool(queue="slow")
async def render(name: str) -> int:
    """Render something, and return when the test says so."""
    with Path("/data/rendered").open("a") as rendered:
        rendered.write(name + "\\n")
    while not Path(f"/data/{name}.go").exists():
        await asyncio.sleep(0.1)
    return Image.new("L", (3, 3)).width
'''
RECEIVER = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(204)
        self.end_headers()

HTTPServer(("", 80), Receiver).serve_forever()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, installed):
    with own_project(tmp_path_factory.mktemp("project"), installed) as project:
        write_tools(project, "'first'")
        project.shell("toolrelay init tools.py")
        project.compose("build", "worker")  # Without BuildKit, each service would build it all.
        project.shell("docker compose up -d")
        yield project


@pytest.fixture
def client(project):
    with project.client() as client:
        yield client


def write_tools(project, edition):
    project.write("tools.py", TOOLS.replace("EDITION", edition))


def start(client, tool, *each):
    functions = [{"name": tool, "arguments": json.dumps(arguments)} for arguments in each]
    calls = [{"id": f"c{n}", "function": function} for n, function in enumerate(functions)]
    return client.call_tools(calls, tools=[tool], max_wait=0).id


def edition(client):
    return client.wait(start(client, "edition", {})).calls[0]


@contextmanager
def steady_calls(client):
    """Gives the list to which each call is added once it has ended."""
    calls, enough = [], Event()

    def keep_calling():
        while not enough.wait(0.05):
            calls.append(edition(client))

    with ThreadPoolExecutor() as threads:
        calling = threads.submit(keep_calling)
        try:
            yield calls
        finally:
            enough.set()
        calling.result()


def test_two_commands_give_a_keyed_fleet_that_runs_the_tool(project, client):
    project.up()
    assert edition(client).result == "first"
    assert httpx2.get(f"{project.url}/v1/runs").status_code == 401
    assert "edition" in project.shell("toolrelay tools")


def test_a_tool_reaches_no_secret_no_database_and_no_one_elses_calls(project):
    project.assert_workers_are_shut_out()
    assert ".env" not in project.compose("exec", "-T", "worker", "ls", "-A", "/app").split()


def test_a_new_password_works_and_a_misspelt_setting_is_reported(project, client):
    before = client.runs().runs
    settings = "POSTGRES_PASSWORD=another\nTOOLRELAY_APIKEY=x\nTOOLRELAY_ALERT_URLS=http://pager\n"
    project.write(".env", (project.folder / ".env").read_text() + settings)
    build = {"context": ".", "target": "toolrelay", "args": ["PYTHON_IMAGE"]}
    services = {
        "pager": {"build": build, "command": ["python", "-c", RECEIVER], "init": True},
        "worker-slow": {"command": "toolrelay worker tools.py --queues slow --concurrency 2"},
    }
    project.write("docker-compose.override.yml", json.dumps({"services": services}))
    project.compose("up", "--detach")
    project.wait_until_healthy()
    assert client.runs().runs == before
    checks = {check.name: check for check in client.doctor()}
    assert checks["database"].status == "ok"
    assert "Did you mean TOOLRELAY_API_KEY?" in checks["settings"].detail


def test_it_scales_from_none_to_four_and_back_and_loses_no_slow_call(project, client):
    def size():
        return len(project.containers("worker-slow"))

    names = [f"page{n}" for n in range(10)]
    with project.started("toolrelay scale slow --min 0 --max 4 --down-after 3") as scale:
        wait_for(lambda: size() == 0, timeout=120, interval=1)
        runs = [start(client, "render", {"name": name}) for name in names]
        wait_for(lambda: client.get_queue("slow").running == 8, timeout=300, interval=1)
        assert size() == 4

        # One call is left on each of two workers. One worker would do, so one of them must drain.
        running = [call for call in client.calls(tool="render").calls if call.attempts]
        held = list({c.attempts[0].worker: c.arguments["name"] for c in running}.values())[:2]
        on_the_volume(project, "touch " + " ".join(f"{n}.go" for n in names if n not in held))

        def states():
            return sorted(w.state for w in client.workers() if w.queues == ["slow"])

        wait_for(lambda: states() == ["active", "draining"], timeout=300, interval=1)
        assert client.get_queue("slow").running == 2
        on_the_volume(project, "touch " + " ".join(f"{name}.go" for name in held))
        wait_for(lambda: not project.compose("ps", "-aq", "worker-slow"), timeout=300, interval=1)
        scale.send_signal(signal.SIGINT)
        said = scale.communicate()[0]
    assert scale.returncode == 0
    assert "going up from 0" in said
    assert {client.wait(run).calls[0].result for run in runs} == {3}
    assert sorted(on_the_volume(project, "cat rendered").split()) == names


def test_a_good_build_takes_over_with_no_failed_call(project, client):
    (orchestrator,) = project.containers("orchestrator")
    write_tools(project, "'second'")
    with steady_calls(client) as calls:
        said = project.shell("toolrelay deploy")
    assert "is on trial" in said
    assert {(call.result, len(call.attempts)) for call in calls} == {("first", 1), ("second", 1)}
    (build,) = client.builds()
    assert (build.state, build.workers, edition(client).result) == ("active", 2, "second")
    assert project.containers("orchestrator") == [orchestrator]

    workers = project.containers("worker", "worker-slow")
    project.shell("toolrelay deploy && docker compose up -d")
    assert project.containers("worker", "worker-slow") == workers


def test_a_bad_build_is_rolled_back_by_itself_and_an_alert_arrives(project, client):
    workers = project.containers("worker", "worker-slow")
    write_tools(project, "1 / 0")
    with steady_calls(client) as calls, project.started("toolrelay deploy") as deploy:
        said = deploy.communicate()[0]
    assert (deploy.returncode, "was withdrawn" in said) == (1, True), said
    (bad,) = {each.build for call in calls for each in call.attempts if each.outcome == "failed"}
    assert {call.result for call in calls} == {"second"}
    alerts = [
        json.loads(line) for line in docker("logs", *project.containers("pager")).splitlines()
    ]
    assert any(alert["type"] == "alert.firing" and bad in alert["text"] for alert in alerts)
    assert_is_as_before(project, workers)


def test_a_build_that_cannot_start_is_rolled_back_with_its_log(project):
    workers = project.containers("worker", "worker-slow")
    project.write("tools.py", "import stripe")
    with project.started("toolrelay deploy") as deploy:
        said = deploy.communicate()[0]
    assert (deploy.returncode, "No module named 'stripe'" in said) == (1, True), said
    assert_is_as_before(project, workers)


def test_scale_starts_no_worker_with_settings_that_were_rolled_back(project):
    workers = project.containers("worker", "worker-slow")
    write_tools(project, "'second'")
    good = (project.folder / (override := "docker-compose.override.yml")).read_text()
    project.write(override, good.replace("tools.py", "missing.py"))
    try:
        with project.started("toolrelay deploy") as deploy:
            said = deploy.communicate()[0]
        assert (deploy.returncode, "Rolled back" in said) == (1, True), said
        with project.started("toolrelay scale slow --min 2") as scale:
            said = next(line for line in scale.stdout if "Leaving" in line or "going" in line)
        assert "settings that are not deployed" in said
    finally:
        project.write(override, good)
    assert_is_as_before(project, workers)


def test_an_interrupted_deploy_leaves_the_old_workers(project, client):
    workers = project.containers("worker", "worker-slow")
    write_tools(project, "'third'")
    with project.started("toolrelay deploy") as deploy:
        assert any("is on trial" in line for line in deploy.stdout)
        deploy.send_signal(signal.SIGINT)
        assert "Rolling back" in deploy.communicate()[0]
    wait_for(lambda: project.containers("worker", "worker-slow") == workers, 120, interval=1)
    assert edition(client).result == "second"


def test_a_backup_brings_back_the_runs_of_a_lost_volume(project, client):
    before = client.runs().runs
    project.shell(documented("Back up."))
    project.compose("down", "--volumes")
    project.shell(documented("Restore."))
    project.up()
    assert client.runs().runs == before
    assert edition(client).result == "second"


def assert_is_as_before(project, workers):
    """Also that a worker that starts later gets the image that runs."""
    assert set(project.compose("ps", "-aq", "worker", "worker-slow").split()) == {
        inspect(worker)["Id"] for worker in workers
    }
    for worker in map(inspect, workers):
        assert inspect(worker["Config"]["Image"])["Id"] == worker["Image"]

"""The real Dockerfile and compose file on a Docker engine. Only `make test-compose` runs this.

Starting containers is slow, so the tests share one project, in order. Each fixture takes it one
step further along a user's way: as it comes, then with their tools, then with their `.env`.
"""

import json
import os
import re
import secrets
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from dotenv import dotenv_values

from tests.compose.project import (
    Project,
    base_images,
    built_project,
    docker,
    documented,
    health,
    inspect,
    on_the_volume,
)
from tests.docs import ROOT
from tests.released.releases import RELEASES, NoHistory, install
from tests.waiting import wait_for
from toolrelay import Client

pytestmark = pytest.mark.timeout(1800)

KEY = secrets.token_hex(32)
CUSTOMER = {"customer_id": "C-1"}
OWN_DOCKERFILE = """
USER root
COPY requirements.txt .
RUN pip install --no-cache-dir -c /opt/toolrelay/constraints.txt -r requirements.txt
COPY . .
USER 10001
"""
OWN_SERVICES = {
    "worker": {"build": "./my-tools", "command": "toolrelay worker billing.py"},
    "worker-slow": {"deploy": {"replicas": 0}},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with built_project(tmp_path_factory.mktemp("project")) as project:
        project.up()
        yield project


@pytest.fixture
def client(project):
    with project.client() as client:
        yield client


@pytest.fixture(scope="module")
def own_tools(project):
    """On top of the repository's image, as the last release's guide has it."""
    image = inspect(project.containers("orchestrator")[0])["Config"]["Image"]
    project.write("my-tools/Dockerfile", f"FROM {image}\n{OWN_DOCKERFILE}")
    project.write("my-tools/requirements.txt", "inflection\n")
    project.write("my-tools/billing.py", Path(__file__).with_name("billing.py").read_text())
    project.write("docker-compose.override.yml", json.dumps({"services": OWN_SERVICES}))
    project.compose("build", "worker")
    project.up("--scale=worker=2")


@pytest.fixture(scope="module")
def dot_env(project, own_tools):
    """`.env.example` with each line switched on, and the blanks filled in."""
    model = f"{project.name}-their-model"
    blanks = {
        "OPENAI_BASE_URL": f"http://{model}:8089/v1",
        "OPENAI_API_KEY": "the-models-key",
        "TOOLRELAY_API_KEY": KEY,
        "REDIS_PASSWORD": secrets.token_hex(32),
        "POSTGRES_PASSWORD": secrets.token_hex(32),
        "GRAFANA_PASSWORD": secrets.token_hex(32),
    }
    example = (project.folder / ".env.example").read_text()
    lines = re.findall(r"^#(\w+)=(.*)", example, re.M)
    project.write(".env", "".join(f"{name}={blanks.get(name, text)}\n" for name, text in lines))
    project.compose("down")
    services = set(project.compose("config", "--services").split())
    if os.environ.get("IMAGES") != "official":
        services.remove("grafana")  # Debian has none.
    project.up("--scale=orchestrator=2", "--scale=worker=1", *services)
    assert project.containers("scripted-model") == []
    project.compose("run", "--detach", f"--name={model}", "scripted-model")
    wait_for(lambda: health(model) == "healthy", interval=1)
    yield
    docker("rm", "--force", model)


def start(client, tool, count=1, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    calls = [{"id": f"c{n}", "type": "function", "function": function} for n in range(count)]
    return client.call_tools(calls, tools=[tool], max_wait=0).id


def call_of(client, run_id):
    return client.get_run(run_id).calls[0]


def holder(project, client, run_id, order):
    """The container in which the run's call has had its effect, and still runs."""
    wait_for(lambda: effects(project, order), interval=0.5)
    return call_of(client, run_id).attempts[-1].worker.partition("-")[0]


def effects(project, order):
    return on_the_volume(project, f"cat {order}.effects || true").count("done")


def test_with_no_env_file_it_answers_from_the_example_tools(client):
    run = client.run("Look up ORD-1001 and build a report on sales.", tools=["*"], context=CUSTOMER)
    assert {(call.tool, call.queue, call.status) for call in run.calls} == {
        ("get_order", "default", "succeeded"),
        ("build_report", "slow", "succeeded"),
    }
    assert "is shipped" in run.output
    assert {check.status for check in client.doctor()} == {"ok"}


def test_only_the_api_is_published_and_only_on_loopback(project):
    bindings = [
        f"http://{binding['HostIp']}:{binding['HostPort']}"
        for container in project.containers()
        for port in inspect(container)["NetworkSettings"]["Ports"].values()
        for binding in port or ()
    ]
    assert bindings == [project.url]


def test_the_image_is_not_root_and_has_no_local_extra(project):
    (container,) = project.containers("orchestrator")
    assert docker("exec", container, "id", "-u") == "10001"
    packages = docker("exec", container, "pip", "list", "--format=freeze").split()
    names = {package.partition("==")[0] for package in packages}
    assert {"toolrelay", "py-rattler", "pytest"} & names == {"toolrelay"}


def test_it_has_a_key_and_passwords_from_its_first_start_and_says_how_to_sign_in(project):
    how = "docker compose exec orchestrator cat /secrets/api-key"
    assert how in project.compose("logs", "setup")
    assert how in httpx2.get(project.url, follow_redirects=True).text
    assert len(project.shell(how.replace("exec", "exec -T"))) == 64
    ping = "REDISCLI_AUTH=toolrelay redis-cli ping"
    assert "NOAUTH" in project.compose("exec", "-T", "redis", "sh", "-c", ping)
    assert "get_order" in project.compose("exec", "-T", "orchestrator", "toolrelay", "tools")
    project.assert_workers_are_shut_out()


def test_the_proxy_passes_on_events_while_the_run_goes_on(client):
    run_id = start(client, "build_report", topic="sales", seconds=300)
    for event in client.events(run_id):
        if event.type == "call.started":
            client.cancel_run(run_id)
    assert client.get_run(run_id).status == "cancelled"


def test_four_slow_workers_all_take_calls(project, client):
    run_id = start(client, "build_report", count=16, topic="sales", seconds=300)
    wait_for(lambda: client.get_queue("slow").running == 4, interval=0.5)
    assert client.get_queue("slow").demand == 16
    project.up("--scale=worker-slow=4")
    wait_for(lambda: client.get_queue("slow").running == 16, interval=0.5)
    workers = {call.attempts[0].worker for call in client.get_run(run_id).calls}
    assert {worker.partition("-")[0] for worker in workers} == set(
        project.containers("worker-slow")
    )
    assert len(workers) == 4
    client.cancel_run(run_id)


def test_three_orchestrators_serve_one_address(project, client):
    project.up("--scale=orchestrator=3")
    containers = project.containers("orchestrator")
    assert len(containers) == 3

    def all_have_served():
        assert client.run("What is 17 * 23?", tools=["*"]).output == "17 * 23 = 391."
        logs = project.compose("logs", "orchestrator")
        return len(set(re.findall(r"^(\S+) .*run\.created", logs, re.M))) == 3

    wait_for(all_have_served, timeout=120)
    docker("stop", *containers[:2])
    with project.client(max_retries=0) as impatient:
        assert impatient.run("What is 6 * 7?", tools=["*"]).output == "6 * 7 = 42."


def test_with_no_orchestrator_the_proxy_says_so(project):
    project.compose("stop", "orchestrator")
    answer = httpx2.get(f"{project.url}/v1/tools", timeout=60)
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
    assert "No orchestrator" in answer.json()["detail"]
    project.compose("up", "--detach")
    wait_for(lambda: httpx2.get(f"{project.url}/readyz", timeout=60).is_success, interval=0.5)


@pytest.mark.usefixtures("own_tools")
class TestWithTheirOwnTools:
    def test_a_stopped_container_finishes_its_call_first(self, project, client):
        run_id = start(client, "charge", order="stopped_order")
        container = holder(project, client, run_id, "stopped_order")
        with subprocess.Popen(["docker", "stop", container]):
            wait_for(lambda: any(container in name for name in draining(client)), interval=0.2)
            on_the_volume(project, "touch stopped_order.go")
        assert client.wait(run_id).calls[0].result == "Stopped Order"
        assert inspect(container)["State"]["ExitCode"] == 0
        project.up("--scale=worker=2")

    def test_scaling_from_three_workers_to_one_cuts_no_slow_call_off(self, project, client):
        project.up("--scale=worker=3")
        runs = {f"scaled{n}": start(client, "charge", order=f"scaled{n}") for n in range(6)}
        assert len({holder(project, client, id, order) for order, id in runs.items()}) == 3
        with ThreadPoolExecutor() as threads:
            scaling = threads.submit(project.compose, "up", "--detach", "--scale=worker=1")
            wait_for(lambda: draining(client), interval=0.5)
            time.sleep(50)  # Longer than any usual stop period.
            on_the_volume(project, "touch " + " ".join(f"{order}.go" for order in runs))
            scaling.result()
        calls = [client.wait(id).calls[0] for id in runs.values()]
        assert {(call.status, len(call.attempts)) for call in calls} == {("succeeded", 1)}
        project.up("--scale=worker=2")

    def test_a_killed_containers_idempotent_call_moves_to_another(self, project, client):
        run_id = start(client, "reserve", order="killed")
        docker("kill", holder(project, client, run_id, "killed"))
        on_the_volume(project, "touch killed.go")
        (call,) = client.wait(run_id).calls
        assert [attempt.outcome for attempt in call.attempts] == ["lost", "succeeded"]
        project.up("--scale=worker=2")

    def test_a_crashed_worker_is_restarted_and_its_charge_is_not_repeated(self, project, client):
        run_id = start(client, "charge", order="crashed")
        container = holder(project, client, run_id, "crashed")
        crash = "kill -9 $(cat /proc/1/task/1/children)"
        subprocess.run(["docker", "exec", container, "sh", "-c", crash])
        (call,) = client.wait(run_id).calls
        wait_for(lambda: inspect(container)["RestartCount"] == 1, interval=1)
        wait_for(lambda: health(container) == "healthy", interval=1)
        assert (call.status, call.in_doubt, effects(project, "crashed")) == ("lost", True, 1)

    def test_a_worker_with_a_hung_thread_exits_and_is_restarted(self, project, client):
        container = holder(project, client, start(client, "invoice", order="hung"), "hung")
        restarts = inspect(container)["RestartCount"]
        on_the_volume(project, "touch next.go")
        waiting = start(client, "invoice", order="next")  # The hung thread has the one permit.
        wait_for(lambda: inspect(container)["RestartCount"] > restarts, timeout=300, interval=1)
        assert client.wait(waiting).calls[0].result == "Next"
        wait_for(lambda: health(container) == "healthy", interval=1)

    def test_a_container_cut_off_is_unhealthy_and_its_late_result_kept(self, project, client):
        run_id = start(client, "charge", order="cut")
        container, network = holder(project, client, run_id, "cut"), f"{project.name}_default"
        docker("network", "disconnect", network, container)
        assert client.wait(run_id).calls[0].in_doubt
        wait_for(lambda: health(container) == "unhealthy", timeout=120, interval=1)
        assert sorted(map(health, project.containers("worker"))) == ["healthy", "unhealthy"]

        on_the_volume(project, "touch cut.go")
        docker("network", "connect", network, container)
        wait_for(lambda: health(container) == "healthy", timeout=120, interval=1)
        wait_for(lambda: "call.late_result" in {e.type for e in client.trace(run_id)}, interval=1)
        call = call_of(client, run_id)
        assert (call.status, call.in_doubt, effects(project, "cut")) == ("lost", True, 1)

    def test_runs_are_still_there_after_down_and_up(self, project, client):
        client.pause("charge")
        held = start(client, "charge", order="held")
        before = client.runs().runs
        project.compose("down")
        assert project.containers() == []
        project.up()
        assert client.runs().runs == before
        on_the_volume(project, "touch held.go")
        client.resume("charge")
        assert client.wait(held).calls[0].result == "Held"

    def test_a_backup_brings_back_the_runs_of_a_lost_volume(self, project, client):
        before, file = client.runs().runs, client.upload_file(b"scan")
        archived = "SELECT count(*) FROM toolrelay_runs"
        assert int(
            project.compose("exec", "-T", "postgres", "psql", "-Utoolrelay", "-Atc", archived)
        )
        project.shell(documented("Back up."))
        project.compose("down", "--volumes")
        project.shell(documented("Restore."))
        project.up()
        with project.client() as client:  # The key was in a volume too.
            assert client.runs().runs == before
            assert client.download_file(file.id, to=project.folder).read_bytes() == b"scan"


@pytest.mark.usefixtures("dot_env")
class TestWithTheExampleEnvFile:
    def test_a_key_is_needed_and_their_model_is_asked(self, project, client):
        assert httpx2.get(f"{project.url}/v1/runs").status_code == 401
        run = client.run("What is 6 * 7?", tools=["charge"])
        assert (run.status, run.model) == ("completed", "gpt-6-sol")

    def test_redis_wants_their_password_and_tools_get_no_key(self, project):
        theirs = dotenv_values(project.folder / ".env")["REDIS_PASSWORD"]
        ask = ["exec", "-T", "redis", "redis-cli", "config", "get", "requirepass"]
        assert project.compose(*ask).split() == ["requirepass", theirs]
        project.assert_workers_are_shut_out()

    def test_prometheus_finds_and_scrapes_every_orchestrator(self, project):
        def scraped():
            query = {"query": "toolrelay_open_runs"}
            answer = httpx2.get(f"{project.prometheus_url}/api/v1/query", params=query).json()
            return len(answer["data"]["result"])

        wait_for(lambda: scraped() == 2, timeout=120, interval=1)
        assert "ToolrelayDown" in httpx2.get(f"{project.prometheus_url}/api/v1/rules").text

    def test_each_container_has_only_its_own_secrets(self, project):
        expected = {
            "orchestrator": ["toolrelay.env"],
            "postgres": ["postgres-password"],
            "prometheus": [],  # Its key is the one in .env.
        }
        if os.environ.get("IMAGES") == "official":
            expected["grafana"] = ["grafana-password"]
        for service, files in expected.items():
            assert project.compose("exec", "-T", service, "ls", "-A", "/secrets").split() == files
        theirs = dotenv_values(project.folder / ".env")["GRAFANA_PASSWORD"]
        assert theirs not in project.compose("exec", "-T", "orchestrator", "env")

    def test_a_models_key_alone_is_never_sent_to_the_scripted_model(self, project):
        """The orchestrator's command, with a `toolrelay` that only prints where it would ask."""
        project.write("bin/toolrelay", '#!/bin/sh\necho "asks $OPENAI_BASE_URL"')
        (project.folder / "bin/toolrelay").chmod(0o755)
        run = ["run", "--rm", "--no-deps", "-T", "-v", "./bin:/fake", "-e", "PATH=/fake:/bin"]
        assert project.compose(*run, "-e", "OPENAI_BASE_URL=", "orchestrator") == "asks"

    def test_a_keys_file_can_be_mounted(self, project):
        key = secrets.token_hex(32)
        table = f'[[keys]]\nname = "shop"\nkey = "{key}"\ntenant = "shop"\nscopes = ["run"]\n'
        project.write("keys.toml", table)
        project.write("docker-compose.override.yml", documented("In docker-compose.override.yml"))
        project.up("orchestrator")
        with Client(project.url, api_key=key) as client:
            assert client.run("Hello.", tools=[]).tenant == "shop"


def test_up_over_a_running_release_loses_nothing_and_repeats_nothing(tmp_path):
    """From the last release's default passwords, which the upgrade replaces with random ones."""
    try:
        released = install(RELEASES[-1])
    except NoHistory as absent:
        pytest.skip(str(absent))
    theirs = Project(tmp_path, base_images())
    theirs.copy_from(released.source)
    theirs.write(".env", f"TOOLRELAY_API_KEY={KEY}\n")
    theirs.write("mine/billing.py", Path(__file__).with_name("billing.py").read_text())
    theirs.write("mine/inflection.py", "titleize = str.title")  # The plain image lacks it.
    worker = {"command": "toolrelay worker mine/billing.py", "volumes": ["./mine:/app/mine"]}
    as_in_17 = {"postgres": {"environment": {"PGDATA": "/var/lib/postgresql/data"}}}
    override = "docker-compose.override.yml"
    theirs.write(override, json.dumps({"services": {"worker": worker, **as_in_17}}))
    try:
        theirs.compose("build", "orchestrator")
        theirs.up()
        with Client(theirs.url, api_key=KEY) as client:
            on_the_volume(theirs, "touch ended.go held.go")
            ended = client.wait(start(client, "charge", order="ended"))
            running = start(client, "charge", order="running")
            holder(theirs, client, running, "running")
            client.pause("charge")
            held = start(client, "charge", order="held")

            theirs.copy_from(ROOT)
            theirs.write(override, json.dumps({"services": {"worker": worker}}))
            theirs.compose("build", "orchestrator")
            with ThreadPoolExecutor() as threads:
                (old,) = theirs.containers("worker")
                upgrading = threads.submit(theirs.compose, "up", "-d", "--build")
                logs = ["docker", "logs", "--tail=5", old]
                wait_for(lambda: b"worker.draining" in run_for_errors(logs), 600, interval=0.5)
                docker("exec", old, "touch", "/data/running.go")
                upgrading.result()
            theirs.wait_until_healthy()
            client.resume("charge")
            assert [client.wait(id).calls[0].result for id in (running, held)] == [
                "Running",
                "Held",
            ]
            assert [len(call_of(client, id).attempts) for id in (running, held)] == [1, 1]
            assert client.get_run(ended.id) == ended
            migrate = documented("Under Docker Compose", "docs/guides/set-up-storage.md")
            assert "belongs with the database" in theirs.shell(migrate)
            assert [effects(theirs, order) for order in ("ended", "running", "held")] == [1, 1, 1]
    finally:
        theirs.remove()


def draining(client):
    return [worker.name for worker in client.workers() if worker.state == "draining"]


def run_for_errors(command):
    return subprocess.run(command, capture_output=True).stderr

"""docker-compose.ha.yml on a Docker engine. Only `make test-compose` runs this."""

import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

from tests.compose.project import built_project, docker, documented, inspect, on_the_volume
from tests.waiting import wait_for

pytestmark = pytest.mark.timeout(1800)

NODES = ["redis", "redis-2", "redis-3"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with built_project(tmp_path_factory.mktemp("project")) as project:
        project.write("mine/billing.py", Path(__file__).with_name("billing.py").read_text())
        project.write("mine/inflection.py", "titleize = str.title")  # The plain image lacks it.
        project.write(
            "docker-compose.override.yml",
            """
            services:
              worker: { command: toolrelay worker mine/billing.py, volumes: ["./mine:/app/mine"] }
              worker-slow: { deploy: { replicas: 0 } }
            """,
        )
        yield project


def charge(client, order):
    call = {"id": "1", "function": {"name": "charge", "arguments": f'{{"order": "{order}"}}'}}
    return client.call_tools([call], tools=["charge"], max_wait=0).id


def role(project, node):
    return project.compose("exec", "-T", node, "redis-cli", "role").split()[0]


def has_two_replicas(client):
    return "keeping up: 2" in str(client.doctor())


def sentinels_know_both_replicas(project):
    ask = ["redis-cli", "-p", "26379", "sentinel", "master", "toolrelay"]
    said = [project.compose("exec", "-T", f"sentinel-{n}", *ask) for n in (1, 2, 3)]
    return all(re.search(r"num-slaves\s+2", each) for each in said)


def test_runs_finish_when_the_primarys_container_and_volume_are_removed_under_load(project):
    project.up()
    with project.client() as client:
        client.pause("charge")
        runs = {"0": charge(client, "0")}  # From before there were replicas.
        project.compose("down")
        network = f"HA_NETWORK=172.29.{secrets.randbelow(250)}\n"
        project.write(".env", documented("In .env", "docs/guides/fail-over-redis.md") + network)
        project.up()
        assert len(project.containers("orchestrator")) == 2
        wait_for(lambda: has_two_replicas(client), interval=1)
        wait_for(lambda: sentinels_know_both_replicas(project), interval=1)
        assert {check.status for check in client.doctor()} == {"ok"}
        on_the_volume(project, "touch $(seq -f %g.go 2000)")  # Order 0 runs until it is told.
        client.resume("charge")

        def keep_charging():
            while not enough.is_set() and len(runs) < 2000:
                order = str(len(runs))
                runs[order] = charge(client, order)
                time.sleep(0.05)

        enough = Event()
        with ThreadPoolExecutor() as threads:
            load = threads.submit(keep_charging)
            try:
                wait_for(lambda: len(runs) > 20 or load.done())
                assert role(project, "redis") == "master"
                (primary,) = project.containers("redis")
                (volume,) = [
                    m["Name"] for m in inspect(primary)["Mounts"] if m["Destination"] == "/data"
                ]
                docker("rm", "--force", primary)
                docker("volume", "rm", volume)
                before = len(runs)
                # It comes back at once, and empty, as a restart policy would have it.
                project.compose("up", "--detach", "--no-deps", "redis")
                wait_for(lambda: len(runs) > before + 20 or load.done(), 120)
            finally:
                enough.set()
            load.result()

        on_the_volume(project, "touch 0.go")
        assert {order: client.wait(id).calls[0].result for order, id in runs.items()} == {
            order: order for order in runs
        }
        assert on_the_volume(project, "cat *.effects").count("done") == len(runs)
        wait_for(lambda: has_two_replicas(client), interval=1)
        assert role(project, "redis") == "slave"

        # A restart of everything, with a new password, keeps the new primary.
        roles = [role(project, node) for node in NODES]
        client.pause("charge")
        held = charge(client, "1")
        project.compose("down")
        settings = (project.folder / ".env").read_text()
        project.write(".env", f"{settings}REDIS_PASSWORD={secrets.token_hex(8)}\n")
        project.up()
        client.resume("charge")
        assert client.wait(held).status == "completed"
        assert sorted(role(project, node) for node in NODES) == sorted(roles)
        assert role(project, "redis") == "slave"

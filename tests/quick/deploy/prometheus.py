"""A real Prometheus on loopback, with the project's rules."""

import shutil
from contextlib import closing, contextmanager

import httpx2
import pytest
import yaml

from tests.paths import ROOT
from tests.waiting import wait_for
from toolrelay.local.ports import ReservedPort
from toolrelay.local.process import Process

DEPLOY = ROOT / "deploy"


def needs(program):
    reason = f"{program} is not on PATH; Debian's package `prometheus` has it"
    return pytest.mark.skipif(not shutil.which(program), reason=reason)


@contextmanager
def prometheus(folder, targets, key):
    """Gives a function from a query to `{labels: value}`, at a time or else now."""
    job = {
        "job_name": "toolrelay",
        "authorization": {"credentials": key},
        "static_configs": [{"targets": targets}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "prometheus/alerts.yml")],
        "scrape_configs": [job],
    }
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    port = ReservedPort()
    address = f"127.0.0.1:{port.number}"
    command = [
        "prometheus",
        f"--config.file={folder}/config.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
    ]

    def is_ready():
        try:
            return http.get("/-/ready").is_success
        except httpx2.TransportError:
            return False

    def query(text, at=""):
        answer = http.get("/api/v1/query", params={"query": text, "time": at})
        assert answer.is_success, (text, answer.text)
        return {
            frozenset(series["metric"].items()): float(series["value"][1])
            for series in answer.json()["data"]["result"]
        }

    with closing(httpx2.Client(base_url=f"http://{address}", timeout=60)) as http:
        process = Process("prometheus", command, log=folder / "log", is_ready=is_ready)
        try:
            wait_for(is_ready, interval=0.1)
            yield query
        finally:
            process.kill()
            port.release()

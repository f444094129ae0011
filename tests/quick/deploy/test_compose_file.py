"""What can be told without a Docker engine. `make test-compose` runs the file."""

import json
import re
from pathlib import Path

import yaml

from tests.paths import ROOT
from toolrelay.config.settings import VARIABLES, load_settings
from toolrelay.deployment.compose_file import TEMPLATES, for_repository
from toolrelay.orchestrator.http.problems import unavailable

TEXT = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(TEXT)["services"]
EXAMPLE = (ROOT / ".env.example").read_text()


def test_it_is_what_the_template_gives():
    assert for_repository() == TEXT, "Run `make compose-file`."


def test_workers_share_no_network_with_the_database_or_the_monitoring():
    assert "networks" not in SERVICES["worker"]
    for name in ("postgres", "prometheus", "grafana"):
        assert "default" not in SERVICES[name]["networks"]


def test_every_setting_in_env_reaches_a_container():
    given = SERVICES["worker"]["environment"] | SERVICES["orchestrator"]["environment"]
    passed = {name for name, value in given.items() if value is None or "${" + name in value}
    # These are for clients, for the workers' health check, and for the image to set.
    kept_back = {"TOOLRELAY_URL", "TOOLRELAY_HEALTH_FILE", "TOOLRELAY_BUILD"}
    assert VARIABLES.keys() - passed == kept_back


def test_neither_docker_nor_a_drain_timeout_cuts_a_stopping_workers_calls_off():
    for name in ("worker", "worker-slow"):
        assert "--drain-timeout" not in SERVICES[name]["command"]
        assert SERVICES[name]["stop_grace_period"] == "24h"


def test_every_port_is_on_loopback():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}


def test_everything_that_is_mounted_exists():
    mounted = re.findall(r"\./(\w+/[\w./-]+):", TEXT)
    assert mounted
    assert [path for path in mounted if not (ROOT / path).exists()] == []


def test_the_proxys_503_is_the_problem_that_an_orchestrator_would_give():
    body = json.loads(re.search(r"string '(.*)'", (TEMPLATES / "haproxy.cfg").read_text())[1])
    assert body == unavailable(body["detail"]).problem.model_dump(exclude_defaults=True)


def test_every_line_of_the_example_is_read_by_something():
    names = re.findall(r"^#(\w+)=", EXAMPLE, re.M)
    unread = [name for name in names if not re.search(rf"\b{name}:", TEXT)]
    assert unread == ["COMPOSE_PROFILES"]


def test_the_example_changes_nothing_until_its_lines_are_switched_on(tmp_path, monkeypatch):
    defaults = load_settings()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOOLRELAY_ENV_FILE")
    Path(".env").write_text(EXAMPLE)
    assert load_settings() == defaults

    Path(".env").write_text(re.sub(r"^#(?=\w+=)", "", EXAMPLE, flags=re.M))
    settings = load_settings()
    assert (settings.model, settings.warnings) == ("gpt-6-sol", ())
    assert "TOOLRELAY_API_KEY" in settings.left_empty  # Which stops `serve`, rather than open it.

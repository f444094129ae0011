"""Everything that the last release made public still exists, and is called in the same way."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.released import surface
from tests.released.releases import TODAY
from tests.released.shop import PROGRAMS, Shop, question
from toolrelay.local.storage import storage_in

pytestmark = pytest.mark.timeout(900)

PARTS = ("python", "commands", "modules", "settings", "routes", "metrics")

# What the comparison reports, and CHANGELOG.md announces. Empty this at each release.
ANNOUNCED = [
    "commands > worker > --drain-timeout: default was '30', and is 'None'",
    "python > toolrelay > Dedupe > __init__ > per_customer: default was 'False', and is 'None'",
    "settings > TOOLRELAY_REDIS_WAIT_REPLICAS: default was '0', and is 'null'",
]


def named_modules(installation):
    """Each dotted name in what its users read and copy. Those that are no modules drop out."""
    patterns = ("README.md", "docs/**/*.md", "examples/*", "docker-compose.yml", "Dockerfile")
    files = [path for pattern in patterns for path in installation.source.glob(pattern)]
    text = "\n".join(path.read_text() for path in files if path.is_file())
    return sorted(set(re.findall(r"\btoolrelay(?:\.[a-z_]+)+", text)))


def introspect(installation, modules, folder, prelude=""):
    """The parts that need no server. `prelude` is code to run first."""
    program = f"{prelude}\nimport runpy; runpy.run_path({str(PROGRAMS / 'introspect.py')!r}, "
    command = [installation.python, "-P", "-c", program + "run_name='__main__')"]
    printed = subprocess.check_output([*command, *modules], cwd=folder)
    found = json.loads(printed)
    home = installation.source if installation is TODAY else installation.python.parents[1]
    assert Path(found["source"]).is_relative_to(home)
    return found["surface"] | surface.of_settings(found["settings"])


def read_surface(installation, modules, folder):
    with Shop(folder, storage_in(folder)) as shop:
        api = shop.api(shop.orchestrator(installation, "orchestrator"))
        shop.shop_worker(installation, "worker")
        # A metric shows its labels only once it has a sample.
        run = api.act("/v1/runs", input=question(["crash", {}], 500), tools=["*"])
        api.ended_run(run["id"])
        served = surface.of_routes(api.read("/openapi.json"))
        served |= surface.of_metrics(api.get("/metrics").text, may_be_empty=installation == TODAY)
    return served | introspect(installation, modules, folder)


@pytest.fixture(scope="module")
def old(last_release, tmp_path_factory):
    return read_surface(last_release, named_modules(last_release), tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="module")
def new(last_release, tmp_path_factory):
    return read_surface(TODAY, named_modules(last_release), tmp_path_factory.mktemp("new"))


@pytest.mark.parametrize("part", PARTS)
def test_nothing_public_is_gone_or_called_differently_unannounced(old, new, part):
    assert any(path.startswith(part) for path in old)
    broken = [found for found in surface.breaks(old, new) if found.startswith(part)]
    assert sorted(broken) == sorted(found for found in ANNOUNCED if found.startswith(part))


def test_names_taken_out_of_the_package_are_reported(new, tmp_path):
    prelude = """
import toolrelay, toolrelay.cli
toolrelay.__all__.remove("Retry")
del toolrelay.Client.pause
toolrelay.Client.__init__.__kwdefaults__["timeout"] = 31
commands = toolrelay.cli.app.registered_commands
commands[:] = [command for command in commands if command.callback.__name__ != "forget"]
"""
    cut = new | {}
    for path in introspect(TODAY, [], tmp_path):
        del cut[path]
    cut |= introspect(TODAY, [], tmp_path, prelude)
    assert sorted(surface.breaks(new, cut)) == [
        "commands > forget is gone",
        "python > toolrelay > Client > __init__ > timeout: default was '30', and is '31'",
        "python > toolrelay > Client > pause is gone",
        "python > toolrelay > Retry is gone",
    ]


@pytest.mark.parametrize(
    "path",
    [
        "python > toolrelay > Client > run > max_iterations",
        "python > toolrelay > tool > dedupe",
        "python > toolrelay > ToolContext > values",
        "python > toolrelay > Call > in_doubt",
        "python > toolrelay > CallStatus > LOST",
        "python > toolrelay > APIError > is a ToolrelayError",
        "python > toolrelay.testing > LocalStack > start_worker > pool",
        "commands > worker > --drain-timeout",
        "commands > run > -t",
        "modules > toolrelay.workers.app",
        "modules > toolrelay.demo.script",
        "settings > OPENAI_BASE_URL",
        "routes > DELETE /v1/queues/{name}",
        "routes > GET /v1/calls > query in_doubt",
        "routes > POST /v1/runs > application/json > webhook_url",
        "routes > GET /v1/runs > 200 > application/json > runs > [] > usage > total_tokens",
        "metrics > toolrelay_model_errors > error_type",
    ],
)
def test_a_removal_is_reported(old, path):
    without = {other: facts for other, facts in old.items() if other != path}
    assert list(surface.breaks(old, without)) == [f"{path} is gone"]


@pytest.mark.parametrize(
    ("path", "change", "is_break"),
    [
        ("python > toolrelay > Client > get_run > run_id", {"position": 1}, True),
        ("python > toolrelay > Client > get_run > run_id", {"keyword": None}, True),
        ("python > toolrelay > Client > get_run > run_id", {"required": None}, False),
        ("python > toolrelay > Client > get_run > tenant", {"required": True}, True),
        ("python > toolrelay > Client > get_run > tenant", {"default": "None"}, False),
        ("python > toolrelay > AsyncClient > close", {"async": False}, True),
        ("settings > TOOLRELAY_LEASE_SECONDS", {"default": "11"}, True),
        ("settings > TOOLRELAY_LEASE_SECONDS", {"minimum": 1}, True),
        ("settings > TOOLRELAY_LEASE_SECONDS", {"minimum": 0.1, "maximum": None}, False),
        ("settings > TOOLRELAY_MAX_BACKLOG", {"maximum": 10**9}, True),
        ("settings > TOOLRELAY_LOG_FORMAT", {"choices": ["auto", "json"]}, True),
        ("routes > POST /v1/runs > application/json > input", {"accepts": ["string"]}, True),
        ("routes > GET /v1/runs > 200 > application/json > runs", {"gives": ["null"]}, True),
    ],
)
def test_a_change_is_reported_only_if_it_can_break_a_caller(old, path, change, is_break):
    changed = old | {path: old.get(path, {}) | change}
    assert bool(list(surface.breaks(old, changed))) == is_break

"""`toolrelay init`, as far as it goes without Docker. `make test-compose` runs what it writes."""

import json
import subprocess
import sys
import zipfile
from fnmatch import fnmatch

import pytest
import yaml
from dotenv import dotenv_values

from tests.paths import ROOT
from toolrelay.deployment.packages import imported_by

TOOLS = '''
import yaml
import helpers
from toolrelay import tool

@tool
def quick() -> str:
    """Quick."""
    import PIL
    return helpers.WORD

@tool(queue="GPU_big", timeout=30 * 3600)
def train() -> str:
    """Slow."""
'''


def init(folder, *arguments):
    command = [sys.executable, "-m", "toolrelay", "init", *arguments]
    return subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)


def with_tools(folder):
    (folder / "tools.py").write_text(TOOLS)
    (folder / "yaml").mkdir()  # Data, in a folder that has a package's name.
    (folder / "helpers.py").write_text("import numpy\nWORD = 'hi'")
    return folder


def services(folder):
    return yaml.safe_load((folder / "docker-compose.yml").read_text())["services"]


def contents(folder):
    files = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path: path.read_bytes() for path in files if path.is_file()}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = with_tools(tmp_path_factory.mktemp("project"))
    done = init(folder, "tools.py")
    assert done.returncode == 0, done.stderr
    assert "docker compose up -d" in done.stdout
    return folder


def test_each_queue_gets_a_service_that_outlasts_its_calls(project):
    workers = {name: each for name, each in services(project).items() if "worker" in name}
    assert {name: each["command"] for name, each in workers.items()} == {
        "worker": "toolrelay worker tools.py --queues default",
        "worker-gpu-big": "toolrelay worker tools.py --queues GPU_big",
    }
    assert {each["stop_grace_period"] for each in workers.values()} == {"31h"}


def test_the_requirements_are_what_the_code_imports(project):
    lines = (project / "requirements.txt").read_text().splitlines()[1:]
    assert [line.partition("==")[0] for line in lines] == ["numpy", "pillow", "pyyaml"]


def test_the_secrets_are_random_and_private(project, tmp_path):
    init(with_tools(tmp_path), "tools.py")
    secrets = [
        *dotenv_values(project / ".env").values(),
        *dotenv_values(tmp_path / ".env").values(),
    ]
    assert len({secret for secret in secrets if len(secret) >= 32}) == 8
    assert (project / ".env").stat().st_mode & 0o777 == 0o600
    assert "**/.env" in (project / ".dockerignore").read_text().split()
    assert ".env" in (project / ".gitignore").read_text().split()
    elsewhere = b"".join(data for path, data in contents(project).items() if path.name != ".env")
    assert [secret for secret in secrets if secret.encode() in elsewhere] == []


def test_the_wheel_holds_this_toolrelay_and_the_pins_hold_what_it_needs(project):
    (wheel,) = project.glob("deploy/toolrelay/*.whl")
    with zipfile.ZipFile(wheel) as packed:
        assert packed.read("toolrelay/workers/main.py") == (ROOT / "workers/main.py").read_bytes()
        lua = [name for name in packed.namelist() if name.endswith(".lua")]
    assert len(lua) == len(list((ROOT / "toolrelay").rglob("*.lua")))
    pins = (project / "deploy/toolrelay/requirements.txt").read_text().splitlines()
    names = {pin.partition("==")[0] for pin in pins}
    assert {"celery", "hiredis", "psycopg-binary", "pytest", "toolrelay"} - names == {
        "pytest",
        "toolrelay",
    }


def test_it_replaces_nothing_unasked(tmp_path):
    (with_tools(tmp_path) / "Dockerfile").write_text("FROM mine\n")
    before = contents(tmp_path)
    refused = init(tmp_path, "tools.py")
    assert (refused.returncode, contents(tmp_path)) == (1, before)
    assert "Dockerfile. Add --force" in refused.stderr

    assert init(tmp_path, "tools.py", "--force").returncode == 0
    first = contents(tmp_path)
    assert init(tmp_path, "tools.py").stdout == "The project is up to date.\n"
    assert contents(tmp_path) == first

    (wheel,) = tmp_path.glob("deploy/toolrelay/*.whl")
    wheel.rename(wheel.with_name("toolrelay-0.0.1-py3-none-any.whl"))
    (tmp_path / "Dockerfile").write_text("FROM mine\n")
    assert init(tmp_path, "--upgrade").returncode == 0
    assert contents(tmp_path) == first | {tmp_path / "Dockerfile": b"FROM mine\n"}


def test_their_own_files_are_kept_and_tools_get_only_their_own_variables(tmp_path):
    theirs = "\ufeffSTRIPE_KEY=sk\r\nOPENAI_API_KEY=model\r\nREDIS_PASSWORD=mine\r\nno=1"
    (with_tools(tmp_path) / ".env").write_bytes(theirs.encode())
    (tmp_path / "requirements.txt").write_text("stripe")
    (tmp_path / ".dockerignore").write_text("notes")
    assert init(tmp_path, "tools.py").returncode == 0
    assert (tmp_path / ".env").read_bytes().startswith(theirs.encode() + b"\n")
    assert dotenv_values(tmp_path / ".env")["REDIS_PASSWORD"] == "mine"
    assert (tmp_path / "requirements.txt").read_text() == "stripe"
    assert (tmp_path / ".dockerignore").read_text().split()[:2] == ["notes", "**/.env"]
    passed = services(tmp_path)["worker"]["environment"].keys()
    assert passed & {"STRIPE_KEY", "no", "OPENAI_API_KEY", "TOOLRELAY_API_KEY"} == {
        "STRIPE_KEY",
        "no",
    }


def test_an_odd_file_name_stays_one_argument(tmp_path):
    (with_tools(tmp_path) / "tools.py").rename(tmp_path / "my $tools: 2.py")
    assert init(tmp_path, str(tmp_path / "my $tools: 2.py")).returncode == 0
    assert services(tmp_path)["worker"]["command"][2] == "my $$tools: 2.py"


@pytest.mark.parametrize(
    ("module", "other", "said"),
    [
        ("../tools.py", "notes.txt", "outside this folder"),
        ("nothing.py", "notes.txt", "There is no Python file"),
        ("toolrelay.demo.tools", "compose.yaml", "Compose would read compose.yaml"),
    ],
)
def test_a_project_that_could_not_work_is_not_written(tmp_path, module, other, said):
    (folder := with_tools(tmp_path) / "inner").mkdir()
    (folder / other).touch()
    refused = init(folder, module)
    assert (refused.returncode, list(folder.iterdir())) == (1, [folder / other])
    assert said in refused.stderr


@pytest.mark.parametrize("file", [".gitignore", ".dockerignore"])
def test_backups_are_left_out_and_a_module_of_that_name_is_not(project, file):
    patterns = (project / file).read_text().split()
    names = ["backup.rdb", "backup.dump", "backup.tar", "backup.py"]
    assert [n for n in names if not any(fnmatch(n, each) for each in patterns)] == ["backup.py"]


def test_a_password_that_would_break_its_url_is_refused_and_not_quoted(tmp_path):
    (with_tools(tmp_path) / ".env").write_text("POSTGRES_PASSWORD=hush/p@ss")
    before = contents(tmp_path)
    refused = init(tmp_path, "tools.py")
    assert (refused.returncode, contents(tmp_path)) == (1, before)
    assert "POSTGRES_PASSWORD in .env" in refused.stderr
    assert "hush" not in refused.stderr


@pytest.mark.parametrize(
    ("origin", "line"),
    [
        ({"url": "file:///src/ours"}, "# ours was installed from file:///src/ours. Install it"),
        ({"url": "https://git.test/o.whl"}, "ours @ https://git.test/o.whl"),
        (
            {"url": "ssh://git.test/o", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "ours @ git+ssh://git.test/o@abc",
        ),
    ],
)
def test_a_private_package_is_not_asked_of_the_index(tmp_path, monkeypatch, origin, line):
    (about := tmp_path / "ours-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: ours\nVersion: 1.0\n")
    (about / "top_level.txt").write_text("ours\n")
    (about / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    (found,) = imported_by(["ours"], tmp_path / "project")
    assert found.startswith(line)

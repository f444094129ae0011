"""The package as users install it. It needs a package index, so only `make test-install` runs it.

Both installs are of the last commit: a file that was never added must not make them pass.
"""

import signal
import subprocess
import sys
import zipfile

import pytest

from tests.docs import python_blocks
from tests.long.local.commands import GREETER, greet, running
from tests.paths import ROOT
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

pytestmark = pytest.mark.timeout(900)


def run(*command):
    subprocess.run(command, check=True)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone):
    run(sys.executable, "-m", "build", clone)  # By way of the sdist, which is so checked too.
    (built,) = (clone / "dist").glob("*.whl")
    return built


@pytest.fixture(scope="module", params=["wheel", "git"])
def program(request, clone, wheel, tmp_path_factory):
    # The pip that comes with Python 3.11 refuses a git URL without a host.
    source = wheel.as_uri() if request.param == "wheel" else f"git+file://localhost{clone}"
    venv = tmp_path_factory.mktemp(request.param)
    run(sys.executable, "-m", "venv", venv)
    pins = clone / "constraints.txt"
    run(venv / "bin/pip", "install", "--quiet", "-c", pins, f"toolrelay[local] @ {source}")
    return [venv / "bin/toolrelay"]


def test_the_wheel_holds_every_source_file_in_one_package(clone, wheel):
    homes = {"toolrelay": "", "orchestrator": "toolrelay/", "workers": "toolrelay/"}
    tracked = subprocess.check_output(["git", "ls-files", *homes], cwd=clone, text=True).split()
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {homes[name.partition("/")[0]] + name for name in tracked}


def test_the_demo_runs_from_another_folder(program, tmp_path):
    with running("demo", cwd=tmp_path, program=program) as demo:
        demo.expect(r"(?s)ORD-1002 is cancelled.*Everything has stopped")
        assert demo.process.wait(60) == 0


def test_dev_serves_a_users_file_called_workers(program, tmp_path):
    (tmp_path / "workers.py").write_text(GREETER)
    with running("dev", "workers.py", "--port", "0", cwd=tmp_path, program=program) as dev:
        with dev.client() as client:
            assert greet(client).result == "Hello, Ada"
        assert dev.end(signal.SIGINT) == 0


@pytest.fixture(scope="module")
def web_application(clone, tmp_path_factory):
    """The Python of an application with old libraries of its own, and toolrelay-client."""
    run(sys.executable, "-m", "build", clone / "client")
    (wheel,) = (clone / "client/dist").glob("*.whl")
    venv = tmp_path_factory.mktemp("application")
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", "sqlalchemy==1.4.*", "celery==5.3.*", wheel)
    return venv / "bin/python"


def test_the_client_alone_runs_the_readmes_program(web_application, tmp_path):
    def script(request):
        refund = ToolCall("refund", {"order_id": "ORD-7", "cents": 2000})
        return request.results[-1] if request.turn else refund

    tool, program = python_blocks("README.md")[:2]
    (shop := tmp_path / "shop.py").write_text(tool)
    with LocalStack(shop, model=ScriptedModel(script)) as stack:
        (tmp_path / ".env").write_text(f"TOOLRELAY_URL={stack.url}\n")
        printed = subprocess.check_output([web_application, "-c", program], env={}, cwd=tmp_path)
    assert b"Refunded 2000 cents of ORD-7 to ana." in printed


def test_the_client_alone_has_every_record_and_says_where_tools_are(web_application, tmp_path):
    program = """if True:
        import pkgutil, toolrelay
        for module in pkgutil.walk_packages(toolrelay.__path__, "toolrelay."):
            if module.name != "toolrelay.telemetry.tracing":  # Only for users of OpenTelemetry.
                __import__(module.name)
        from toolrelay import APIError, AsyncClient, Run, ToolInfo, ToolrelayError
        from toolrelay import tool
    """
    done = subprocess.run([web_application, "-c", program], capture_output=True, cwd=tmp_path)
    assert done.stderr.endswith(b"To write tools, uninstall it and install toolrelay.\n")

import json
import os
import shlex
import signal
import subprocess

import pytest

from tests.long.local.commands import GREETER, TOOLRELAY, greet, running
from tests.long.local.processes import alive, descendants
from tests.waiting import wait_for
from toolrelay.cli.render.log_lines import LogTail, in_order, readable
from toolrelay.testing import ScriptedModel

DEV = ("dev", "workers.py", "--port", "0")
WAVER = """
@tool(queue="far", description="Wave.")
def wave() -> None: ...
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dev")
    (folder / "workers.py").write_text(GREETER + WAVER)
    with running(*DEV, cwd=folder, env={"TOOLRELAY_ENV_FILE": ""}) as dev, dev.client() as client:
        yield dev, client, folder


def test_with_no_model_it_says_so_and_the_command_that_it_suggests_works(session):
    dev, client, _ = session
    command = [*TOOLRELAY, *shlex.split(dev.expect(r"    toolrelay (call .*)\n")[1])]
    assert "No model is set" in dev.printed
    assert "Ready, with greet, wave" in dev.printed
    env = os.environ | {"TOOLRELAY_URL": client.url}
    assert subprocess.check_output(command, env=env, timeout=100) == b"Hello, text\n"
    dev.expect(r"\d\d:\d\d:\d\d worker +call\.\w+ +tool=greet")


def test_a_second_session_in_the_same_folder_is_refused(session):
    _, _, folder = session
    second = subprocess.run([*TOOLRELAY, *DEV], cwd=folder, capture_output=True, timeout=100)
    assert second.returncode == 1
    assert b"already running in this folder" in second.stderr


def test_a_broken_edit_shows_the_users_traceback_and_the_next_edit_is_loaded(session):
    dev, client, folder = session
    (folder / "workers.py").write_text(GREETER + "undefined_name\n")
    dev.expect(r'(?s)workers.py", line 8.*NameError.*did not start')

    (folder / "workers.py").write_text(GREETER.replace("Hello", "Good day"))
    dev.expect("Ready, with greet")
    assert greet(client).result == "Good day, Ada"


def test_a_deleted_tool_is_no_longer_offered_though_its_queue_has_no_worker(session):
    _, client, _ = session
    wait_for(lambda: [tool.name for tool in client.tools()] == ["greet"])


def test_a_worker_that_dies_is_replaced(session):
    dev, client, _ = session
    worker = dev.workers()[-1]
    its_children = descendants(worker.pid)
    worker.kill()
    dev.expect(r"(?s)The worker ended on signal 9.*Ready, with greet")
    assert not alive(its_children)
    assert greet(client).status == "succeeded"


def test_a_model_and_a_tools_variable_put_in_dotenv_are_used_without_a_restart(session):
    dev, client, folder = session
    with ScriptedModel(["Here."]) as model:
        settings = f"OPENAI_BASE_URL={model.url}\nTOOLRELAY_MODEL=any\n"
        (folder / ".env").write_text(f"{settings}SHOP_KEY=k\n")
        dev.expect('toolrelay run "')
        assert client.run("Anyone there?", tools=["*"]).output == "Here."
    assert dev.workers()[-1].environ()["SHOP_KEY"] == "k"


def test_ctrl_c_leaves_no_process_and_the_runs_are_there_next_time(session):
    dev, client, folder = session
    call = greet(client)
    assert dev.end(signal.SIGINT) == 0

    with running(*DEV, cwd=folder) as again, again.client() as client:
        assert client.get_call(call.id) == call


def test_a_line_is_shown_only_once_it_is_whole(tmp_path):
    log = tmp_path / "log"
    log.write_text("one\ntw")
    tail = LogTail(log)
    assert list(tail.new_lines(ended=False)) == ["one"]
    log.write_text("one\ntwo\nthr")
    assert list(tail.new_lines(ended=True)) == ["two", "thr"]


def test_a_flood_of_lines_is_read_a_part_at_a_time_and_none_is_lost(tmp_path):
    log = tmp_path / "log"
    log.write_text("a line\n" * 100_000)
    tail = LogTail(log)
    first = len(list(tail.new_lines(ended=False)))
    assert 0 < first < 10_000
    assert first + len(list(tail.new_lines(ended=True))) == 100_000


def test_the_logs_of_two_processes_are_shown_in_the_order_that_they_were_written():
    first, second, third = (f'{{"timestamp":"2030-01-01T00:00:0{n}Z"}}' for n in (1, 2, 3))
    merged = in_order([("orchestrator", [first, third]), ("worker", [second, "printed"])])
    assert [raw for _, raw in merged] == [first, second, "printed", third]


@pytest.mark.parametrize("printed", ["[1]", '{"event": 1}', "42", "[bold]plain"])
def test_what_a_tool_prints_is_not_taken_for_a_record(printed):
    assert readable("worker", printed).plain == printed


def test_a_logged_value_cannot_move_the_cursor_or_forge_a_line():
    record = {"timestamp": "2030-01-01T00:00:00Z", "level": "info", "event": "e", "k": "\x1b[2J\nx"}
    assert readable("worker", json.dumps(record)).plain.endswith(r"k=\u001b[2J\nx")

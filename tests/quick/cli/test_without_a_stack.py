import io
import json
import socket
import subprocess
import sys

import pytest
import typer

from toolrelay.cli import app
from toolrelay.cli.commands.options import read_values, seconds
from toolrelay.cli.render.text import duration
from toolrelay.display import inert


@pytest.fixture(autouse=True)
def nowhere(monkeypatch):
    """An address that refuses connections, as both the orchestrator's and Redis's."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        monkeypatch.setenv("TOOLRELAY_URL", f"http://{address}")
        monkeypatch.setenv("TOOLRELAY_REDIS_URL", f"redis://{address}")
        monkeypatch.setattr("toolrelay.client.link.backoff", lambda retries: 0)
        yield address


def command(*arguments, cwd=None, flags=()):
    argv = [sys.executable, *flags, "-m", "toolrelay", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, cwd=cwd)


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["run", "--help"]])
def test_help_and_version_import_nothing_heavy(arguments):
    done = command(*arguments, flags=["-X", "importtime"])
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "toolrelay" in done.stdout
    assert "typer" in imported
    assert not imported & {"pydantic", "httpx2", "celery", "openai", "redis", "rich", "asyncio"}


def test_every_command_is_in_the_help_and_every_client_has_json(cli):
    commands = typer.main.get_command(app).commands
    listed = cli("--help").out
    assert all(f"\n  {name} " in listed for name in commands)
    without = {name for name in commands if "--json" not in cli(name, "--help").out}
    assert without == {
        *("demo", "dev", "serve", "worker", "publish", "migrate"),
        *("init", "deploy", "scale"),
    }


def test_no_orchestrator_is_one_sentence(cli, nowhere):
    done = cli("run", "hello")
    assert (done.code, done.out, done.err.count("\n")) == (1, "", 1)
    assert nowhere in done.err
    assert "toolrelay dev" in done.err


def test_doctor_diagnoses_no_orchestrator(cli, nowhere):
    done = cli("doctor", "--json")
    (check,) = json.loads(done.out)["checks"]
    assert (done.code, check["name"], check["status"]) == (1, "orchestrator", "failed")
    assert nowhere in check["detail"]


def test_doctor_diagnoses_a_bad_setting(cli, monkeypatch):
    monkeypatch.setenv("TOOLRELAY_URL", "no-scheme")
    done = cli("doctor")
    assert done.code == 1
    assert "TOOLRELAY_URL" in done.out


def test_a_character_that_the_terminal_lacks_is_spelled_out(cli, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="latin-1")
    monkeypatch.setattr(sys, "stdout", terminal)
    assert cli("doctor").code == 1
    assert rb"\u2717 orchestrator" in terminal.buffer.getvalue()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run"], "either a question"),
        (["run", " "], "empty"),
        (["run", "hi", "--attach", "r1"], "either a question"),
        (["run", "--attach", "r1", "--model", "m"], "no effect"),
        (["run", "hi", "--context", "customer"], "key=text"),
        (["run", "hi", "--param", "temperature:=NaN"], "not JSON"),
        (["approve", "r.c", "--arguments", "{"], "not JSON"),
        (["stats", "--window", "soon"], "such as 90s"),
        (["stats", "--window", "100d"], "to 90d"),
        (["resolve", "r.c"], "--happened"),
    ],
)
def test_bad_usage_is_refused_before_any_request(cli, arguments, complaint):
    done = cli(*arguments)
    assert done.code == 2
    assert complaint in done.err


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("def setup():\n    {}['DB']\n\nsetup()\n", ["line 4", "line 2, in setup", "KeyError"]),
        ("def broken(:\n", ["line 1", "SyntaxError"]),
    ],
)
def test_a_module_that_raises_shows_only_its_own_frames(tmp_path, source, shown):
    (tmp_path / "mine.py").write_text(source)
    done = command("publish", "mine.py", cwd=tmp_path)
    frames = [line for line in done.stderr.splitlines() if line.startswith("  File ")]
    assert done.returncode == 1
    assert frames
    assert all("mine.py" in frame for frame in frames)
    assert all(text in done.stderr for text in shown)


def test_no_redis_is_one_sentence(tmp_path):
    done = command("publish", "toolrelay.demo.tools", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "TOOLRELAY_REDIS_URL" in done.stderr


def test_values_are_text_unless_marked_as_json():
    entries = ["zip=01234", "n:=3", "url=a=b:=c", '{"tags": ["x"]}', "empty="]
    expected = {"zip": "01234", "n": 3, "url": "a=b:=c", "tags": ["x"], "empty": ""}
    assert read_values(entries, "--context") == expected


def test_times_are_read_and_written_in_units():
    assert [seconds(text) for text in ("90", "1.5m", "2h", "1d")] == [90, 90, 7200, 86400]
    written = [duration(time) for time in (0.004, 0.9999, 59.99, 3725)]
    assert written == ["4 ms", "1.0 s", "1m 00s", "1h 02m"]


def test_control_characters_are_spelled_out_and_ordinary_text_is_kept():
    assert inert("\x1b[2J\u202e\r\ud800") == r"\u001b[2J\u202e\r\ud800"
    ordinary = "naïve 日本語 שלום 👩‍👩‍👧\n\ttabbed"
    assert inert(ordinary) == ordinary


def test_invisible_characters_are_spelled_out_unless_an_emoji_or_a_script_needs_them():
    for unseen in "\xad\u034f\u180e\u200c\u200d\u206a\u3164\ufe00\ufe0f\U000e0100\U000e01ef":
        assert inert(f"a{unseen}b").isascii()
    assert inert("é\u200c\u200d\ufe0f\ufe0e") == "é\u200c" + r"\u200d\ufe0f\ufe0e"
    needed = "\u2764\ufe0f\u200d\U0001f525 1\ufe0f\u20e3 \u06cc\u200c\u062e"
    assert inert(needed) == needed


@pytest.mark.parametrize(
    ("words", "instead"),
    [
        ("retry err_12ab", "toolrelay retry --error-group err_12ab"),
        ("calls err_12ab", "toolrelay errors err_12ab"),
        ("retry run_12ab", "toolrelay calls --failed"),
        ("calls run_12ab", "toolrelay trace run_12ab"),
    ],
)
def test_another_kind_of_id_is_not_taken_for_a_call_that_has_expired(cli, words, instead):
    done = cli(*words.split())
    assert (done.code, instead in done.err) == (1, True)


@pytest.mark.parametrize("name", ["retry", "calls"])
def test_a_calls_id_is_looked_up_though_it_starts_like_a_runs(cli, nowhere, name):
    assert nowhere in cli(name, "run_12ab.call_1").err

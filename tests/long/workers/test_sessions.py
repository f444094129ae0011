"""Sessions of functions, on real workers of each pool."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

import httpx2
import psutil
import pytest

from tests.waiting import wait_for
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

TOOLS = Path(__file__).with_name("session_tools.py")


def script(request):
    """A question is a list of turns, each a list of calls."""
    turns = json.loads(request.question)
    return [ToolCall(*call) for call in turns[request.turn]] if turns[request.turn :] else "Done."


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    (path := tmp_path_factory.mktemp("sessions") / "log").touch()
    return path


@pytest.fixture(scope="module")
def stack(log):
    env = {"SESSION_LOG": str(log), "TOOLRELAY_LEASE_SECONDS": "4"}
    with LocalStack(TOOLS, workers=0, model=ScriptedModel(script), env=env) as stack:
        yield stack


@pytest.fixture(scope="module", params=["async", "prefork"])
def pool(request):
    return request.param


@pytest.fixture(scope="module")
def _workers():
    return {}


@pytest.fixture
def worker(stack, pool, _workers):
    """The stack's only worker. Tests share it until one ends it."""
    for other in _workers.keys() - {pool}:
        _workers.pop(other).stop()
    if pool not in _workers or _workers[pool].returncode is not None:
        _workers[pool] = stack.start_worker(pool=pool, concurrency=2, drain_timeout=5)
    return _workers[pool]


@pytest.fixture
def talk():
    return token_hex(4)


def visit(page, seconds=0):
    return "visit", {"page": page, "seconds": seconds}


def run(stack, *turns, **options):
    return stack.client.run(json.dumps(turns), tools=["*"], **options)


def lines(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def has_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def endings(run):
    return [(call.status, call.error and call.error.type) for call in run.calls]


@pytest.mark.parametrize("how", ["return", "decline", "raise"])
def test_the_secrets_of_a_sessions_earlier_calls_stay_redacted(stack, worker, talk, how):
    for secrets in ({"token": "hidden-first-token"}, {"token": "hidden-second-token"}, None):
        last = run(stack, [("quote_tokens", {"how": how})], conversation_id=talk, secrets=secrets)
    [call] = last.calls
    assert (call.error.message if call.error else call.result) == "[redacted] [redacted]"
    assert "hidden-" not in f"{last.model_dump_json()} {stack.client.trace(last.id)}"
    assert "Signed in with" in worker.logs()
    assert "hidden-" not in worker.logs()


def test_calls_share_their_conversations_state_in_the_models_order(stack, worker, talk):
    first = run(stack, [visit("a", 0.3), visit("b"), visit("c", 0.1)], conversation_id=talk)
    again = run(stack, [visit("d")], conversation_id=talk)
    assert again.calls[0].result["pages"] == ["a", "b", "c", "d"]
    assert run(stack, [visit("e")]).calls[0].result["pages"] == ["e"]
    [listed] = [each for each in stack.client.sessions().sessions if each.conversation_id == talk]
    assert (listed.name, listed.worker, listed.calls) == ("tab", worker.name, 0)
    assert talk in httpx2.get(stack.url).text
    command = [sys.executable, "-m", "toolrelay", "sessions"]
    assert talk in subprocess.check_output(command, env={"TOOLRELAY_URL": stack.url}, text=True)
    assert stack.client.workers()[0].sessions >= 2
    assert first.calls[0].result["id"] == again.calls[0].result["id"]


def test_a_fork_its_continuation_and_a_sub_agent_do_not_get_the_parents(stack, worker):
    parent = run(
        stack, [visit("a")], [visit("b"), ("helper", {"task": json.dumps([[visit("s")]])})]
    )
    child = stack.client.get_run(parent.calls[2].child_run_id)
    fork = stack.client.wait(stack.client.fork(parent.id, iteration=2).id)
    later = [run(stack, [visit("z")], previous_run_id=each.id) for each in (parent, fork)]
    by_history = stack.client.run(
        [*later[1].messages, {"role": "user", "content": json.dumps([[visit("h")]])}], tools=["*"]
    )
    assert endings(fork)[0] == ("tool_error", "session_lost")
    pages = [each.calls[0].result["pages"] for each in (child, *later, by_history)]
    assert pages == [["s"], ["a", "b", "z"], ["z"], ["z", "h"]]


def test_an_approved_call_runs_in_the_session(stack, worker):
    waiting = run(stack, [visit("shop"), ("buy", {"item": "lamp"})])
    stack.client.approve(waiting.awaiting[0])
    assert stack.client.wait(waiting.id).calls[1].result == ["shop", "lamp", True]


def test_a_plain_session_keeps_its_thread_and_closes_before_the_next_opens(stack, worker, log):
    jot, (first, second) = ("jot", {"text": "x"}), (token_hex(4), token_hex(4))
    assert [call.result for call in run(stack, [jot, jot], conversation_id=first).calls] == [1, 2]
    assert run(stack, [jot], conversation_id=second).calls[0].result == 1
    mine = [line for line in lines(log) if {first, second} & set(line.values())]
    assert mine[:3] == [{"opened": first}, {"closed": first}, {"opened": second}]
    told = run(stack, [jot], [jot], conversation_id=first)
    assert endings(told) == [("tool_error", "session_lost"), ("succeeded", None)]


@pytest.mark.parametrize(
    ("trouble", "tool", "ending", "attempts"),
    [
        ("raise", visit("a"), ("succeeded", None), 2),
        ("refuse", visit("a"), ("tool_error", "ToolError"), 1),
        ("hang", ("dawdle", {"mark": "a"}), ("timed_out", "timeout"), 1),
    ],
)
def test_a_session_that_fails_to_open_loses_nothing(
    stack, worker, log, talk, trouble, tool, ending, attempts
):
    log.with_name(f"{talk}.trouble").write_text(trouble)
    done = run(stack, [tool], [visit("b")], conversation_id=talk)
    assert endings(done) == [ending, ("succeeded", None)]
    assert (len(done.calls[0].attempts), done.calls[0].in_doubt) == (attempts, False)


def test_a_timeout_stops_the_call_and_leaves_the_sessions_programs(stack, worker):
    done = run(stack, [visit("a"), ("dawdle", {"mark": worker.name}), visit("b")])
    assert [call.status for call in done.calls] == ["succeeded", "timed_out", "succeeded"]
    assert done.calls[2].result["pages"] == ["a", "b"]
    assert not has_gone(done.calls[2].result["browser"])


def test_an_erasure_closes_it(stack, worker, log, talk):
    browser = run(stack, [visit("a")], conversation_id=talk).calls[0].result["browser"]
    stack.client.erase(conversation_id=talk)
    wait_for(lambda: {"closed": talk, "before_lifespan": True} in lines(log))
    assert has_gone(browser)


def test_a_crash_takes_the_session_and_its_programs_and_the_model_is_told(stack, worker, pool):
    turns = [visit("a")], [("crash", {"mark": pool}), visit("b")], [visit("c")]
    started = stack.client.start(json.dumps(turns), tools=["*"])
    if pool == "async":
        worker.wait()
        spare = stack.start_worker(drain_timeout=0)
    done = stack.client.wait(started.id)
    assert [call.status for call in done.calls[:2]] == ["succeeded", "lost"]
    told = "failed" if pool == "async" else "tool_error"
    assert (endings(done)[2], done.calls[3].result["pages"]) == ((told, "session_lost"), ["c"])
    wait_for(lambda: has_gone(done.calls[0].result["browser"]))
    if pool == "async":
        spare.stop()


def test_a_worker_that_is_killed_leaves_no_process(stack, worker):
    opened = run(stack, [visit("a")]).calls[0].result
    worker.signal(signal.SIGKILL)
    wait_for(lambda: has_gone(opened["browser"]) and has_gone(opened["pid"]))
    wait_for(lambda: not stack.client.workers())
    assert stack.client.sessions().sessions == []


def test_a_draining_worker_serves_its_sessions_and_then_closes_them(stack, pool, log, talk):
    worker = stack.start_worker(pool=pool, concurrency=2)
    run(stack, [visit("a")], conversation_id=talk)
    worker.signal(signal.SIGTERM)
    wait_for(lambda: stack.client.workers()[0].state == "draining")
    later = run(stack, [visit("b")], [visit("c")], conversation_id=talk)
    assert later.calls[1].result["pages"] == ["a", "b", "c"]
    assert worker.stop() == 0  # A second signal.
    assert {"closed": talk, "before_lifespan": True} in lines(log)
    assert endings(run(stack, [visit("d")], conversation_id=talk)) == [
        ("tool_error", "session_lost")
    ]


def test_a_worker_is_not_idle_until_its_sessions_have_closed(stack, worker):
    worker.stop()  # The fleet still knows its tools.
    started = stack.client.start(json.dumps([[("jot", {"text": "x"})]]), tools=["*"])
    worker = stack.start_worker(exit_when_idle=0.5)
    assert (worker.wait(), stack.client.wait(started.id).calls[0].result) == (0, 1)
    said = worker.logs()
    assert said.index("session.closing") < said.index("worker.draining")

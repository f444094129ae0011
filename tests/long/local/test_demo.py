import signal
import socket

import pytest

from tests.long.local.commands import running
from tests.waiting import wait_for
from toolrelay import ToolrelayError
from toolrelay.cli.demo_tour import run_demo
from toolrelay.testing import RawReply, ScriptedModel


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    # The demo must use none of this.
    (folder / ".env").write_text("TOOLRELAY_API_KEY=a-key-of-the-users-own\n")
    env = {"TOOLRELAY_ENV_FILE": ""}
    with (
        running("demo", "--keep", "--port", "0", cwd=folder, env=env) as demo,
        demo.client() as client,
    ):
        yield demo, client, folder


def test_the_tour_shows_real_results_from_both_workers_and_says_what_is_scripted(demo):
    command, _, _ = demo
    for text in (
        "The model is scripted",
        "Tokyo is 21°C",
        "= 1104.15",
        "set_alarm",
        "Cancel ORD-1002 (Desk lamp, $34.50)",
        "The demo approves it",
        "ORD-1001 has already shipped",
        "ORD-1002 is cancelled.",
        "PCL-2 is out for delivery",
        "2 attempts",
        "quick-worker",
        "slow-worker",
    ):
        assert text in command.printed


def test_the_traffic_has_failures_retries_and_a_call_to_approve(demo):
    _, client, _ = demo
    wanted = {"succeeded", "tool_error", "invalid", "failed", "awaiting_approval"}
    wait_for(lambda: all(client.calls(status=status, limit=1).calls for status in wanted))
    failed = wait_for(lambda: client.calls(status="failed", tool="track_parcel").calls)[0]
    assert (failed.error.type, len(failed.attempts)) == ("JSONDecodeError", 2)


def test_the_guides_three_incidents_alert_and_are_explained(demo):
    _, client, _ = demo
    wanted = {("ToolrelayWorkerEjected", "worker-3"), ("ToolrelayBuildWithdrawn", "v2")}
    wanted.add(("ToolrelayToolFailing", "track_parcel"))
    wait_for(
        lambda: wanted <= {(a.name, a.worker or a.build or a.tool) for a in client.alerts()},
        timeout=100,
        interval=1,
    )
    causes = {stats.name: stats.cause for stats in client.stats()}
    assert "100% of calls on worker-3" in causes["resize_image"]
    assert "100% of calls on build v2" in causes["render_invoice"]


def test_a_worker_that_exits_is_replaced(demo):
    command, client, _ = demo
    before = {worker.name: worker.started_at for worker in client.workers()}
    command.workers()[0].kill()
    name = command.expect(r"(\S+) ended on signal 9.*Restarting")[1]
    wait_for(lambda: any(w.name == name and w.started_at > before[name] for w in client.workers()))


def test_sigterm_ends_it_leaving_no_process_and_no_file(demo):
    command, _, folder = demo
    assert command.end(signal.SIGTERM) == 0
    assert {path.name for path in folder.iterdir()} == {".env", "printed.txt"}


def test_a_real_model_that_refuses_the_key_ends_the_demo_with_the_remedy(tmp_path):
    refusal = RawReply({"error": {"message": "Incorrect API key."}}, status=401)
    with ScriptedModel([refusal]) as model:
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "wrong"}
        with running("demo", "--model", "their-model", cwd=tmp_path, env=env) as demo:
            demo.expect(r"Error: .*OPENAI_API_KEY")
            assert demo.process.wait(60) == 1
    assert [request["model"] for request in model.requests] == ["their-model"]
    assert "Traceback" not in demo.printed


def test_a_real_model_with_no_endpoint_is_refused():
    with pytest.raises(ToolrelayError, match="--model needs OPENAI_API_KEY"):
        run_demo(model="their-model", keep=False, port=None)


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ToolrelayError, match=f"Port {port} can't be used.*--port"):
            run_demo(model=None, keep=False, port=port)

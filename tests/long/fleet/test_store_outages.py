"""A store that is down, silent or full holds up only the work that needs it."""

import json
import signal
from contextlib import contextmanager

import httpx2
import pytest
import redis
from anyio.from_thread import start_blocking_portal

from tests.chaos.proxy import Proxy
from tests.long.fleet import file_tools
from tests.waiting import wait_for
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

LARGE = "x" * 40_000
SLOTS = 2


def script(request):
    if request.question == "Write a lot.":
        return LARGE
    return "Done." if request.turn else [ToolCall(*call) for call in json.loads(request.question)]


@pytest.fixture(scope="module")
def proxy(s3):
    with start_blocking_portal() as portal:
        proxy = Proxy(s3.port)
        portal.call(proxy.open)
        yield proxy
        portal.call(proxy.close)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, s3, proxy):
    folder = tmp_path_factory.mktemp("outages")
    (folder / "models.toml").write_text(f"[models.scripted]\nmax_concurrency = {SLOTS}\n")
    env = {
        "TOOLRELAY_STORE_URL": s3.new_store(port=proxy.port),
        "TOOLRELAY_DATABASE_URL": f"sqlite:///{folder}/archive.db",
        "TOOLRELAY_MODELS_FILE": str(folder / "models.toml"),
        "TOOLRELAY_MODEL_CONCURRENCY": str(SLOTS),
        "TOOLRELAY_LEASE_SECONDS": "4",
    }
    with LocalStack(file_tools.__file__, model=ScriptedModel(script), workers=0, env=env) as stack:
        stack.start_worker(concurrency=SLOTS)
        yield stack


@pytest.fixture
def outage(request, stack, s3, proxy):
    @contextmanager
    def lasting():
        proxy.full, proxy.partitioned = request.param == "full", request.param == "down"
        if request.param == "silent":
            s3.process.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            proxy.full = proxy.partitioned = False
            s3.process.signal(signal.SIGCONT)
        wait_for(lambda: store_is_up(stack), interval=0.25)

    return lasting


def store_is_up(stack):
    metrics = httpx2.get(f"{stack.url}/metrics", timeout=30).text
    return 'toolrelay_storage_up{kind="store"} 1' in metrics


def start(stack, *calls):
    """A run whose model makes these calls, each a tool and its arguments."""
    return stack.client.start(json.dumps(calls), tools=["*"]).id


def others_go_on(stack):
    run_id = start(stack, ("repeat", {"text": "a", "times": 2}))
    return stack.client.wait(run_id, max_wait=30).output == "Done."


def count_events(stack, run_id, **wanted):
    events = (event.model_dump() for event in stack.client.trace(run_id))
    return sum(wanted.items() <= event.items() for event in events)


@pytest.mark.parametrize(
    ("outage", "call"),
    [
        ("down", ("repeat", {"text": LARGE, "times": 0})),
        ("silent", ("repeat", {"text": LARGE, "times": 0})),
        ("down", ("draw", {})),
    ],
    indirect=["outage"],
)
def test_runs_that_need_the_store_are_parked_and_others_are_asked(stack, outage, call):
    stack.client.pause("describe")
    runs = [start(stack, call, ("describe", {"files": []})) for _ in range(2 * SLOTS)]
    wait_for(lambda: all(count_events(stack, id, type="call.finished") for id in runs))
    with outage():
        stack.client.resume("describe")
        wait_for(
            lambda: all(count_events(stack, id, error_type="store_unavailable") for id in runs)
        )
        assert others_go_on(stack)
        assert not store_is_up(stack)
        assert {run.waiting_for for run in stack.client.runs(status="running").runs} == {"storage"}
    for id in runs:
        assert stack.client.wait(id).output == "Done."
        assert count_events(stack, id, type="model.responded") == 2


@pytest.mark.parametrize("outage", ["full", "silent"], indirect=True)
def test_a_long_reply_that_the_store_will_not_take_is_kept_and_asked_for_once(stack, outage):
    with outage():
        run = stack.client.run("Write a lot.", tools=["*"])
        assert run.output == LARGE
        assert count_events(stack, run.id, type="model.requested") == 1
        assert not store_is_up(stack)


@pytest.mark.parametrize("outage", ["full"], indirect=True)
def test_one_refused_upload_keeps_the_alert_up_until_there_is_room(stack, outage, proxy):
    with outage():
        refused = httpx2.post(f"{stack.url}/v1/files?name=a.txt", content=LARGE, timeout=30)
        assert refused.status_code == 503
        before = proxy.refused
        wait_for(lambda: proxy.refused >= before + 4)  # More than a lease of its own tries.
        assert not store_is_up(stack)


@pytest.fixture(scope="module")
def forking(stack):
    """Last, since it changes the worker for the tests that follow."""
    stack.workers[0].kill()
    stack.start_worker(pool="prefork", concurrency=SLOTS)


def call(stack, tool, arguments, **options):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    calls = [{"id": "c", "type": "function", "function": function}]
    return stack.client.call_tools(calls, tools=["*"], max_wait=0, **options).id


def count_in_ledger(stack, run_ids, **wanted):
    """The API would need the store to show these calls."""
    with redis.Redis.from_url(stack.redis_url) as ledger:
        calls = [json.loads(ledger.hget(f"tr:run:{id}", "call:c")) for id in run_ids]
    return sum(wanted.items() <= call.items() for call in calls)


@pytest.mark.parametrize(
    ("outage", "needs"),
    [("down", "arguments"), ("silent", "arguments"), ("down", "file")],
    indirect=["outage"],
)
def test_calls_that_need_the_store_wait_without_a_slot_or_an_attempt(stack, outage, needs):
    tool, arguments, options = "repeat", {"text": LARGE, "times": 0}, {}
    if needs == "file":
        file = stack.client.upload_file(b"scan", name="scan.txt")
        tool, arguments, options = "describe", {"files": [file.id]}, {"files": [file]}
    stack.client.pause(tool)
    runs = [call(stack, tool, arguments, **options) for _ in range(2 * SLOTS)]
    wait_for(lambda: count_in_ledger(stack, runs, waiting_for="limit") == len(runs))
    with outage():
        stack.client.resume(tool)
        wait_for(lambda: count_in_ledger(stack, runs, waiting_for="storage") == len(runs))
        assert others_go_on(stack)
    for id in runs:
        (ended,) = stack.client.wait(id).calls
        assert (ended.status, len(ended.attempts)) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("outage", "tool", "pool"),
    [("full", "repeat", "async"), ("silent", "write", "async"), ("full", "write", "prefork")],
    indirect=["outage"],
)
def test_results_wait_for_the_store_without_their_slots(request, stack, outage, tool, pool):
    if pool == "prefork":
        request.getfixturevalue("forking")
    arguments = {"text": "x", "times": len(LARGE)} | ({"name": "x.txt"} if tool == "write" else {})
    with outage():
        runs = [call(stack, tool, arguments) for _ in range(3 * SLOTS)]
        wait_for(lambda: count_in_ledger(stack, runs, status="running") == len(runs))
        assert others_go_on(stack)
        wait_for(lambda: not store_is_up(stack))
    for id in runs:
        (ended,) = stack.client.wait(id).calls
        assert (ended.status, len(ended.attempts)) == ("succeeded", 1)
        assert ended.result == LARGE or ended.files[0].size == len(LARGE)

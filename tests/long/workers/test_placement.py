"""Which of several real workers gets a call."""

import signal
from collections import Counter

import pytest

from tests.long.workers.bench import TOOLS, Bench
from tests.waiting import wait_for
from toolrelay.testing import LocalStack

MODULE = '''
import asyncio, os
from toolrelay import tool

@tool(idempotent=True, max_attempts=2)
async def work(spot: str, fatal: bool = False) -> str:
    """{words}"""
    with open(spot, "a") as marks:
        marks.write(f"started {{os.getpid()}}\\n")
    if fatal:
        await asyncio.sleep(0.3)
        os._exit(9)
    while not os.path.exists(spot + ".go"):
        await asyncio.sleep(0.02)
    return "done"
'''


@pytest.fixture(scope="module")
def stack():
    """No listing or lease lapses during a test."""
    with LocalStack(TOOLS, workers=0, env={"TOOLRELAY_LEASE_SECONDS": "600"}) as stack:
        yield stack


def module(folder, words):
    (path := folder / f"{words.lower()}.py").write_text(MODULE.format(words=words))
    return path


def test_a_frozen_workers_new_calls_go_to_another_and_it_gets_calls_again_later(bench, stack):
    frozen, well = stack.start_worker(concurrency=50), stack.start_worker(concurrency=3)
    frozen.signal(signal.SIGSTOP)
    calls = bench.start_all(*[("echo", {"value": number}) for number in range(5)])
    assert [[a.worker for a in bench.ended(call).attempts] for call in calls] == [[well.name]] * 5
    assert frozen.name in bench.listed()

    frozen.signal(signal.SIGCONT)
    wait_for(lambda: bench.call("echo").attempts[0].worker == frozen.name)
    assert [len(bench.ended(call).attempts) for call in calls] == [1] * 5
    for worker in (frozen, well):
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0


def test_old_and_new_workers_are_all_busy_during_a_deploy(bench, stack, tmp_path):
    old, new = module(tmp_path, "Old"), module(tmp_path, "New")
    workers = [stack.start_worker(path, concurrency=3, build=path.stem) for path in (old, old, new)]
    assert [build.state for build in stack.client.builds()] == ["trial", "active"]
    spot = bench.spot()
    calls = [bench.start("work", spot=str(spot.path)) for _ in range(50)]
    spot.wait(count=9)
    assert Counter(spot.marks("started")) == {worker.pid: 3 for worker in workers}
    queue = stack.client.get_queue("default")
    assert (queue.running, queue.depth, queue.demand) == (9, 41, 50)
    spot.let_go()
    assert {bench.ended(call).status for call in calls} == {"succeeded"}


def test_only_the_call_that_crashes_the_only_worker_fails(tmp_path):
    """The neighbours are held until each has been through more crashes than it has attempts."""
    path = module(tmp_path, "Crashing")
    with LocalStack(path, workers=0, env={"TOOLRELAY_LEASE_SECONDS": "1"}) as stack:
        bench, worker = Bench(stack, tmp_path), stack.start_worker(name="only")
        held, fatal = bench.spot(), bench.spot()
        crasher, *others = bench.start_all(
            ("work", {"spot": str(fatal.path), "fatal": True}),
            *[("work", {"spot": str(held.path)})] * 7,
        )

        def restart_until_all_have_ended():
            nonlocal worker
            if worker.returncode is not None:
                if len(fatal.marks("started")) >= 3:
                    held.let_go()
                worker = stack.start_worker(name="only")
            return stack.client.get_run(crasher.run_id).ended

        wait_for(restart_until_all_have_ended, interval=0.1)
        assert bench.ended(crasher).status == "lost"
        assert [bench.ended(call).status for call in others] == ["succeeded"] * 7
        assert max(len(bench.ended(call).attempts) for call in others) > 2


def test_a_worker_warns_that_its_name_is_in_use(tmp_path):
    with LocalStack(module(tmp_path, "Named"), workers=0) as stack:
        first, other, second = (stack.start_worker(name=name) for name in ("gpu", "cpu", "gpu"))
        wait_for(lambda: all("worker.ready" in each.logs() for each in (first, other, second)))
        warned = ["worker.name_in_use" in each.logs() for each in (first, other, second)]
        assert warned == [False, False, True]

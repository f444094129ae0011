import pytest

from tests.long.workers.bench import ENV, TOOLS, Bench
from toolrelay.testing import LocalStack


@pytest.fixture(scope="module")
def stack():
    with LocalStack(TOOLS, workers=0, env=ENV) as stack:
        yield stack


@pytest.fixture
def bench(stack, tmp_path):
    """Afterwards, the test's tools are let go, and the workers that it started are gone."""
    earlier = len(stack.workers)
    bench = Bench(stack, tmp_path)
    yield bench
    for spot in bench.spots:
        spot.let_go()
    started = stack.workers[earlier:]
    for worker in started:
        worker.kill()

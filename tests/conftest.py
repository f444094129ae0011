import compileall
import gc
import os
import signal

import hypothesis
import pytest
import redis

from tests.audit import keys_without_expiry
from toolrelay.local.environment import isolated_environment
from toolrelay.local.redis_server import RedisServer

# Every run tries the same examples, and none is timed. LEDGER_EXAMPLES searches at random.
hypothesis.settings.register_profile(
    "steady",
    derandomize="LEDGER_EXAMPLES" not in os.environ,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("steady")


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # At the default, the collector keeps revisiting the many large libraries that tests import.
    gc.set_threshold(50_000)
    # Under PYTHONDONTWRITEBYTECODE, as in many images, each child would compile our source anew.
    if not hasattr(config, "workerinput"):
        for package in ("toolrelay", "orchestrator", "workers"):
            compileall.compile_dir(config.rootpath / package, quiet=2)


@pytest.fixture(scope="session", autouse=True)
def _no_real_settings():
    """Keep a developer's keys, addresses and `.env` from the tests and the processes they start.

    A test about `.env` itself deletes TOOLRELAY_ENV_FILE, in a folder of its own.
    """
    isolated = isolated_environment()
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - isolated.keys():
            patch.delenv(name)
        for name, value in isolated.items() - os.environ.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_key_outlives_its_run():
    """Audit every Redis that a test starts, just before it is stopped."""
    stop = RedisServer.__exit__

    def audit_and_stop(server, *failure):
        try:
            if server.running and not any(failure):
                with redis.Redis.from_url(server.url, socket_timeout=30) as client:
                    assert keys_without_expiry(client) == []
        finally:
            stop(server, *failure)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RedisServer, "__exit__", audit_and_stop)
        yield


@pytest.fixture
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """A real, empty Redis of this test's own."""
    return redis_server.url


@pytest.fixture(scope="session")
def postgresql():
    from tests.servers import PostgreSQL

    with PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    from tests.servers import S3

    with S3() as server:
        yield server

"""A worker behind TLS and an ACL, on a network that falls silent and a Redis that fills."""

import os
import subprocess
import sys
from urllib.parse import quote

import pytest
import redis
from kombu.exceptions import OperationalError
from pydantic import SecretStr

from tests.long.workers.bench import ENV, TOOLS, log_lines
from tests.redis_faults import drop_other_clients, past_its_memory_limit
from tests.tls import Authority, TlsFront
from tests.waiting import wait_for
from toolrelay.config.settings import Settings
from toolrelay.testing import LocalStack
from toolrelay.workers.celery.config import create_app

PASSWORD = "p@ss/word#1"
ACL = "+@all -@dangerous ~tr:* &tr:*"
ANOTHER_APP = {
    "CELERY_BROKER_URL": "nonesuch://127.0.0.1:1",
    "CELERY_BROKER_READ_URL": "nonesuch://127.0.0.1:1",
    "CELERY_BROKER_WRITE_URL": "nonesuch://127.0.0.1:1",
    "CELERY_RESULT_BACKEND": "nonesuch://127.0.0.1:1",
    "CELERY_CONFIG_MODULE": "nonesuch",
    "CELERY_LOADER": "nonesuch:Loader",
}


@pytest.fixture(scope="module")
def stack():
    config = {"requirepass": PASSWORD, "appendfsync": "everysec"}
    with LocalStack(TOOLS, workers=0, env=ENV, redis_config=config) as stack:
        yield stack


@pytest.fixture(scope="module")
def proxy(stack, tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("tls"))
    with redis.Redis.from_url(stack.redis_url) as store:
        # INFO and CONFIG are only for the warnings at start.
        rules = [*ACL.split(), "+info", "+config|get"]
        store.execute_command("ACL", "SETUSER", "limited", "on", f">{PASSWORD}", *rules)
    with TlsFront(stack.redis.port, authority) as proxy:
        proxy.url = f"rediss://limited:{quote(PASSWORD, safe='')}@127.0.0.1:{proxy.port}/0"
        proxy.authority = authority.pem
        yield proxy


@pytest.fixture(scope="module")
def env(proxy):
    return {"TOOLRELAY_REDIS_URL": f"{proxy.url}?ssl_ca_certs={proxy.authority}", **ANOTHER_APP}


@pytest.fixture(scope="module")
def worker(stack, env):
    return stack.start_worker(concurrency=1, env=env)


def test_a_worker_warns_of_a_redis_that_may_forget(worker):
    assert "appendfsync everysec" in log_lines(worker, "redis.not_durable")[0]["detail"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [("stats", "max-concurrency"), ("conf", "secret_url"), ("report", "kombu")],
)
def test_celerys_inspections_answer_and_show_no_password(worker, env, command, expected):
    control = create_app(Settings(redis_url=SecretStr(env["TOOLRELAY_REDIS_URL"]))).control
    inspect = control.inspect([f"celery@{worker.name}"], timeout=30)
    answer = str(getattr(inspect, command)())
    assert expected in answer
    assert quote(PASSWORD, safe="") not in answer


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("revoke", {"task_id": "run_1.call_1"}),
        ("terminate", {"task_id": "run_1.call_1", "signal": "TERM"}),
        ("rate_limit", {"task_name": "pay", "rate_limit": "1/m"}),
        ("time_limit", {"task_name": "pay", "hard": 1}),
    ],
)
def test_a_celery_command_that_would_do_nothing_says_so(worker, env, command, arguments):
    control = create_app(Settings(redis_url=SecretStr(env["TOOLRELAY_REDIS_URL"]))).control
    name = f"celery@{worker.name}"
    [reply] = control.broadcast(command, arguments, [name], reply=True, timeout=30)
    assert f"do not take {command}. Use" in reply[name]["error"]


def test_celerys_report_shows_no_password(env):
    command = [sys.executable, "-m", "celery", "-A", "toolrelay.workers.app", "report"]
    env = {**os.environ, "TOOLRELAY_REDIS_URL": env["TOOLRELAY_REDIS_URL"]}
    report = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert "secret_url" in report
    assert quote(PASSWORD, safe="") not in report


def test_celery_refuses_a_certificate_that_it_cannot_verify(proxy):
    app = create_app(Settings(redis_url=SecretStr(proxy.url)))
    with app.connection_for_read() as link, pytest.raises(OperationalError, match="VERIFY_FAILED"):
        link.ensure_connection(max_retries=0)


def test_a_worker_finds_its_way_back_after_a_silent_drop(worker, bench, proxy):
    assert bench.call("echo", value=1).result == 1
    proxy.fall_silent()
    # Its message goes to the pop that fell silent, and is lost.
    assert bench.call("echo", value=2).result == 2
    assert quote(PASSWORD, safe="") not in worker.logs()
    assert PASSWORD not in worker.logs()


def test_accepted_calls_finish_on_a_full_redis_even_after_a_reconnect(worker, bench, stack):
    first, spot = bench.hold("hold")
    second = bench.start("echo", value=3)
    with redis.Redis.from_url(stack.redis_url) as store, past_its_memory_limit(store):
        store.config_resetstat()
        drop_other_clients(store)
        # The worker's last step in reconnecting. Redis 8 refuses it, and Redis 7 does not.
        wait_for(lambda: "cmdstat_subscribe" in store.info("commandstats"))
        spot.let_go()
        assert [bench.ended(call).result for call in (first, second)] == ["done", 3]
    assert [line for line in log_lines(worker) if "maxmemory" in line.get("error", "")] == []
    assert wait_for(create_app(Settings(redis_url=SecretStr(stack.redis_url))).control.ping)


def test_celerys_shutdown_command_drains_and_the_acl_has_refused_nothing(worker, stack):
    app = create_app(Settings(redis_url=SecretStr(stack.redis_url)))

    def asked():
        app.control.shutdown()
        return log_lines(worker, "worker.draining")

    wait_for(asked, interval=0.2)
    assert worker.wait() == 0
    with redis.Redis.from_url(stack.redis_url) as store:
        assert store.acl_log() == []

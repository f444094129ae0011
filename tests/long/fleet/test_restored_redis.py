"""A backup of Redis is restored under a running fleet."""

import shutil
from pathlib import Path

import redis

from tests.long.workers.bench import ENV, TOOLS, Bench
from tests.waiting import wait_for
from toolrelay.testing import LocalStack


def test_a_queued_call_that_has_since_been_made_is_not_made_again(tmp_path):
    with LocalStack(TOOLS, env=ENV) as stack, redis.Redis.from_url(stack.redis_url) as server:
        bench, client = Bench(stack, tmp_path), stack.client
        files = Path(server.config_get("dir")["dir"], "appendonlydir")
        spot = bench.spot()
        spot.let_go()
        client.pause("hold")
        call = bench.start("hold", spot=str(spot.path))
        wait_for(lambda: client.get_call(call.id).waiting_for == "limit")
        shutil.copytree(files, tmp_path / "backup")
        client.resume("hold")
        wait_for(lambda: not server.exists(f"tr:run:{call.run_id}"))
        made = client.get_call(call.id)

        stack.redis.kill()
        shutil.copytree(tmp_path / "backup", files, dirs_exist_ok=True)
        stack.redis.start()
        wait_for(lambda: "redis.caught_up" in stack.orchestrators[0].logs())
        client.resume("hold")
        assert client.get_call(call.id) == made
        assert bench.call("hold", spot=str(spot.path)).status == "succeeded"
        assert len(spot.marks("started")) == 2

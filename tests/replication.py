"""Real replicas of a real Redis."""

from contextlib import contextmanager

import psutil
from redis import Redis

from tests.quick.ledger.desk import Desk
from tests.waiting import wait_for
from toolrelay.local.redis_server import RedisServer


class SentinelDesk(Desk):
    """Its ledger finds the primary through the sentinels."""

    def __init__(self, redis, **settings):
        super().__init__(redis.url, fleet_url=redis.fleet_url, **{"lease_seconds": 10, **settings})


@contextmanager
def replica_of(primary, folder):
    with RedisServer(folder) as replica, Redis.from_url(primary.url) as client:
        client.config_set("repl-diskless-sync-delay", 0)
        count = client.info("replication")["connected_slaves"] + 1
        with Redis.from_url(replica.url) as other:
            other.replicaof("127.0.0.1", primary.port)
        wait_for(lambda: client.publish("any", "") or client.wait(count, 100) >= count)
        yield replica


@contextmanager
def frozen(server):
    process = psutil.Process(server.pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()

"""Real replicas of a real Redis."""

from contextlib import contextmanager

import psutil
from redis import Redis

from tests.ledger.desk import Blocking, Desk
from tests.waiting import wait_for
from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.local.redis_server import RedisServer


class SentinelDesk(Desk):
    """Its ledger finds the primary through the sentinels."""

    def __init__(self, redis, **settings):
        super().__init__(redis.url)
        self.ledger = Ledger(Settings(redis_url=redis.fleet_url, **settings))
        for part in vars(self.ledger).keys() - {"store", "archive"}:
            setattr(self, part, Blocking(getattr(self.ledger, part), self.wait))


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

"""Save a small ledger as the fixture of its format. Run this once, when a format is added.

`1.json` was made in the same way, with the source and the test helpers of the first release.
"""

import json
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.quick.ledger.desk import Desk, spec
from toolrelay.ledger.turns import Ending
from toolrelay.records import RunStatus
from toolrelay.testing import RedisServer


def fill(desk):
    pay, report = spec("pay", approval=True), spec("report", queue="slow")
    desk.register("w1", pay, slots=4)
    desk.catalog.publish([report])
    (ended,) = desk.start(report)
    desk.work(ended)
    desk.turns.commit(desk.turns.claim(1).runs[0], ending=Ending(status=RunStatus.COMPLETED))
    (asking,) = desk.start(pay)
    desk.claim(asking)
    return {"ended": ended, "asking": asking, "ready": desk.runs.create(desk.new_run())}


def commands(redis):
    # That key ties the ledger to one database and one Redis process.
    for key in sorted({*redis.keys()} - {"tr:storage"}):
        match redis.type(key):
            case "string":
                yield ["SET", key, redis.get(key)]
            case "hash":
                yield ["HSET", key, *chain(*redis.hgetall(key).items())]
            case "list":
                yield ["RPUSH", key, *redis.lrange(key, 0, -1)]
            case "set":
                yield ["SADD", key, *redis.smembers(key)]
            case "zset":
                members = redis.zrange(key, 0, -1, withscores=True)
                yield ["ZADD", key, *chain(*map(reversed, members))]
        if (ttl := redis.pttl(key)) > 0:
            yield ["PEXPIRE", key, ttl]


if __name__ == "__main__":
    with (
        TemporaryDirectory() as folder,
        RedisServer(Path(folder)) as server,
        Desk(server.url) as desk,
    ):
        fixture = {**fill(desk), "commands": list(commands(desk.redis))}
        path = Path(__file__).with_name(f"{desk.redis.get('tr:format')}.json")
        path.write_text(json.dumps(fixture) + "\n")

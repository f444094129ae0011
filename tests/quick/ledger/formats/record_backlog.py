"""Print a ledger whose calls wait in every way that they could before format 7.

Run it with a release's Python, in that release's source, and give it the URL of an empty Redis.
`backlog-1.json` is from 7ee86dd, and `backlog-6.json` from 9dd673b.
"""

import json
import sys
from itertools import chain

from tests.ledger.desk import Desk, spec  # The release's own.


def fill(desk):
    work, single = spec(queue_timeout=1e9), spec("single", max_concurrency=1, queue_timeout=1e9)
    handed_over, popped = desk.start(work, work)
    for _ in range(4):  # The fourth parks it.
        desk.attempts.hand_over(handed_over)
    desk.redis.delete("tr:celery:default")
    ended, released, held = desk.start(single, single, single)
    for id in (ended, released, held):
        desk.claim(id)
    desk.finish(ended)
    queued = desk.start(*[work] * 20, tenant="other")  # In format 6, only 16 get a message.
    return {"ready": [handed_over, popped, released, *queued], "held": held}


def commands(redis):
    for key in sorted(redis.keys()):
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


if __name__ == "__main__":
    with Desk(sys.argv[1]) as desk:
        print(json.dumps({**fill(desk), "commands": list(commands(desk.redis))}))

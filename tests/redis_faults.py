"""Trouble for a test's own Redis, made through a client of it."""

from contextlib import contextmanager


@contextmanager
def _with_limit_of_one(redis, setting):
    redis.config_set(setting, 1)
    try:
        yield
    finally:
        redis.config_set(setting, 0)


def past_its_memory_limit(redis):
    return _with_limit_of_one(redis, "maxmemory")


def short_of_replicas(redis):
    return _with_limit_of_one(redis, "min-replicas-to-write")


@contextmanager
def as_a_replica(redis):
    """It follows itself, so that its data stays as it is."""
    redis.replicaof("127.0.0.1", redis.config_get("port")["port"])
    try:
        yield
    finally:
        redis.replicaof("NO", "ONE")


def drop_other_clients(redis):
    redis.client_kill_filter(_type="normal")
    redis.client_kill_filter(_type="pubsub")

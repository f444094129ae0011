"""Trouble for a test's own Redis, made through a client of it."""

from contextlib import contextmanager


@contextmanager
def past_its_memory_limit(redis):
    redis.config_set("maxmemory", 1)
    try:
        yield
    finally:
        redis.config_set("maxmemory", 0)


def drop_other_clients(redis):
    redis.client_kill_filter(_type="normal")
    redis.client_kill_filter(_type="pubsub")

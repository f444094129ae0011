"""What a conversation of 300 turns asks of its model and of storage."""

import json
from pathlib import Path

import pytest
from redis import Redis

from tests.quick.orchestrator.engine import long_tools
from tests.waiting import wait_for
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall

TURNS = 300
LIMIT = 32_000


class Reader:
    """Reads the page that each message names, and refuses what is over its limit."""

    def __init__(self, size):
        self.size, self.last, self.changes_of_prefix = size, [], 0

    def __call__(self, request):
        if (tokens := len(json.dumps(request.raw)) // 4) > LIMIT:
            said = f"prompt is too long: {tokens} tokens > {LIMIT} maximum"
            return RawReply({"error": {"message": said}}, status=400)
        self.changes_of_prefix += request.messages[: len(self.last)] != self.last
        self.last = request.messages
        if request.messages[-1]["role"] == "tool":
            return "I have read it."
        return ToolCall("page", {"name": request.question[-8:], "size": self.size})


def bytes_in(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def bytes_of_keys(redis):
    return sum(redis.memory_usage(key, samples=0) or 0 for key in redis.scan_iter(count=1000))


@pytest.mark.parametrize(("size", "most_bytes"), [(15_000, 12_000_000), (3_300, 8_000_000)])
def test_it_goes_on_to_the_end_and_takes_space_in_proportion(tmp_path, size, most_bytes):
    """This counts the store, Redis's keys, and the database with its write-ahead log of 4 MB."""
    env = {
        "TOOLRELAY_STORE_URL": (tmp_path / "store").as_uri(),
        "TOOLRELAY_DATABASE_URL": f"sqlite:///{tmp_path}/archive.db",
    }
    reader = Reader(size)
    with (
        LocalStack(long_tools.__file__, model=ScriptedModel(reader), env=env) as stack,
        Redis.from_url(stack.redis_url) as redis,
    ):
        options = {"tools": ["page"]}
        for turn in range(TURNS):
            run = stack.client.run(f"Read page {turn:03}", **options)
            assert run.status == "completed", run.error
            options = {"previous_run_id": run.id}
        wait_for(lambda: not redis.keys("tr:run:*"))
        stored = bytes_in(tmp_path) + bytes_of_keys(redis)

    text = sum(len(message["content"] or "") for message in run.messages)
    print(f"{text:,} characters take {stored:,} bytes, with {reader.changes_of_prefix} cuts.")
    assert text > TURNS * size
    assert stored < most_bytes
    assert 0 < reader.changes_of_prefix < TURNS / 3

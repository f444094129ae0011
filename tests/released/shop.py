"""A deployment of the tools in programs/, with a Redis, a model and keys of its own."""

import asyncio
import json
from pathlib import Path

from redis import Redis

from toolrelay.testing import RawReply, RedisServer, ScriptedModel, ToolCall

from .api import Api
from .deployment import Deployment

PROGRAMS = Path(__file__).parent / "programs"
WEBHOOK_SECRET = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3JldA=="
KEY, OTHER_TENANTS_KEY = "s3cret-0123456789-operator", "s3cret-0123456789-branch"
ATTIC_KEY, ANAS_KEY = "s3cret-0123456789-attic", "s3cret-0123456789-ana"

_KEYS_FILE = f"""
[[keys]]
name = "branch"
key = "{OTHER_TENANTS_KEY}"
tenant = "branch"
scopes = ["run"]
tools = ["pay", "reserve"]
context = {{ region = "eu" }}
"""
_KEYS_AFTER_FORMAT_1 = f"""
[[keys]]
name = "attic"
key = "{ATTIC_KEY}"
tenant = "attic"
scopes = ["run", "operate", "erase"]

[[keys]]
name = "ana"
key = "{ANAS_KEY}"
tenant = "default"
customer = "ana"
scopes = ["run"]
"""


class Shop(Deployment):
    """Its model reads each question as JSON: a list with one step for each turn.

    A step is `[tool, arguments]`, or an HTTP status to answer once, or a gate to wait for.
    After the last step the model answers with the number of results that it was shown.
    """

    def __init__(self, folder, env=None):
        self.folder = folder
        self.model = ScriptedModel(self._script)
        self.redis = RedisServer(folder / "redis")
        self._answered = set()
        (folder / "effects").touch()
        settings = {
            "SHOP_FOLDER": str(folder),
            "TOOLRELAY_MODEL": "scripted",
            "TOOLRELAY_API_KEY": KEY,
            "TOOLRELAY_WEBHOOK_HOSTS": "127.0.0.1",
            "TOOLRELAY_WEBHOOK_SECRET": WEBHOOK_SECRET,
        }
        super().__init__(folder, settings | (env or {}))

    def __enter__(self):
        self.enter_context(self.redis)
        self.enter_context(self.model)
        self._env |= {"TOOLRELAY_REDIS_URL": self.redis.url, "OPENAI_BASE_URL": self.model.url}
        return self

    def orchestrator(self, installation, name, env=None):
        keys = self.folder / f"{name}.toml"
        keys.write_text(_KEYS_FILE + _KEYS_AFTER_FORMAT_1 * (installation.ledger_format > 1))
        env = {"TOOLRELAY_KEYS_FILE": str(keys), **(env or {})}
        return super().orchestrator(installation, name, env)

    def shop_worker(self, installation, name, queues="default"):
        tools = [PROGRAMS / "shop.py", "toolrelay.demo.tools"]
        if installation.ledger_format > 1:
            tools.append(PROGRAMS / "workshop.py")
        return self.worker(installation, name, *tools, f"--queues={queues}")

    def api(self, orchestrator, key=KEY):
        return self.enter_context(Api(orchestrator.url, key))

    def open_gate(self, gate):
        (self.folder / gate).touch()

    def effects(self, label):
        lines = map(json.loads, (self.folder / "effects").read_text().splitlines())
        return [effect for effect in lines if effect["label"] == label]

    def runs_in_redis(self, run_ids):
        """How many of these have not moved to the archive."""
        with Redis.from_url(self.redis.url) as redis:
            return redis.exists(*(f"tr:run:{run_id}" for run_id in run_ids))

    def expiring_keys_of(self, run_id):
        with Redis.from_url(self.redis.url) as redis:
            keys = redis.keys(f"*:{run_id}")
            assert keys
            return [key for key in keys if redis.pttl(key) >= 0]

    def turns_asked(self, question):
        """The turn of each request that the model got for this question, counted from 0."""
        histories = [request["messages"] for request in self.model.requests]
        return [
            sum(message["role"] == "assistant" for message in history)
            for history in histories
            if {"role": "user", "content": question} in history
        ]

    async def _script(self, request):
        # `doctor` asks a question of its own.
        first_line = request.question.partition("\n")[0]  # A list of the run's files may follow.
        steps = json.loads(first_line) if first_line.startswith("[") else []
        match steps[request.turn :]:
            case [[tool, arguments], *_]:
                return ToolCall(tool, arguments, id=f"turn{request.turn}")
            case [int(status), *_] if request.question not in self._answered:
                self._answered.add(request.question)
                return RawReply({"error": {"message": "No."}}, status=status)
            case [str(gate), *_]:
                while not (self.folder / gate).exists():
                    await asyncio.sleep(0.02)
        return f"Saw {len(request.results)} results."


def question(*steps):
    return json.dumps(steps)

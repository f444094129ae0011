"""Plays orchestrator, worker and operator against a real ledger, one step at a time."""

import asyncio
import json
from datetime import UTC, datetime

import redis

from tests.databases import database_for
from toolrelay.config.settings import Settings
from toolrelay.history.archive import tables
from toolrelay.history.erasures import ErasureFilter
from toolrelay.ledger import Ledger
from toolrelay.ledger.codec import NewCall, Turn
from toolrelay.ledger.new_run import NewRun
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.turns import Ending
from toolrelay.ledger.work import BROKER_PREFIX, Claim, Grant, Lease, worker_queue
from toolrelay.orchestrator.engine.archiver import Archiver
from toolrelay.records import CallStatus, RunStatus, ToolSpec, WorkerInfo
from toolrelay.records.filters import AuditFilter, CallFilter, RunFilter
from toolrelay.records.ids import call_key, new_run_id, new_token
from toolrelay.records.outcome import Outcome
from toolrelay.tools.execution.repeat_keys import Asker, repeat_keys

DONE = Outcome(status=CallStatus.SUCCEEDED, content="done", result='"done"')
REFUSED = Outcome(status=CallStatus.TOOL_ERROR, content="no", error_type="ToolError")
CRASHED = Outcome(status=CallStatus.FAILED, content="crashed", error_type="ValueError")
RETRY = Outcome(status=CallStatus.FAILED, content="later", error_type="Retry", harmless=True)
TIMED_OUT = Outcome(status=CallStatus.TIMED_OUT, content="Too slow.", error_type="timeout")
STOPPED = Outcome(status=CallStatus.CANCELLED, content="Stopped.", error_type="cancelled")


def spec(name="work", version="1", **policy):
    return ToolSpec(name=name, description=name, parameters={}, version=version, **policy)


def messages_of(worker):
    return BROKER_PREFIX + worker_queue(worker)


def _place(id):
    run_id, _, key = id.partition(".")
    return f"tr:run:{run_id}", f"call:{key}" if key else "state"


class Blocking:
    """One part of the ledger, with its coroutines run to the end."""

    def __init__(self, part, run):
        self._part, self._run = part, run

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._run(getattr(self._part, name)(*args, **kwargs))


class Desk:
    """The lease is an hour, so nothing lapses until a test says `fire`."""

    def __init__(self, url, *, fleet_url=None, **settings):
        self._runner = asyncio.Runner()
        self.wait = self._runner.run
        if "database_url" not in settings:
            settings["database_url"] = database_for(url)
        settings = Settings(redis_url=fleet_url or url, **{"lease_seconds": 3600, **settings})
        self.ledger = Ledger(settings, uses=("store", "database"))
        self.redis = redis.Redis.from_url(url, decode_responses=True)
        for part in vars(self.ledger).keys() - {"store", "archive"}:
            setattr(self, part, Blocking(getattr(self.ledger, part), self.wait))
        self.specs = {}
        self.tokens = {}
        self.workspaces = {}

    def __enter__(self):
        self.wait(self.ledger.__aenter__())
        self.storage.check()
        return self

    def __exit__(self, *_):
        self.wait(self.ledger.__aexit__())
        self._runner.close()
        self.redis.close()

    def list_runs(self, tenant=None, **filters):
        return self.runs.page(RunFilter(**filters), tenant=tenant)

    def list_calls(self, tenant=None, **filters):
        return self.calls.page(CallFilter(**filters), tenant=tenant)

    def list_audit(self, viewer=None, **filters):
        return self.journal.audit(AuditFilter(**filters), viewer=viewer)

    def turn(self, run_id, *tools, arguments="{}", first=0):
        ids = [f"c{first + n}" for n in range(len(tools))]
        calls = [
            NewCall(tool_call_id=id, tool=tool.name, arguments=arguments, spec=tool)
            for id, tool in zip(ids, tools, strict=True)
        ]
        call_ids = [f"{run_id}.{call_key(id)}" for id in ids]
        self.specs.update(zip(call_ids, tools, strict=True))
        message = {"role": "assistant", "tool_calls": [{"id": id} for id in ids]}
        return Turn(message=message, calls=calls), call_ids

    def new_run(self, **fields):
        run_id = fields.setdefault("id", new_run_id())
        usual = {"tenant": "acme", "title": "", "context": {}, "metadata": {}}
        plan = Plan(tools=["*"], model="scripted", input=[{"role": "user", "content": "Hi"}])
        return NewRun(**{**usual, "conversation_id": run_id, "plan": plan, **fields})

    def start(self, *tools, arguments="{}", **fields):
        """A run without a model that calls these tools. Gives its calls' ids."""
        run_id = new_run_id()
        turn, ids = self.turn(run_id, *tools, arguments=arguments)
        plan = Plan(tools=["*"], given_ids=[call.tool_call_id for call in turn.calls])
        self.runs.create(self.new_run(id=run_id, plan=plan, turn=turn, **fields))
        return ids

    def bid(self, call_id, policy=None, dedupe=None, **fields):
        """A claim as a worker would make it; None if the call is not ready."""
        tool = policy or self.specs[call_id.partition("~")[0]]
        asked = self.attempts.read(call_id, {tool.name: tool.version})
        if asked is None:
            return None
        self.workspaces[call_id] = asked.workspace
        conversation = asked.scope or asked.conversation_id
        keys = repeat_keys(
            Asker(asked.tenant, asked.customer, conversation, asked.context, None, asked.secrets),
            asked.tool,
            json.loads(asked.arguments),
            dedupe=dedupe or tool.dedupe,
            idempotent=tool.idempotent,
            cache=tool.cache,
        )
        asks = tool.approval and not asked.approved
        usual = {
            "call_id": call_id,
            "revision": asked.revision,
            "stamp": asked.stamp,
            "token": new_token(),
            "worker": "w1",
            "policy": tool,
            "keys": keys,
            "preview": "May I?" if asks else None,
            "validated_arguments": asked.arguments if asks else None,
        }
        return Claim(**{**usual, **fields})

    def claim(self, call_id, policy=None, **fields):
        bid = self.bid(call_id, policy, **fields)
        answer = bid and self.attempts.claim(bid)
        if isinstance(answer, Grant):
            self.tokens[call_id] = bid.token
        return answer

    def finish(self, call_id, outcome=DONE, **options):
        options.setdefault("workspace", self.workspaces.get(call_id))
        return self.attempts.finish(call_id, self.tokens[call_id], outcome, **options)

    def work(self, call_id, outcome=DONE):
        assert isinstance(self.claim(call_id), Grant)
        return self.finish(call_id, outcome)

    def end_runs(self):
        """End every run that is ready, as an orchestrator would."""
        for run in self.turns.claim(1000).runs:
            self.turns.commit(run, ending=Ending(status=RunStatus.COMPLETED))

    def archive(self):
        """Copy every ended run to the archive, without waiting until it has been idle for long."""
        archiver = Archiver(self.ledger, self.ledger.archive)
        while ids := self.redis.zrange("tr:outbox", 0, -1):
            self.redis.zadd("tr:outbox", dict.fromkeys(ids, 0))
            self.wait(archiver.copy_some())

    def erase(self, **wanted):
        """Start an erasure in the usual tenant, and give it one turn."""
        return self.go_on(
            self.erasures.create(ErasureFilter(tenant="acme", **wanted), by="privacy")
        )

    def go_on(self, erasure):
        """Give an erasure another turn, without waiting until it is due."""
        due = tables.erasures.update().where(tables.erasures.c.id == erasure.id)
        due = due.where(tables.erasures.c.due_at.is_not(None)).values(due_at=0)
        self.wait(self.ledger.archive.write(lambda connection: connection.execute(due)))
        self.eraser.erase_some()
        return self.erasures.read(erasure.id, viewer="acme")

    def in_redis(self, id):
        return bool(self.redis.exists(_place(id)[0]))

    def renew(self, call_id, progress=None):
        return self.attempts.renew([Lease(call_id, self.tokens[call_id], progress)])

    def script(self, name, **arguments):
        return self.wait(self.ledger.runs._scripts.run(name, **arguments))

    def register(self, name, *tools, slots=1, queues=("default",), started_at=None, build=None):
        """A worker that is given an hour to take a call up."""
        worker = WorkerInfo(
            name=name,
            build=build,
            queues=queues,
            pool="async",
            concurrency=slots,
            tools=[],
            started_at=started_at or datetime.now(UTC),
        )
        return self.catalog.register(worker, tools, capacity=slots, take_up=3600)

    def stored(self, id):
        """A run or a call, as the scripts keep it."""
        return json.loads(self.redis.hget(*_place(id)))

    def plant(self, id, **fields):
        self.redis.hset(*_place(id), json.dumps(self.stored(id) | fields))

    def deadline(self, kind, id):
        return self.redis.zscore("tr:deadlines", f"{kind}:{id}")

    def fire(self, kind, id):
        """Bring a deadline forward to now, and sweep."""
        assert self.deadline(kind, id) is not None
        self.redis.zadd("tr:deadlines", {f"{kind}:{id}": 0})
        return self.turns.sweep()

    def call(self, call_id):
        return self.calls.read(call_id, tenant=None)

    def run(self, id):
        return self.runs.read(id.partition(".")[0], tenant=None)

    def events(self, id):
        return self.runs.trace(id.partition(".")[0], tenant=None).events

    def types(self, id):
        return [event.type for event in self.events(id)]

    def ready(self, queue="default"):
        """The calls that wait to start, placed or not."""
        return self.redis.zrange(f"tr:ready-calls:{queue}", 0, -1)

    def pop(self, worker="w1"):
        """Take a worker's next message, and give its call's id."""
        message = self.redis.rpop(messages_of(worker))
        return message and json.loads(message)["headers"]["id"]

    def messages(self, worker="w1"):
        listed = self.redis.lrange(messages_of(worker), 0, -1)
        return [json.loads(message)["headers"]["id"] for message in reversed(listed)]

"""Random orders of every move against the real ledger, with every command sent twice.

LEDGER_EXAMPLES=500 searches for longer, and at random.
"""

import os
from collections import Counter
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.audit import keys_without_expiry
from tests.quick.ledger.desk import CRASHED, DONE, REFUSED, RETRY, STOPPED, TIMED_OUT, Desk, spec
from toolrelay.ledger.turns import Ending
from toolrelay.ledger.work import Grant
from toolrelay.records import BreakerPolicy, RunStatus
from toolrelay.redis.errors import Conflict

EXAMPLES = int(os.environ.get("LEDGER_EXAMPLES", "15"))

TOOLS = [
    spec("plain"),
    spec("safe", idempotent=True, max_attempts=2),
    spec("once", dedupe=True),
    spec("asks", approval=True, dedupe=True),
    spec("capped", max_concurrency=1, idempotent=True),
    spec("later", background=True, approval=True),
    spec("afterwards", background=True),
    spec("fused", breaker=BreakerPolicy(failure_rate=1, min_calls=1, cooldown=0)),
]
OUTCOMES = st.sampled_from([DONE, REFUSED, CRASHED, RETRY, TIMED_OUT, STOPPED])
ANY = st.integers(0, 50)

RAN = {"succeeded", "tool_error", "failed", "timed_out", "lost", "cancelled"}
# As callers see them. checked_moves.lua checks the finer table in records/moves.py.
MOVES = {
    "queued": {"running", "awaiting_approval", "cancelled", "expired"},
    "awaiting_approval": {"queued", "denied", "cancelled"},
    "running": {"queued"} | RAN,
}


def may_move(old, new):
    """A queued call takes the outcome of a run only for one of four reasons."""
    if new.status == old.status or new.status in MOVES[old.status]:
        return True
    if old.status != "queued":
        return False
    if new.duplicate_of:
        return new.status in RAN
    if old.waiting_for == "thread":
        return new.status == "timed_out"
    ending = (new.status, new.error and new.error.type)
    if new.retry_of and ending == ("tool_error", "already_done"):
        return "asked for again" in new.content
    return ending == ("failed", "breaker_open")


COUNT_EVENTS = """local count = 0
for _, key in ipairs(redis.call('KEYS', 'tr:events:*')) do
  count = count + redis.call('LLEN', key)
end
return count"""


def pick(items, number):
    return list(items)[number % len(items)]


class LedgerMachine(RuleBasedStateMachine):
    desk: Desk

    def __init__(self):
        super().__init__()
        self.desk.redis.flushall()
        self.run_ids, self.held_runs, self.attempts = [], [], []
        self.calls, self.runs = {}, {}

    @rule(tools=st.lists(st.sampled_from(TOOLS), min_size=1, max_size=3), fail_fast=st.booleans())
    def start_a_run(self, tools, fail_fast):
        options = {"conversation_id": "talk", "fail_fast": fail_fast, "run_timeout": 3600}
        self.run_ids.append(self.desk.start(*tools, **options)[0].partition(".")[0])

    @rule(n=ANY, tools=st.lists(st.sampled_from(TOOLS), max_size=2))
    def take_runs_and_commit_one(self, n, tools):
        self.held_runs += self.desk.turns.claim(2).runs
        if not self.held_runs:
            return
        run = pick(self.held_runs, n)  # Perhaps one whose token is long spent.
        if tools and not run.failure and self.desk.turns.renew([run]) == set():
            turn, _ = self.desk.turn(run.id, *tools, first=run.call_count)
            self.desk.redis.hset(f"tr:transcript:{run.id}", "plan", '{"tools":[],"model":"m"}')
            assert self.desk.turns.commit(run, turn=turn)
        else:
            self.desk.turns.commit(run, ending=Ending(status=RunStatus.COMPLETED))

    @precondition(lambda self: self.calls)
    @rule(n=ANY)
    def claim_ready_calls(self, n):
        ready = [call for call in self.calls.values() if call.status == "queued"]
        for call in ready[n % 3 :]:
            if isinstance(self.desk.claim(call.id), Grant):
                self.attempts.append((call.id, self.desk.tokens[call.id]))

    @precondition(lambda self: self.attempts)
    @rule(n=ANY, outcome=OUTCOMES, lingering=st.booleans())
    def finish_an_attempt(self, n, outcome, lingering):
        lingering = lingering and outcome in (TIMED_OUT, STOPPED)
        self.desk.attempts.finish(*pick(self.attempts[::-1], n), outcome, lingering=lingering)

    @precondition(lambda self: self.attempts)
    @rule(n=ANY)
    def a_thread_exits(self, n):
        self.desk.attempts.release(*pick(self.attempts, n), DONE)

    @rule(n=ANY)
    def a_deadline_passes(self, n):
        if due := [m for m in self.deadlines() if not m.startswith("purge:")]:
            self.desk.fire(*pick(due, n).split(":", 1))

    @precondition(lambda self: self.calls)
    @rule(n=ANY, verb=st.sampled_from(["decide", "resolve", "cancel", "retry"]), yes=st.booleans())
    def a_person_acts(self, n, verb, yes):
        wanted = {"decide": lambda c: c.preview, "resolve": lambda c: c.error}.get(verb, bool)
        options = {
            "decide": {"approved": yes, "by": "ana"},
            "resolve": {"happened": yes, "by": "ana"},
            "cancel": {"by": "ana"},
            "retry": {"in_bulk": yes},
        }
        calls = [call for call in self.calls.values() if wanted(call)] or self.calls.values()
        with suppress(Conflict):
            getattr(self.desk.calls, verb)(pick(calls, n).id, tenant="acme", **options[verb])

    @precondition(lambda self: self.run_ids)
    @rule(n=ANY)
    def cancel_a_run(self, n):
        self.desk.runs.cancel(pick(self.run_ids, n), tenant="acme")

    @rule(tool=st.sampled_from(TOOLS), paused=st.booleans())
    def pause_or_resume(self, tool, paused):
        self.desk.catalog.set_paused(tool.name, paused=paused)

    def deadlines(self):
        """In an order that does not depend on the clock or on random ids."""
        names = {id: f"{number:03}" for number, id in enumerate(self.run_ids)}

        def order(member):
            kind, id = member.split(":", 1)
            return kind, names.get(id.partition(".")[0], id), id.partition(".")[2]

        return sorted(self.desk.redis.zrange("tr:deadlines", 0, -1), key=order)

    @invariant()
    def everything_holds(self):
        before = self.calls
        self.runs = {id: self.desk.run(id) for id in self.run_ids}
        self.calls = {call.id: call for run in self.runs.values() for call in run.calls}
        for id, old in before.items():
            new = self.calls[id]
            assert may_move(old, new)
            assert not old.ended or (new.content, new.ended_at) == (old.content, old.ended_at)
        self.nothing_unsafe_ran_twice()
        self.counters_agree()

    def nothing_unsafe_ran_twice(self):
        effects = Counter()
        for call in self.calls.values():
            tool = self.desk.specs[call.id.partition("~")[0]]
            made = [a for a in call.attempts if a.error_type not in ("Retry", "ToolError")]
            assert tool.idempotent or len(made) <= 1
            assert not (tool.approval and call.attempts) or call.decided_by
            if made and not tool.idempotent and made[0].outcome in ("lost", "timed_out"):
                assert call.in_doubt or call.resolution
            undone = call.resolution and not call.resolution.happened
            effects[call.tool] += tool.dedupe and bool(made) and not call.retry_of and not undone
        assert max(effects.values(), default=0) <= 1

    def counters_agree(self):
        calls = self.calls.values()
        queues, totals = self.desk.stats.queues(), self.desk.stats.totals()
        ready = [call for call in calls if call.status == "queued" and not call.waiting_for]
        running = [call for call in calls if call.status == "running"]
        assert sum(queue.depth for queue in queues) == len(ready)
        assert sum(queue.running for queue in queues) == len(running)
        assert {call.id for call in ready} == set(self.desk.ready())
        assert sum(call.tool == "capped" for call in running) <= 1
        assert totals.open_calls == sum(not call.ended for call in calls)
        assert totals.open_runs == sum(not run.ended for run in self.runs.values())
        assert totals.in_doubt == sum(call.in_doubt and not call.duplicate_of for call in calls)
        assert totals.awaiting_approval == sum(c.status == "awaiting_approval" for c in calls)
        counted = sum((Counter(t.family("status")) for t in totals.tools.values()), Counter())
        assert counted == Counter(call.status for call in calls if call.ended)
        for run in self.runs.values():
            asking = any(c.status == "awaiting_approval" and not c.background for c in run.calls)
            assert (run.status == "awaiting_approval") == asking

    def teardown(self):
        """With working workers and passing time, everything ends once, and is then forgotten."""
        for tool in TOOLS:
            self.pause_or_resume(tool, paused=False)
        self.everything_holds()
        for _ in range(100):
            for id in self.calls:
                if isinstance(self.desk.claim(id), Grant):
                    self.everything_holds()
                    self.desk.finish(id)
            for run in self.desk.turns.claim(100).runs:
                self.desk.turns.commit(run, ending=Ending(status=RunStatus.COMPLETED))
            self.everything_holds()
            due = [m for m in self.deadlines() if m.startswith(("call:", "linger:", "run:"))]
            if not due and not self.desk.stats.totals().open_runs:
                break
            for member in due[:1]:
                self.desk.fire(*member.split(":", 1))

        self.everything_holds()
        assert all(record.ended for record in [*self.runs.values(), *self.calls.values()])
        for run in self.runs.values():
            ends = [e.details.get("call_id") for e in self.desk.events(run.id) if "fini" in e.type]
            assert Counter(ends) == Counter([None, *(call.id for call in run.calls)])
        for call in self.desk.list_calls(in_doubt=True, limit=1000).calls:
            assert self.desk.deadline("purge", call.run_id) is None
            self.desk.calls.resolve(call.id, tenant=None, happened=False, by="ana")
        assert keys_without_expiry(self.desk.redis) == []
        for id in self.run_ids:
            self.desk.fire("purge", id)
        for kind in ("index", "held", "released", "permits", "waiters", "ready", "run", "alike"):
            assert self.desk.redis.keys(f"tr:{kind}:*") == []
        assert self.desk.redis.keys("tr:line*") + self.desk.redis.keys("tr:backlog") == []


def test_the_ledger_keeps_its_promises_in_any_order_and_under_replay(desk, monkeypatch):
    store = desk.ledger.runs._scripts
    once = store.run

    async def twice(script, /, **arguments):
        """As if each first reply were lost. The first is returned, and the trace shows a repeat."""
        reply = await once(script, **arguments)
        if script != "sweep" and not script.startswith("read_"):
            before = desk.redis.eval(COUNT_EVENTS, 0)
            await once(script, **arguments)
            assert desk.redis.eval(COUNT_EVENTS, 0) == before, script
        return reply

    monkeypatch.setattr(store, "run", twice)
    monkeypatch.setattr(LedgerMachine, "desk", desk, raising=False)
    run_state_machine_as_test(
        LedgerMachine, settings=settings(max_examples=EXAMPLES, stateful_step_count=40)
    )

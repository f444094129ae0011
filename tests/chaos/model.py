"""The scripted model. What it asks for depends only on the seed, the run, and what has failed."""

import asyncio
import json
import random
import re
import secrets
import string
import time
from collections import Counter

from toolrelay.testing import RawReply, ScriptedModel, ToolCall

from . import chats
from .evidence import Ask, since_question
from .plots import call_for
from .tools import AGENTS, KINDS

_MIX = [*KINDS, "charge", "lookup", "lookup", "reserve"]
# Under a release's TOOLRELAY_MODEL_ATTEMPTS, so that no storm gives a run a reason to fail.
_ERRORS_PER_TURN = 2
_LARGEST_RESULT = 1_000_000
_QUICK_MIX = [*["charge_async"] * 4, *["lookup_async"] * 2, "charge_plain", "lookup_plain"]
_QUICK_TURNS = 2
_RECEIPT = re.compile(r"(^|That call answered:\n\n)[0-9a-f]{16}")
QUICK_CALLS = 64
"""In one `quick` run."""


class Model:
    """A run's question is its kind and a number, such as `run7`.

    A `run` makes a mix of calls. The other kinds are the load that some faults add: `bulky` runs
    have results of 1 MB, `busy` runs compute for two leases, and a `hung` run's call never returns.
    A `doomed` run's sub-agents take long enough to be cancelled. A `quick` run has many calls that
    return at once. With `heavy`, the mix also has large results, computing, jobs, sub-agents
    and cached calls.
    A sub-agent's question is its call's label. With `heavy`, a `run` also asks once more for each
    call that failed. An `errand` asks for its call twice, and a third time after a failure.
    """

    def __init__(self, seed, lease, *, heavy):
        self.asks = []
        self.thinking = Counter()
        """For each orchestrator, the requests that have a while left to wait."""
        self.storm = []
        """The HTTP statuses with which to answer the next requests."""
        self.quick_answered = set()
        self._seed = seed
        self._lease = lease
        self._heavy = heavy
        self._errors = Counter()

    def server_for(self, orchestrator):
        """Each orchestrator has its own, so that the evidence says who asked."""

        async def script(request):
            server.requests.clear()  # They would pile up, and `asks` has what the checker needs.
            server.accepted.clear()
            return await self._answer(orchestrator, request)

        server = ScriptedModel(script, strict=True)
        return server

    def forget(self):
        self.asks, self.quick_answered, self._errors = [], set(), Counter()

    async def _answer(self, orchestrator, request):
        key, turn = request.question, request.turn
        if key.lstrip().startswith("chat"):
            await asyncio.sleep(random.uniform(0, 0.15))
            return chats.reply_to(request, self._seed)
        ask = Ask(key, orchestrator, time.time(), request.messages, reply=None)
        if self._errors[key, turn] < _ERRORS_PER_TURN and (status := self._next_error()):
            self._errors[key, turn] += 1
            self.asks.append(ask)
            return RawReply({"error": {"message": "Try again."}}, status=status)

        mark = secrets.token_hex(6)
        self.asks.append(ask._replace(reply=mark))
        dice = random.Random(f"{self._seed}/{key}/{turn}")
        self.thinking[orchestrator] += 1
        try:
            await asyncio.sleep(dice.uniform(0, 0.15))
        finally:
            self.thinking[orchestrator] -= 1
        await asyncio.sleep(0.05)
        calls = self._calls(dice, key, turn)
        if key.startswith("errand"):
            calls = _errand_calls(request)
        elif self._heavy and key.startswith("run"):
            calls += _failed_once(request.messages)
        return [
            ToolCall(
                name,
                {"task" if name in AGENTS else "label": f"{key}/{turn}/{n}", **arguments},
                id=f"{mark}-{n}",
            )
            for n, (name, arguments) in enumerate(calls)
        ] or mark

    def _calls(self, dice, key, turn):
        depth = key.count("/") // 2
        match key.partition("/")[0].rstrip(string.digits), turn:
            case "run", _ if turn < random.Random(f"{self._seed}/{key}").randint(1, 3):
                calls = [self._mixed_call(dice, depth) for _ in range(dice.randint(1, 3))]
                return calls + self._session_calls(dice, key) + self._batched_calls(dice)
            case "quick", _ if turn < _QUICK_TURNS:
                names = dice.choices(_QUICK_MIX, k=QUICK_CALLS // _QUICK_TURNS)
                return [(name, {"seconds": 0}) for name in names]
            case "quick", _:
                self.quick_answered.add(key)
            case "doomed", 0:
                slow = "charge_async", {"seconds": 2 * self._lease}
                return [(agent, {}) for agent in AGENTS[depth : depth + 1]] * 2 or [slow]
            case "bulky", 0:
                return [("charge_async", {"seconds": 0.3, "size": _LARGEST_RESULT})] * 3
            case "busy", 0:
                return [("crunch", {"seconds": 2 * self._lease})] * 3
            case "hung", 0:
                return [("hang", {"seconds": 3600})]
        return []

    def _session_calls(self, dice, key):
        """One run in six works in a session, in each of its turns."""
        if not self._heavy or random.Random(f"{self._seed}/{key}/session").randrange(6):
            return []
        return [("jot", {"seconds": round(dice.uniform(0, 0.25), 3)}) for _ in range(2)]

    def _batched_calls(self, dice):
        if not self._heavy or dice.random() > 0.15:
            return []
        name = dice.choice(["embed_plain", "embed_async"])
        return [(name, {"seconds": dice.choice([0, *[0.1, 0.2, 0.3] * 3])}) for _ in range(3)]

    def _next_error(self):
        try:
            return self.storm.pop()
        except IndexError:
            return None

    def _mixed_call(self, dice, depth):
        kind, seconds = dice.choice(_MIX), round(dice.uniform(0, 0.25), 3)
        if self._heavy and dice.random() < 0.04:
            return "crunch", {"seconds": seconds}
        if self._heavy and dice.random() < 0.05:
            report = dice.choice(["early", "early", "soon", "twice", "twice", "late"])
            return "job", {"seconds": seconds + 0.1, "report": report}
        if self._heavy and depth < len(AGENTS) and dice.random() < 0.04:
            return AGENTS[depth], {}
        if self._heavy and dice.random() < 0.12:  # A conversation's calls are all equal.
            return "quote_async", {"label": "price", "seconds": 0.2}
        if self._heavy and dice.random() < 0.06:
            return f"survey_{dice.choice(['plain', 'async'])}", {"seconds": self._lease}
        # Some outlast a lease, and so depend on its renewal.
        slow = kind != "engrave" and dice.random() < 0.02
        arguments = {"seconds": 1.5 * self._lease if slow else seconds}
        if kind == "reserve":  # Few enough that the runs of a conversation repeat each other.
            arguments["label"] = dice.choice(["lamp", "desk"])
        if self._heavy and dice.random() < 0.05:
            arguments["size"] = round(_LARGEST_RESULT ** dice.uniform(0.5, 1))
        return f"{kind}_{dice.choice(['plain', 'async'])}", arguments


def _errand_calls(request):
    number, _, step = map(int, request.question.removeprefix("errand").split("/"))
    again = request.turn < 2 or (request.turn == 2 and not _RECEIPT.search(request.results[-1]))
    return [call_for(number, step)] * again


def _failed_once(messages):
    """The calls of the last turn that brought no receipt, and were not asked for before it."""
    messages = since_question(messages)
    results = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}
    *before, last = [{}] + [
        {
            call["id"]: (call["function"]["name"], json.loads(call["function"]["arguments"]))
            for call in message["tool_calls"]
        }
        for message in messages
        if message["role"] == "assistant"
    ]
    return [
        call
        for id, call in last.items()
        if not (call[0].startswith(("export", *AGENTS)) or _RECEIPT.search(results[id]))
        and not any(call in turn.values() for turn in before)
    ]

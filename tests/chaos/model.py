"""The scripted model. What it asks for depends only on the seed, the run and the turn."""

import asyncio
import random
import secrets
import time
from collections import Counter

from toolrelay.testing import RawReply, ScriptedModel, ToolCall

from .evidence import Ask
from .tools import KINDS

_MIX = [*KINDS, "charge", "lookup", "lookup", "reserve"]
# Under TOOLRELAY_MODEL_ATTEMPTS, so that no storm gives a run a reason to fail.
_ERRORS_PER_TURN = 2


class Model:
    def __init__(self, seed, lease):
        self.asks = []
        self.thinking = Counter()
        """For each orchestrator, the requests that have a while left to wait."""
        self.storm = []
        """The HTTP statuses with which to answer the next requests."""
        self._seed = seed
        self._lease = lease
        self._errors = Counter()

    def server_for(self, orchestrator):
        """Each orchestrator has its own, so that the evidence says who asked."""

        async def script(request):
            return await self._answer(orchestrator, request)

        return ScriptedModel(script)

    async def _answer(self, orchestrator, request):
        key, turn = request.question, request.turn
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
        if turn >= random.Random(f"{self._seed}/{key}").randint(1, 3):
            return mark
        places = range(dice.randint(1, 3))
        return [self._call(dice, f"{key}/{turn}/{n}", f"{mark}-{n}") for n in places]

    def _next_error(self):
        try:
            return self.storm.pop()
        except IndexError:
            return None

    def _call(self, dice, label, call_id):
        kind = dice.choice(_MIX)
        if kind == "reserve":  # Few enough that the runs of a conversation repeat each other.
            label = dice.choice(["lamp", "desk"])
        # Some outlast a lease, and so depend on its renewal.
        slow = kind != "engrave" and dice.random() < 0.02
        seconds = 1.5 * self._lease if slow else round(dice.uniform(0, 0.25), 3)
        name = f"{kind}_{dice.choice(['plain', 'async'])}"
        return ToolCall(name, {"label": label, "seconds": seconds}, id=call_id)

"""A long continuation stores a link to the earlier run's messages, and no copy of them.

The earlier run may have a link too. Each is kept for as long as a run refers to it: see
`History.still_needed`.
"""

import asyncio
from contextlib import suppress
from functools import partial

from cachetools import LRUCache

from ...history.finder import History
from ...redis.errors import NotFound
from ...store.values import Values
from .messages import Earlier, Transcript, instructions_in
from .plan import Link, Plan
from .reader import load_transcript, read_fields

_CACHED_CHARS = 64 * 2**20
_MOST_READ_AT_ONCE = 256
_MOST_COPIED_CHARS = 4096
# A run is never linked to so late that it could expire before the link is seen.
_SAFE_MILLISECONDS = 600_000


class EarlierMessages:
    def __init__(self, history: History, values: Values) -> None:
        self._history = history
        self._values = values
        self._cache: LRUCache[Link, Earlier] = LRUCache(_CACHED_CHARS, lambda each: each.chars)
        """What a link stands for never changes."""

    async def shared(
        self,
        plan: Plan,
        run_id: str,
        transcript: Transcript,
        *,
        kept_until: int,
        even_if_short: bool = False,
    ) -> Plan:
        """The plan with a link in place of the messages that this run has too, if it is worth it.

        `kept_until` is the soonest that the run may expire, by Redis's clock.
        """
        settled = transcript.settled()
        # A chat client's instructions may differ in every request, as when they tell the time.
        new, old = instructions_in(plan.input), instructions_in(settled)
        same = 0
        for ours, theirs in zip(plan.input[len(new) :], settled[len(old) :], strict=False):
            if ours != theirs:
                break
            same += 1
        earlier, count = transcript.first(len(old) + same), len(new) + same
        if earlier.chars <= _MOST_COPIED_CHARS and not even_if_short:
            return plan
        if kept_until - await self._history.now() < _SAFE_MILLISECONDS:
            return plan
        self._keep(link := Link(run_id, len(old) + same), earlier, transcript.plan.earlier)
        rest = {
            "earlier": link,
            "preamble": None if new == old else new,
            "input": plan.input[count:],
            "input_natives": {at: each for at, each in plan.input_natives.items() if at >= count},
            "input_failures": [id for id in plan.input_failures if id not in earlier.failed],
            "input_detached": sorted({*(plan.input_detached or ())} - earlier.detached) or None,
            "input_images": {k: v for k, v in plan.input_images.items() if k not in earlier.images},
            "input_wholes": dict((plan.input_wholes or {}).items() - earlier.wholes.items())
            or None,
        }
        return plan.model_copy(update=rest)

    async def joined(self, transcript: Transcript) -> Transcript:
        """With the messages that it links to. It is lost if they are."""
        if transcript.is_lost or (wanted := transcript.plan.earlier) is None:
            return transcript
        chain: list[tuple[Link, Transcript]] = []
        read_ahead: dict[str, dict[str, str]] = {}
        link: Link | None = wanted
        earlier = None
        while link and (earlier := self._cache.get(link)) is None:
            if chain and link.run_id not in read_ahead:
                count = min(4 * len(chain), _MOST_READ_AT_ONCE)
                with suppress(NotFound):  # One was deleted meanwhile, and may not be needed.
                    read_ahead = await self._history.archive.read_ancestors(link.run_id, count)
            fields = read_ahead.get(link.run_id) or await self._read(link.run_id)
            if (before := await load_transcript(self._values, fields)).is_lost:
                return before
            chain.append((link, before))
            link = before.plan.earlier
        for each, before in reversed(chain):
            earlier = earlier and earlier.under(before.plan.preamble)
            earlier = Transcript(before.fields, earlier).first(each.length)
            if len(earlier.messages) < each.length:
                return Transcript({})
            await asyncio.sleep(0)  # A chain can be thousands long.
        assert earlier is not None
        if chain:
            self._keep(wanted, earlier, link)
        return Transcript(transcript.fields, earlier.under(transcript.plan.preamble))

    async def _read(self, run_id: str) -> dict[str, str]:
        try:
            return await self._history.read(partial(read_fields, run_id=run_id, tenant=None))
        except NotFound:
            return {}

    def _keep(self, link: Link, earlier: Earlier, in_place_of: Link | None) -> None:
        """A conversation has one entry, which moves on with it."""
        if in_place_of:
            self._cache.pop(in_place_of, None)
        if earlier.chars <= _CACHED_CHARS:
            self._cache[link] = earlier

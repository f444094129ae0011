"""A run's events. A trace can be megabytes long, so it is only ever read a page at a time."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from toolrelay.ledger import Ledger
from toolrelay.records import Event, EventType, Run
from toolrelay.redis.signals import Signals

from .caller import READERS, Caller, requires
from .drafts import VoidDeltas
from .errors import Outdated, Stopping, Unavailable
from .feeds import Feeds
from .feeds import Page as TracePage
from .runs import Runs
from .shutdown import Shutdown

__all__ = ["RunUpdate", "TracePage", "Traces"]

_OUTAGE_PAUSE_SECONDS = 0.5


class RunUpdate(NamedTuple):
    events: list[Event]
    """Empty in an update that only keeps the connection alive."""
    ended: Run | None = None
    """The run, in the last update."""


class Traces:
    def __init__(self, ledger: Ledger, signals: Signals, shutdown: Shutdown, runs: Runs) -> None:
        self._ledger = ledger
        self._feeds = Feeds(ledger, signals, shutdown)
        self._shutdown = shutdown
        self._runs = runs

    @requires(*READERS)
    async def page(self, caller: Caller, run_id: str, *, after: int = 0) -> TracePage:
        """The next events after the one whose `id` is `after`."""
        return TracePage.of(
            await self._ledger.runs.trace(run_id, tenant=caller.viewer, after=after)
        )

    @requires(*READERS)
    async def pages(
        self, caller: Caller, run_id: str, *, after: int = 0
    ) -> AsyncGenerator[list[Event]]:
        """The events so far."""
        while True:
            page = await self.page(caller, run_id, after=after)
            after = page.last_id(after)
            yield page.events
            if not page.more:
                return

    @requires(*READERS)
    async def follow(
        self, caller: Caller, run_id: str, *, after: int = 0, through_grace: bool = False
    ) -> AsyncGenerator[TracePage]:
        """Events as they come, until the run and its calls end, or this orchestrator stops.

        A page with no events is a keep-alive. `through_grace` is for a client that cannot resume
        on another orchestrator: it goes on until the grace period is over.
        """

        def must_stop() -> bool:
            return self._shutdown.grace_over if through_grace else self._shutdown.begun

        with self._feeds.join(run_id, caller.viewer) as feed:
            while True:
                if must_stop():
                    page = await self.page(caller, run_id, after=after)
                else:
                    page = await feed.next_page(after)
                after = page.last_id(after)
                yield page
                if (page.ended or must_stop()) and not page.more:
                    return

    @requires(*READERS)
    async def watch(self, caller: Caller, run_id: str) -> AsyncGenerator[RunUpdate]:
        """See a run to its end, for a client that has no way to come back for it.

        This waits through approvals and a Redis outage, but not for background calls. It raises
        `Stopping` if the run outlasts this orchestrator's grace period, or its stored format.
        """
        after, void = 0, VoidDeltas()
        while True:
            try:
                following = self.follow(caller, run_id, after=after, through_grace=True)
                async with aclosing(following) as pages:
                    async for page in pages:
                        events = await self._without_void_text(caller, run_id, page, void)
                        if _is_last(page):
                            yield RunUpdate(events, await self._runs.read(caller, run_id))
                            return
                        after = page.last_id(after)
                        yield RunUpdate(events)
                raise Stopping
            except Outdated:
                raise Stopping from None
            except Unavailable:
                if self._shutdown.grace_over:
                    raise Stopping from None
                yield RunUpdate([])
                await asyncio.sleep(_OUTAGE_PAUSE_SECONDS)

    async def _without_void_text(
        self, caller: Caller, run_id: str, page: TracePage, void: VoidDeltas
    ) -> list[Event]:
        """A reader who is behind must not be sent text that a later page has already voided."""
        deltas = [event.id for event in page.events if event.type == EventType.MODEL_DELTA]
        if page.more and deltas and deltas[-1] > void.read_to:
            void.read(page.events)
            async for later in self.pages(caller, run_id, after=void.read_to):
                void.read(later)
        return [event for event in page.events if not void.includes(event)]


def _is_last(page: TracePage) -> bool:
    # The first test is for a run whose events Redis has lost.
    return (page.ended and not page.more) or any(
        event.type == EventType.RUN_FINISHED for event in page.events
    )

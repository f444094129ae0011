"""One read of a run's new events serves everyone in this process who follows that run."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from toolrelay.ledger import Ledger
from toolrelay.ledger.runs import Trace
from toolrelay.records import Event, Viewer
from toolrelay.redis.signals import Signals

from .shutdown import Shutdown
from .waiting import wait_for_flag

_KEEP_ALIVE_SECONDS = 15
_WOKEN_AT_ONCE = 50
_REST_RATIO, _MAX_REST_SECONDS = 5, 2
"""After serving a crowd, a feed rests for this many times as long. Events gather meanwhile."""


@dataclass(slots=True)
class Page:
    """Some of a run's events. Its followers share it, so none may change it."""

    events: list[Event]
    more: bool
    """There are later events than these."""
    ended: bool
    """The run and all its calls have ended."""
    _encoded: dict[object, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, trace: Trace) -> "Page":
        return cls(trace.events, trace.more, trace.ended)

    def last_id(self, otherwise: int) -> int:
        return self.events[-1].id if self.events else otherwise

    def encoded(self, encode: Callable[[Sequence[Event]], bytes]) -> bytes:
        """Its events as `encode` writes them, which is done once for all its followers."""
        if encode not in self._encoded:
            self._encoded[encode] = encode(self.events)
        return self._encoded[encode]


class Feed:
    """The followers of one run who have the same rights."""

    def __init__(
        self, read: Callable[..., Awaitable[Trace]], flag: asyncio.Event, shutdown: Shutdown
    ) -> None:
        self._read = read
        self._flag = flag
        self._shutdown = shutdown
        self._waiting: defaultdict[int, list[asyncio.Future[Page]]] = defaultdict(list)
        """By the id of the last event that they have had."""
        self._newest: int | None = None
        """An id after which there is no event, unless the flag is set."""

    async def next_page(self, after: int) -> Page:
        """Waits for events. An empty page is a keep-alive, or the end, or a step of a shutdown."""
        page: asyncio.Future[Page] = asyncio.get_running_loop().create_future()
        self._waiting[after].append(page)
        if after != self._newest:
            self._flag.set()
        return await page

    async def serve(self) -> None:
        """Until cancelled."""
        alive_until = time.monotonic() + _KEEP_ALIVE_SECONDS
        while True:
            await wait_for_flag(self._flag, alive_until - time.monotonic())
            self._flag.clear()
            if is_due := time.monotonic() >= alive_until:
                alive_until = time.monotonic() + _KEEP_ALIVE_SECONDS
            groups, self._waiting, self._newest = self._waiting, defaultdict(list), None
            even_empty = is_due or self._shutdown.begun
            took = await asyncio.gather(
                *(self._serve(*each, even_empty) for each in groups.items())
            )
            if rest := min(_REST_RATIO * sum(took), _MAX_REST_SECONDS):
                await asyncio.sleep(rest)

    async def _serve(
        self, after: int, followers: list[asyncio.Future[Page]], even_empty: bool
    ) -> float:
        """Gives the seconds that it took to wake them, if they are a crowd."""
        try:
            page = Page.of(await self._read(after=after))
        except Exception as error:
            for follower in followers:
                if not follower.done():
                    follower.set_exception(error)
            return 0
        if not (page.more or page.ended):
            self._newest = page.last_id(after)
        if not (page.events or page.ended or even_empty):
            self._waiting[after] += (follower for follower in followers if not follower.done())
            return 0
        began = time.monotonic()
        for count, follower in enumerate(followers, 1):
            if not follower.done():
                follower.set_result(page)
            if count % _WOKEN_AT_ONCE == 0:
                await asyncio.sleep(0)  # Runs and calls get their turns in between.
        return time.monotonic() - began if len(followers) > _WOKEN_AT_ONCE else 0


@dataclass(slots=True)
class _Open:
    feed: Feed
    closing: ExitStack
    followers: int = 0


class Feeds:
    def __init__(self, ledger: Ledger, signals: Signals, shutdown: Shutdown) -> None:
        self._ledger = ledger
        self._signals = signals
        self._shutdown = shutdown
        self._open: dict[tuple[str, Viewer], _Open] = {}

    @contextmanager
    def join(self, run_id: str, viewer: Viewer) -> Iterator[Feed]:
        """A feed lasts as long as it has a follower."""
        if (shared := self._open.get((run_id, viewer))) is None:
            shared = self._open[run_id, viewer] = self._start(run_id, viewer)
        shared.followers += 1
        try:
            yield shared.feed
        finally:
            shared.followers -= 1
            if not shared.followers:
                self._open.pop((run_id, viewer)).closing.close()

    def _start(self, run_id: str, viewer: Viewer) -> _Open:
        closing = ExitStack()
        flag = closing.enter_context(self._signals.events(run_id))
        feed = Feed(partial(self._ledger.runs.trace, run_id, tenant=viewer), flag, self._shutdown)
        closing.callback(asyncio.create_task(feed.serve()).cancel)
        return _Open(feed, closing)

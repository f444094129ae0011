"""Where the primary is. The ledger, the signals and Celery's transport all ask here.

Every sentinel is asked all the time, because a primary that is cut off from the sentinels never
tells its clients that it has been replaced.
"""

import asyncio
import os
import threading
import time
import weakref

from redis import Redis, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from .errors import Unavailable, Unfit
from .refusals import explain
from .sentinel_url import SentinelUrl, join_address, read_sentinel_url
from .transfer import new_connection

POLL_SECONDS = 0.25
SENTINEL_TIMEOUT_SECONDS = 2


class Primary:
    """A Redis with one address."""

    sentinels: SentinelUrl | None = None

    def __init__(self, url: str) -> None:
        where = dict(new_connection(url).repr_pieces())
        self._url = url
        self._address = str(where.get("path") or f"{where['host']}:{where['port']}")

    @property
    def address(self) -> str:
        """For messages."""
        return self._address

    def url(self) -> str | None:
        """Its plain URL as of now, if that is known yet. A connection to any other must end."""
        return self._url

    async def find(self) -> str:
        while (url := self._look()) is None:
            await asyncio.sleep(0.02)
        return url

    def find_blocking(self) -> str:
        while (url := self._look()) is None:
            time.sleep(0.02)
        return url

    def explain(self, error: Exception) -> Unavailable:
        return explain(error, self.address, has_sentinel=self.sentinels is not None)

    def _look(self) -> str | None:
        return self._url


class _SentinelsPrimary(Primary):
    """Asks every sentinel all the time, and believes the one that knows the latest failover.

    Asking only at a new connection would not do. A primary that is cut off from the sentinels
    keeps its clients, and a sentinel that is cut off with it goes on naming it.
    """

    sentinels: SentinelUrl

    def __init__(self, sentinels: SentinelUrl) -> None:
        self.sentinels = sentinels
        self._named: dict[str, tuple[int, str]] = {}
        """Each sentinel's last answer: the number of its last failover, and an address."""
        self._errors: dict[str, Exception] = {}
        for url in sentinels.sentinels.values():
            new_connection(url)  # It refuses an option that it does not know.
        for address in sentinels.sentinels:
            # Threads, since Celery's consumer has no event loop.
            following = (weakref.ref(self), sentinels, address)
            threading.Thread(target=_follow, args=following, name="sentinel", daemon=True).start()

    @property
    def address(self) -> str:
        return max(self._named.copy().values(), default=(0, self.sentinels.name))[1]

    def url(self) -> str | None:
        return self.sentinels.of_server(self.address) if self._named else None

    def hear(self, sentinel: str, answer: tuple[int, str] | Exception) -> None:
        if isinstance(answer, Exception):
            self._errors[sentinel] = answer.with_traceback(None)
        else:
            self._named[sentinel] = answer

    def _look(self) -> str | None:
        if self._named or len(self._errors) < len(self.sentinels.sentinels):
            return self.url()
        errors = self._errors.copy()
        for address, error in errors.items():
            if isinstance(error, exceptions.AuthenticationError):
                raise Unfit(
                    f"The sentinel at {address} refused the password: give its own in "
                    "TOOLRELAY_REDIS_URL as ?sentinel_password=, and none if it has none."
                )
            if isinstance(error, exceptions.ResponseError):
                raise Unfit(
                    f"{address} names no primary for {self.sentinels.name!r} ({error}): give "
                    "TOOLRELAY_REDIS_URL the sentinels' ports, and the name in their sentinel.conf."
                )
        causes = "; ".join(f"{at}: {str(error).rstrip('.')}" for at, error in errors.items())
        raise Unavailable(f"Cannot reach any sentinel ({causes}).")


def _follow(primary: "weakref.ref[_SentinelsPrimary]", url: SentinelUrl, address: str) -> None:
    """Ends when nothing uses the primary any more."""
    sentinel = Redis.from_url(
        url.sentinels[address],
        socket_timeout=SENTINEL_TIMEOUT_SECONDS,
        socket_connect_timeout=SENTINEL_TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 0),
        protocol=2,
        decode_responses=True,
    )
    with sentinel:
        while True:
            answer = _ask(sentinel, url.name)
            if (listener := primary()) is None:
                return
            listener.hear(address, answer)
            del listener
            time.sleep(POLL_SECONDS)


def _ask(sentinel: Redis, name: str) -> tuple[int, str] | Exception:
    try:
        # In this order. The first reply has the new number well before it has the new address.
        about = sentinel.execute_command("SENTINEL", "MASTER", name)
        host, port = sentinel.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
        return int(about[about.index("config-epoch") + 1]), join_address(host, port)
    except Exception as error:  # This thread must outlive whatever answers at that port.
        return error


_primaries: "weakref.WeakValueDictionary[str, Primary]" = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_primaries.clear)  # Their threads do not come along.


def primary_at(url: str) -> Primary:
    """The same one for the whole process, so that all its connections move together."""
    if (primary := _primaries.get(url)) is None:
        sentinels = read_sentinel_url(url)
        primary = _primaries[url] = _SentinelsPrimary(sentinels) if sentinels else Primary(url)
    return primary

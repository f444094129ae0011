"""Following a run's events across connections."""

import time

import httpx2

from ..records import Event
from .errors import silence
from .link import Link, Plan, backoff, segment
from .routes import get_run

_SILENCE_SECONDS = 30
"""The orchestrator sends keep-alives more often than this."""
_HEALTHY_SECONDS = 5


class Feed:
    """Where a reader stands in a run's events, and whether to connect again."""

    def __init__(self, link: Link, run_id: str, after: int) -> None:
        self.done = False
        self._link = link
        self._run_id = run_id
        self._last_id = after
        self._settled = False
        self._fruitless = 0
        self._connected_at = 0.0

    def connect(self) -> Plan[httpx2.Response]:
        headers = {"Accept": "text/event-stream"}
        if self._last_id:
            headers["Last-Event-ID"] = str(self._last_id)
        response = yield from self._link.send(
            "GET",
            f"/v1/runs/{segment(self._run_id)}/events",
            headers=headers,
            held=_SILENCE_SECONDS,
            delay=backoff(self._fruitless - 1) if self._fruitless else 0,
            stream=True,
        )
        self._connected_at = time.monotonic()
        self.done = response.status_code == httpx2.codes.NO_CONTENT
        return response

    def read(self, frame: httpx2.ServerSentEvent) -> Event:
        event = self._link.read(Event, frame.data)
        self._last_id, self._fruitless = event.id, 0
        return event

    def dropped(self, cause: httpx2.RequestError) -> None:
        """Give up only on streams that keep breaking at once: a proxy may cut each quiet one."""
        lasted = time.monotonic() - self._connected_at > _HEALTHY_SECONDS
        self._fruitless = 0 if lasted else self._fruitless + 1
        if self._fruitless > self._link.max_retries:
            raise silence(cause, self._link.address)

    def closed(self) -> Plan[None]:
        """An orchestrator that shuts down closes a stream as cleanly as one whose run has ended.

        So the last stream is one that was opened after the run and its calls were seen to end.
        """
        if self._settled:
            self.done = True
            return
        run = yield from get_run(self._link, self._run_id)
        self._settled = run.ended and all(call.ended for call in run.calls)
        if not self._settled:
            self.dropped(httpx2.ReadError("the event stream keeps closing"))

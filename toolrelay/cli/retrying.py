"""Finding out how an operator's retries ended."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from ..client import Client
from ..records import Call, CallPage, CallStatus, needs_person
from .render.listings import print_calls
from .render.text import make_console, print_hint

_EVERY_SECONDS = 0.5
_PAGE = 200
_SHOWN = 10


def start_of_next_calls(client: Client, tool: str) -> datetime:
    """A `since` for the calls that are yet to come. This machine's clock may not be the fleet's."""
    newest = next(_listed(partial(client.calls, tool=tool, limit=1)), None)
    return newest.created_at + timedelta(milliseconds=1) if newest else datetime.now(UTC)


def retries_since(
    client: Client, since: datetime, tool: str, customer: str | None
) -> Iterator[Call]:
    read = partial(client.calls, tool=tool, customer=customer, since=since, limit=_PAGE)
    return (call for call in _listed(read) if call.retry_of)


def wait_for_call(client: Client, call: Call) -> Call:
    """Until it has ended, or needs a person."""
    while not (call.ended or needs_person(call)):
        call = client.get_call(call.id)
        if not call.ended:
            time.sleep(_EVERY_SECONDS)
    return call


class Endings:
    """Waits for calls, and keeps only the first few that did not succeed."""

    def __init__(self, client: Client, calls: Iterable[Call]) -> None:
        self.by_status = Counter[str]()
        self.unsuccessful: list[Call] = []
        for call in map(partial(wait_for_call, client), calls):
            self.by_status[call.status] += 1
            if call.status != CallStatus.SUCCEEDED and len(self.unsuccessful) < _SHOWN:
                self.unsuccessful.append(call)

    def print(self) -> None:
        if self.by_status:
            print(", ".join(f"{n:,} {status}" for status, n in self.by_status.most_common()))
        if self.unsuccessful:
            print_calls(make_console(), CallPage(calls=self.unsuccessful))
        if (more := self.by_status.total() - self.by_status[CallStatus.SUCCEEDED] - _SHOWN) > 0:
            print_hint(f"And {more:,} more that did not succeed.")


def _listed(read: partial[CallPage]) -> Iterator[Call]:
    page = read()
    yield from page.calls
    while page.next:
        page = read(cursor=page.next)
        yield from page.calls

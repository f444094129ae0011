"""Recognises the automatic retries of OpenAI's SDKs, which number their tries but send no key."""

import hashlib
import math
import time
from contextlib import suppress
from typing import Self

from ...service.errors import Outdated, Unavailable
from ...service.lookups import Answered, NumberedRequest
from ..auth.access import KeyedRequest
from ..headers import CONTEXT, CONVERSATION_ID, CUSTOMER, TOOLS
from .answers import already_answered

_NUMBER = "x-stainless-retry-count"
_TIMEOUTS = ("x-stainless-read-timeout", "x-stainless-timeout")
_SHARED_HEADERS = (CONTEXT, CONVERSATION_ID, CUSTOMER, TOOLS, *_TIMEOUTS)
_MAX_NUMBER = 1000
_DEFAULT_TIMEOUT_SECONDS = 600
_MAX_TIMEOUT_SECONDS = 86400
# For the SDK's pauses, of up to two minutes each, and for tries that find nobody listening.
_MARGIN_SECONDS = 300
_RENEW_SECONDS = 60


class RetryMatcher:
    """Gives a request and its retries one idempotency key."""

    def __init__(self, numbered: NumberedRequest) -> None:
        self._numbered = numbered
        self._matched_at = -math.inf

    @classmethod
    async def of(cls, request: KeyedRequest) -> Self | None:
        """None for a client that does not number its tries."""
        headers = request.headers
        number = _read_number(headers.get(_NUMBER), _MAX_NUMBER)
        if number is None:
            return None
        given = (_read_number(headers.get(name), _MAX_TIMEOUT_SECONDS) for name in _TIMEOUTS)
        # If the answer is lost on its way, the retry comes only when the client's time is up.
        timeout = next(filter(None, given), _DEFAULT_TIMEOUT_SECONDS)
        body = hashlib.sha256(await request.body()).hexdigest()
        shared = [body, *map(headers.get, _SHARED_HEADERS)]
        return cls(
            request.service.lookups.numbered_request(
                request.caller, shared, number=number, seconds=timeout + _MARGIN_SECONDS
            )
        )

    async def idempotency_key(self) -> str:
        """The same for every try of one request. Refuses a try that may or may not be new."""
        name = await self._numbered.match()
        if isinstance(name, Answered):
            raise already_answered(name.run_id)
        self._matched_at = time.monotonic()
        return f"toolrelay-try-{name}"

    async def renew(self) -> None:
        """Call this while waiting: a client without a timeout may be cut off hours from now."""
        if time.monotonic() - self._matched_at > _RENEW_SECONDS:
            with suppress(Unavailable, Outdated):
                await self._numbered.match()
                self._matched_at = time.monotonic()

    async def note_answered(self, run_id: str) -> None:
        """So that the retry of an identical request is not given this answer."""
        with suppress(Unavailable, Outdated):
            await self._numbered.match(answered_by=run_id)


def _read_number(header: str | None, most: int) -> int | None:
    with suppress(ValueError):
        if header is not None and (value := float(header)) >= 0:
            return math.ceil(min(value, most))
    return None

"""How one request is addressed, retried and read.

Nothing here or in `routes` does I/O. An `Operation` is a generator: it yields a `Send` for each
request, and gets back the response or the network error. So `Client` and `AsyncClient` share every
operation, and differ only in how they send a request.
"""

import json
import random
import sys
from collections.abc import Generator, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import httpx2
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from ..config.envfile import DEFAULT_URL, read_variables
from ..errors import ToolrelayError
from ..net.hosts import is_this_machine
from .errors import APIError, error_from_response, no_answer_error

_RETRIED_STATUSES = frozenset({None, 429, 502, 503, 504})
_LONGEST_RETRY_AFTER = 60
_CONNECT_SECONDS = 5


class Send(NamedTuple):
    """A request that an operation asks its client to send."""

    request: httpx2.Request
    delay: float
    """Seconds to sleep first."""
    stream: bool
    """Leave the body of a 200 unread."""


T = TypeVar("T")
Record = TypeVar("Record", bound=BaseModel)
Operation = Generator[Send, httpx2.Response | httpx2.RequestError, T]


class Link:
    """An orchestrator's address, the key for it, and how long to keep trying."""

    def __init__(
        self, url: str | None, api_key: str | None, timeout: float, max_retries: int
    ) -> None:
        if url is None or api_key is None:
            found, _ = read_variables(("TOOLRELAY_URL", "TOOLRELAY_API_KEY"))
            given = {name: variable.value.strip() for name, variable in found.items()}
            url = (given.get("TOOLRELAY_URL") or DEFAULT_URL) if url is None else url
            api_key = given.get("TOOLRELAY_API_KEY") if api_key is None else api_key
        parsed = _parse_url(url)
        self._base = str(parsed).rstrip("/")
        self.address = str(parsed.copy_with(userinfo=b"")).rstrip("/")
        """The URL without any password, for messages."""
        self.is_local = is_this_machine(parsed.host)
        self._headers = _authorization(api_key)
        if self._headers and parsed.userinfo:
            raise ToolrelayError(
                "The user and password in TOOLRELAY_URL and the key in TOOLRELAY_API_KEY both "
                "need the Authorization header, so give only one of them."
            )
        self._timeout = timeout
        self.max_retries = max_retries

    def send(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        body: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        upload: httpx2.SyncByteStream | None = None,
        long_poll: float = 0,
        delay: float = 0,
        stream: bool = False,
    ) -> Operation[httpx2.Response]:
        """Get a successful response. Every route is safe to repeat, so every one is retried.

        `long_poll` is how many seconds the orchestrator may wait on purpose before it answers.
        Entries of `query` and `body` that are None are left out.
        """
        url = self._base + path
        if query and (given := _given(query)):
            url += "?" + urlencode(given, errors="replace")
        headers = {**self._headers, **(headers or {})}
        if "opentelemetry.trace" in sys.modules:  # Without it, the caller can have no span.
            from ..telemetry.tracing import traceparent_of

            if traceparent := traceparent_of():
                headers["traceparent"] = traceparent
        content = None
        if body is not None:
            content = _encode(_given(body)).encode()
            headers["Content-Type"] = "application/json"
        timeouts = {
            "connect": min(self._timeout, _CONNECT_SECONDS),
            "read": self._timeout + long_poll,
            "write": self._timeout,
            "pool": self._timeout,
        }
        request = httpx2.Request(
            method, url, headers=headers, content=content, extensions={"timeout": timeouts}
        )
        if upload is not None:
            request.stream = upload

        retries = 0
        while True:
            outcome = yield Send(request, delay, stream)
            if isinstance(outcome, httpx2.RequestError):
                error = no_answer_error(outcome, self.address)
            elif outcome.is_success:
                return outcome
            else:
                error = error_from_response(outcome, self.address)
            asked = error.retry_after or 0
            retryable = error.status in _RETRIED_STATUSES and asked <= _LONGEST_RETRY_AFTER
            if not retryable or retries >= self.max_retries:
                raise error
            delay = asked + backoff(retries)
            retries += 1

    def read(self, record: type[Record], content: bytes | str) -> Record:
        try:
            return record.model_validate_json(content)
        except ValidationError:
            # Not chained: the validation error quotes the body, which may hold results.
            raise APIError(
                f"{self.address} answered, but not as an orchestrator does: check TOOLRELAY_URL.",
                status=200,
            ) from None

    def get(self, record: type[Record], path: str, **query: object) -> Operation[Record]:
        response = yield from self.send("GET", path, query=query)
        return self.read(record, response.content)

    def post(self, record: type[Record], path: str, **body: object) -> Operation[Record]:
        response = yield from self.send("POST", path, body=body)
        return self.read(record, response.content)


def backoff(retries: int) -> float:
    """Up to 0.25 s, doubling to 8 s. The jitter keeps callers from coming back together."""
    return 0.25 * 2.0 ** min(retries, 5) * random.uniform(0.5, 1)


def moment(time: date | None) -> str | None:
    """A date is in UTC, and a time without a zone is local."""
    if isinstance(time, datetime):
        return time.astimezone().isoformat()
    return None if time is None else f"{time.isoformat()}T00:00:00+00:00"


def segment(name: str) -> str:
    """An id or a name as one segment of a path, which cannot lead to another route."""
    if not name.strip(".") or "/" in name:
        # Quoting is not enough: servers decode %2F, and proxies resolve dots, before routing.
        raise APIError(f"Nothing has the id or name {name!r}.", status=404)
    return quote(name, safe="", errors="replace")


def plain(value: object) -> Any:
    """The JSON form of an SDK object: what its server sent, without the SDK's defaults."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    return dict(value) if isinstance(value, Mapping) else to_jsonable_python(value)


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=plain).encode


def _given(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _parse_url(url: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url)
        port_fits = (parsed.port or 0) < 2**16
        if parsed.scheme in ("http", "https") and parsed.host and port_fits and not parsed.query:
            return parsed
    except httpx2.InvalidURL:
        pass
    raise ToolrelayError(
        "The orchestrator's URL (TOOLRELAY_URL) must look like http://127.0.0.1:8000."
    )


def _authorization(api_key: str | None) -> dict[str, str]:
    if not (key := (api_key or "").strip()):
        return {}
    # Checked here because the HTTP library's own error would quote the key.
    if not (key.isascii() and key.isprintable()):
        raise ToolrelayError("The API key (TOOLRELAY_API_KEY) must be one line of ASCII.")
    return {"Authorization": f"Bearer {key}"}

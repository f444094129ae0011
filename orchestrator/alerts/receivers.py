"""The addresses in TOOLRELAY_ALERT_URLS. Each may hold a token, so none is logged or stored."""

import asyncio
import logging
import re
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import httpx2
from anyio import CapacityLimiter, to_thread
from pydantic_core import to_json
from standardwebhooks.webhooks import Webhook as Signer

from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError
from toolrelay.jsontext import digest
from toolrelay.net.hosts import unproxied
from toolrelay.stats.alerts import StoredAlert

from ..signed_posts import TIMEOUT_SECONDS, Sent, post
from .wording import duration, without_markup

# A comma may also be part of an address, as in mailto://...?to=ana@example.com,bo@example.com.
_BETWEEN_URLS = re.compile(r"[\s,]*\s[\s,]*|,+(?=[A-Za-z][\w+.-]*://|$)")


class Receiver(ABC):
    def __init__(self, url: str, name: str, dashboard: str) -> None:
        self.id = digest(url)
        self.name = name
        self._url = url
        self._dashboard = dashboard

    @abstractmethod
    async def send(self, alert: StoredAlert) -> Sent:
        """One attempt. It takes at most `TIMEOUT_SECONDS`."""

    def _text(self, alert: StoredAlert) -> str:
        text = alert.text
        if alert.resolved_at:
            lasted = duration((alert.resolved_at - alert.since).total_seconds())
            text = f"Resolved after {lasted}. The alert was: {text}"
        return f"{text}\n{self._dashboard}{alert.page}"


class _Http(Receiver):
    def __init__(self, url: str, name: str, dashboard: str, secret: bytes | None) -> None:
        super().__init__(url, name, dashboard)
        self._signer = Signer(secret) if secret else None
        host = ""
        with suppress(httpx2.InvalidURL):
            parsed = httpx2.URL(url)
            host = parsed.host if 0 < (parsed.port or 80) < 2**16 else ""
        if not host:
            raise ToolrelayError(f"{name} is not usable: it needs a host, and a valid port if any.")
        self._direct = unproxied([host])

    async def send(self, alert: StoredAlert) -> Sent:
        body = {
            "type": f"alert.{alert.kind}",
            "timestamp": alert.resolved_at or alert.fired_at,
            "text": self._text(alert),
            "data": alert.shown(self._dashboard),
        }
        # Making a client reads the authorities' certificates, which would hold up the loop.
        client = await asyncio.to_thread(httpx2.AsyncClient, timeout=None, mounts=self._direct)
        async with client:
            id = f"{alert.id}_{alert.kind}"
            return await post(client, self._url, id, to_json(body), self._signer)


class _Apprise(Receiver):
    def __init__(self, url: str, name: str, dashboard: str) -> None:
        import apprise  # Only now, since it loads over a hundred plugins.

        super().__init__(url, name, dashboard)
        logging.getLogger("apprise").propagate = False  # Its lines may quote the address.
        self._apprise = apprise.Apprise()
        self._thread = CapacityLimiter(1)
        if not self._apprise.add(url):
            raise ToolrelayError(
                f"{name} is not usable: Apprise does not know this kind of address, or a part of "
                "it is missing. https://github.com/caronc/apprise gives the form for each service."
            )

    async def send(self, alert: StoredAlert) -> Sent:
        return await to_thread.run_sync(
            self._notify, alert, limiter=self._thread, abandon_on_cancel=True
        )

    def _notify(self, alert: StoredAlert) -> Sent:
        level = "failure" if alert.severity == "critical" else "warning"
        with self._apprise.notify(
            # The same at the start and at the end: PagerDuty finds the incident by it.
            title=without_markup(" ".join([alert.name, *alert.labels.values()])),
            body=self._text(alert),
            body_format="text",
            notify_type="success" if alert.resolved_at else level,
            timeout=TIMEOUT_SECONDS,
        ) as result:
            said = next((entry.message for entry in result.logs()), "It was not delivered.")
            return Sent(bool(result), "Delivered" if result else said)


class Receivers(NamedTuple):
    each: Sequence[Receiver]
    dashboard: str
    """The address that alerts link to."""


NOWHERE = Receivers((), "")


def open_receivers(settings: Settings, listening_at: str, secret: bytes | None) -> Receivers:
    """Raises for an address that could never work, so that nobody finds out in an incident."""
    own = re.sub(r"(?<=//)(0\.0\.0\.0|\[::\])", socket.gethostname(), listening_at)
    own = settings.url if "url" in settings.model_fields_set else own
    dashboard = (settings.public_url or own).rstrip("/")
    given = settings.alert_urls.get_secret_value() if settings.alert_urls else ""
    return Receivers(list(_open(given, dashboard, secret)), dashboard)


def _open(given: str, dashboard: str, secret: bytes | None) -> Iterator[Receiver]:
    for number, url in enumerate(dict.fromkeys(filter(None, _BETWEEN_URLS.split(given))), 1):
        if not (found := re.match(r"([A-Za-z][\w+.-]{0,30})://", url)):
            raise ToolrelayError(
                f"Address {number} in TOOLRELAY_ALERT_URLS is not usable: it must start with a "
                "scheme, such as https:// or mailto://. Separate addresses with spaces or commas."
            )
        scheme = found[1].lower()
        name = f"Address {number} in TOOLRELAY_ALERT_URLS ({scheme})"
        if scheme in ("http", "https"):
            yield _Http(url, name, dashboard, secret)
        else:
            yield _Apprise(url, name, dashboard)

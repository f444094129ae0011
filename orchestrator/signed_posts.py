"""One attempt at a POST in the form of Standard Webhooks, for runs' webhooks and for alerts."""

import asyncio
from datetime import UTC, datetime
from typing import NamedTuple

import httpx2
from standardwebhooks.webhooks import Webhook as Signer

from toolrelay.net.certificates import certificate_error

TIMEOUT_SECONDS = 15


class Sent(NamedTuple):
    delivered: bool
    detail: str
    final: bool = False
    """Trying again is pointless."""


async def post(
    client: httpx2.AsyncClient, url: str, id: str, body: bytes, signer: Signer | None
) -> Sent:
    now = datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
    }
    if signer:
        headers["webhook-signature"] = signer.sign(id, now, body)
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream("POST", url, content=body, headers=headers) as response,
        ):  # Its body, which may have no end, is never read.
            status = response.status_code
    except TimeoutError:
        return Sent(False, f"No answer in {TIMEOUT_SECONDS} s")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        # Not its text, which may quote a token in the URL.
        return Sent(False, certificate_error(error) or type(error).__name__)
    return Sent(200 <= status < 300, f"HTTP {status}", final=status == 410)

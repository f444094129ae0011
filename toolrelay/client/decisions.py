"""Approving and denying, described once for both clients.

A call can be asked about again, as when a deploy changes its tool. So each decision names the
revision that it is about, and a retry after a lost reply cannot decide the next prompt.
"""

from collections.abc import Mapping
from typing import Any

from ..records import Call
from .link import Link, Operation, segment
from .routes import get_call


def approve(
    link: Link,
    call_id: str | Call,
    *,
    arguments: Mapping[str, Any] | None = None,
    reason: str | None = None,
    revision: int | None = None,
    person: str | None = None,
) -> Operation[Call]:
    """Let a call run. Raises `APIError` with status 409 if it has changed since that revision.

    Args:
        call_id: The `Call` that was shown to the person, or its id.
        arguments: To use in place of the model's.
        revision: The one that was shown. By default the `Call`'s, or for an id the current one.
        person: Who decided. It is recorded beside the key's name, and grants nothing.
    """
    body = {"arguments": arguments, "reason": reason, "person": person}
    return _decide(link, "approve", call_id, revision, body)


def deny(
    link: Link,
    call_id: str | Call,
    *,
    reason: str | None = None,
    revision: int | None = None,
    person: str | None = None,
) -> Operation[Call]:
    """Refuse a call, and tell the model the reason. The other arguments are as for `approve`."""
    return _decide(link, "deny", call_id, revision, {"reason": reason, "person": person})


def _decide(
    link: Link, decision: str, call: str | Call, revision: int | None, body: Mapping[str, object]
) -> Operation[Call]:
    path = f"/v1/calls/{segment(call if isinstance(call, str) else call.id)}/{decision}"
    if revision is None:
        shown = (yield from get_call(link, call)) if isinstance(call, str) else call
        revision = shown.revision
    return (yield from link.post(Call, path, revision=revision, **body))

"""Approving and denying, described once for both clients.

A call can be asked about again, as when a deploy changes its tool. So a decision carries the
revision that the caller was shown, and never one that the client has looked up for them.
"""

from collections.abc import Mapping
from typing import Any

from ..records import Call
from .link import Link, Operation
from .routes import call_path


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
        revision: The one that was shown. By default the `Call`'s. With only an id, no prompt
            but the call's first can be approved.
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
    if revision is None and not isinstance(call, str):
        revision = call.revision
    return link.post(Call, call_path(call, decision), revision=revision, **body)

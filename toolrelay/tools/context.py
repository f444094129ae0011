"""What a tool knows of its call, beyond the arguments."""

import asyncio
import json
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Protocol, TypedDict

from ..redaction import Secrets
from ..text import shorten
from .checkpoints import encode_checkpoint

MAX_PROGRESS_CHARS = 500
NO_SESSION: Any = object()


class Flag(Protocol):
    """The reading half of a `threading.Event`."""

    def is_set(self) -> bool: ...


class Private(TypedDict, total=False):
    """What is kept out of an exception's text. The secrets are kept out of all other text too."""

    values: Mapping[str, Any]
    secrets: Mapping[str, str]
    hidden: Secrets
    """The secrets again, where many calls share them and so need not each spell them out."""


def to_redact(values: Mapping[str, Any], secrets: Mapping[str, str]) -> Private:
    return {"values": values, "secrets": secrets}


def secrets_of(private: Private) -> Secrets:
    return private.get("hidden") or Secrets(private.get("secrets", {}).values())


class ToolContext:
    """Given to any parameter annotated with it. The model can neither see nor set it.

    In a unit test, make one with only what the tool reads: `ToolContext({"customer_id": "C-1"})`.

    Attributes:
        values: The run's context.
        customer: Whom the run is for, if it was started with a `customer`.
        secrets: The run's secrets, as they were when this attempt began.
        tenant: The tenant of the key that started the run.
        conversation_id: By default, the run's id.
        call_id: This call's id in the API.
        approved_by: The person who approved this call, or else the key's name. None if nobody did.
        state: What the module's `lifespan()` yielded.
        attempt: 1 for the first try.
        idempotency_key: The same for every attempt, retry and deduplicated repeat.
        last_checkpoint: What this call last gave to `checkpoint`, in any attempt. None at first.
    """

    def __init__(
        self,
        values: Mapping[str, Any] | None = None,
        *,
        customer: str | None = None,
        secrets: Mapping[str, str] | None = None,
        tenant: str = "test",
        conversation_id: str | None = None,
        call_id: str | None = None,
        approved_by: str | None = None,
        state: Any = None,
        session: Any = NO_SESSION,
        run_id: str = "run_test",
        tool_call_id: str = "call_test",
        attempt: int = 1,
        idempotency_key: str = "test",
        completion_token: str | None = None,
        completion_url: str | None = None,
        last_checkpoint: Any = None,
        save_checkpoint: Callable[[str], object] | None = None,
        cancel: Flag | None = None,
        on_progress: Callable[[str, float | None], object] | None = None,
    ) -> None:
        self.values: Mapping[str, Any] = {} if values is None else values
        self.customer = customer
        self.secrets: Mapping[str, str] = {} if secrets is None else secrets
        self.tenant = tenant
        self.conversation_id = conversation_id or run_id
        self.call_id = call_id or f"{run_id}.{tool_call_id}"
        self.approved_by = approved_by
        self.state = state
        self._session = session
        self.run_id = run_id
        self.tool_call_id = tool_call_id
        self.attempt = attempt
        self.idempotency_key = idempotency_key
        self._completion_token = completion_token
        self._completion_url = completion_url
        self._scope: str | None = None
        """Stands for the conversation, if the call came from a request that named none."""
        self._restarted = False
        """The conversation's model relies on an earlier session with this MCP server."""
        self.last_checkpoint = last_checkpoint
        self._save_checkpoint = save_checkpoint
        self._has_raised = False
        self._cancel = cancel
        self._on_progress = on_progress

    @property
    def cancelled(self) -> bool:
        """Whether to stop: the call was cancelled, timed out, or is no longer this worker's.

        The tool then has one second. What it returns or raises in that time is its outcome if it
        was cancelled. After a timeout, that is kept in the trace as `call.late_result`.
        """
        return self._cancel is not None and self._cancel.is_set()

    @property
    def session(self) -> Any:
        """What the tool's session yielded."""
        if self._session is NO_SESSION:
            raise AttributeError(
                "Only a running tool with session=... has ctx.session. Approval hooks have none."
            )
        return self._session

    @property
    def completion_url(self) -> str:
        """Where a deferred tool's job posts its result. Treat it as a secret."""
        return _only_if_deferred(self._completion_url)

    @property
    def completion_token(self) -> str:
        """The last part of `completion_url`. Every attempt gets the same one."""
        return _only_if_deferred(self._completion_token)

    def progress(self, message: str, fraction: float | None = None) -> None:
        """Say how far the work is, from any thread and as often as you like."""
        # A slip in a progress report must not fail work that is half done.
        if fraction is not None:
            fraction = None if math.isnan(fraction) else min(1.0, max(0.0, float(fraction)))
        if self._on_progress is not None:
            text = self._to_hide.hide(str(message))
            self._on_progress(shorten(text, MAX_PROGRESS_CHARS), fraction)

    def checkpoint(self, value: Any) -> None:
        """Save how far an idempotent tool has come, as JSON of up to 64 KiB, for its next attempt.

        Call it from any thread, as often as you like. It does not wait for the value to be stored.

        It is not redacted, so it may hold a token. To move the call off a draining worker, an async
        tool is stopped at its next `await`. A plain one is stopped at its next checkpoint, or under
        `prefork` killed after a second.

        Raises:
            asyncio.CancelledError: Once, after saving, to stop a thread whose call must stop.
        """
        text = encode_checkpoint(value)
        if self._save_checkpoint is not None:
            self._save_checkpoint(text)
        self.last_checkpoint = json.loads(text)
        # Async code is cancelled at its next `await`, and may already be cleaning up.
        if self.cancelled and not self._has_raised and not _is_on_a_loop():
            self._has_raised = True
            raise asyncio.CancelledError

    @cached_property
    def _to_hide(self) -> Secrets:
        return Secrets(self.secrets.values())

    def __repr__(self) -> str:
        # Without the values, which would end up in logs.
        return f"<ToolContext {self.run_id} {self.tool_call_id} attempt {self.attempt}>"


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _only_if_deferred(value: str | None) -> str:
    if value is None:
        raise AttributeError(
            "Only a running tool with deferred=SECONDS has a completion URL and token."
        )
    return value

"""Calls, as people read and decide them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..history.finder import History
from ..history.rows import CALL_VALUES, LIST_CALLS, READ_CALL, READ_ORIGIN, CallRow
from ..jsontext import digest, dumps
from ..records import Call, CallPage, Viewer
from ..records.filters import CallFilter
from ..redis.errors import NotFound
from ..redis.rows import decode_rows
from ..redis.scripts import Scripts
from ..store.values import Values
from .codec import decode_call
from .failures import FailedCall, sort_out


class Calls:
    def __init__(self, scripts: Scripts, history: History, values: Values) -> None:
        self._scripts = scripts
        self._history = history
        self._values = values

    async def read(self, call_id: str, *, tenant: Viewer) -> Call:
        return await self._decode(await self._history.ask(READ_CALL, id=call_id, tenant=tenant))

    async def page(self, wanted: CallFilter, *, tenant: Viewer) -> CallPage:
        rows, following = await self._history.page(LIST_CALLS, wanted, tenant)
        rows = await self._values.load_rows(rows, CALL_VALUES)
        return CallPage(calls=decode_rows(decode_call, rows), next=following)

    async def failures(
        self, wanted: CallFilter, *, tenant: Viewer
    ) -> tuple[list[FailedCall], str | None]:
        """A page of failed calls for a bulk retry, newest first, and the cursor to go on from."""
        rows, following = await self._history.page(LIST_CALLS, replace(wanted, failed=True), tenant)
        return await sort_out(self._scripts, [row.parse_state() for row in rows]), following

    async def decide(
        self,
        call_id: str,
        *,
        tenant: Viewer,
        approved: bool,
        by: str,
        reason: str | None = None,
        arguments: dict[str, Any] | None = None,
        revision: int | None = None,
        person: str | None = None,
    ) -> Call:
        """The first decision wins, and repeating it is harmless.

        Any other raises `Conflict`, and so does one about another `revision` of the call.
        """
        decision: dict[str, Any] = {"approved": approved, "by": by, "reason": reason}
        decision |= {"revision": revision, "person": person}
        if arguments is not None:
            decision |= {"arguments": dumps(arguments), "edited": digest(arguments)}
        return await self._on_call("decide_call", call_id, tenant, **decision)

    async def cancel(
        self, call_id: str, *, tenant: Viewer, by: str, reason: str | None = None
    ) -> Call:
        """End a call that has not started, or ask the worker of a running one to stop it."""
        return await self._on_call("cancel_call", call_id, tenant, by=by, reason=reason)

    async def retry(
        self,
        call_id: str,
        *,
        tenant: Viewer,
        by: str | None = None,
        secrets: dict[str, str] | None = None,
        in_bulk: bool = False,
    ) -> Call:
        """Run an ended call again as a new one. Asking twice gives the same new call.

        A retry `in_bulk` does not run if it turns out to repeat any other call.
        """
        given = None if secrets is None else dumps(secrets)
        return await self._on_call(
            "retry_call", call_id, tenant, by=by, secrets=given, in_bulk=in_bulk or None
        )

    async def lacks_secrets(self, run_id: str) -> bool:
        """Whether a retry in this run must bring new ones."""
        origin = await self._history.ask(READ_ORIGIN, id=run_id, tenant=None)
        return origin.parse_state().get("secrets") == "gone"

    async def resolve(
        self, call_id: str, *, tenant: Viewer, happened: bool, by: str, note: str | None = None
    ) -> Call:
        # What is said of a repeat is said of the call that it repeats, which may be archived.
        source = (await self.read(call_id, tenant=tenant)).duplicate_of
        if source:
            with suppress(NotFound):
                await self._history.change_call(READ_CALL, source, tenant)
        return await self._on_call(
            "resolve_call", call_id, tenant, happened=happened, by=by, note=note
        )

    async def _on_call(self, script: str, call_id: str, tenant: Viewer, **more: object) -> Call:
        return await self._decode(await self._history.change_call(script, call_id, tenant, **more))

    async def _decode(self, row: CallRow) -> Call:
        [row] = await self._values.load_rows([row], CALL_VALUES)
        return decode_call(row)

"""Reading calls, and what people decide about them."""

from collections import Counter
from typing import Any

import structlog

from toolrelay.errors import InvalidArguments
from toolrelay.jsontext import dumps
from toolrelay.ledger import Ledger
from toolrelay.ledger.failures import UNCERTAIN
from toolrelay.records import Call, CallPage, CallStatus, Retried
from toolrelay.records.filters import CallFilter
from toolrelay.schemas.checking import screen_arguments
from toolrelay.stats.errors import OTHER

from ..offload import offload
from .caller import READERS, Caller, requires
from .errors import Conflict, InvalidRequest, NotFound
from .requests.inputs import RetryRequest

log = structlog.get_logger()

_RETRY_PAGE = 200


class Calls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @requires(*READERS)
    async def read(self, caller: Caller, call_id: str) -> Call:
        return await self._ledger.calls.read(call_id, tenant=caller.viewer)

    @requires(*READERS)
    async def page(self, caller: Caller, wanted: CallFilter) -> CallPage:
        return await self._ledger.calls.page(wanted, tenant=caller.viewer)

    @requires("approve")
    async def approve(
        self,
        caller: Caller,
        call_id: str,
        *,
        reason: str | None = None,
        arguments: dict[str, Any] | None = None,
        revision: int | None = None,
        person: str | None = None,
    ) -> Call:
        """Raises `Conflict` if the call has changed since the `revision` that was shown."""
        call = await self.read(caller, call_id)
        caller.check_tool(call.tool)
        is_open = call.status == CallStatus.AWAITING_APPROVAL and revision in (None, call.revision)
        if arguments is not None and is_open:
            await self._check_edit(call, arguments)
        call = await self._ledger.calls.decide(
            call_id,
            tenant=caller.viewer,
            approved=True,
            by=caller.name,
            person=person,
            revision=revision,
            reason=reason,
            arguments=arguments,
        )
        return logged(caller, "approve", call)

    @requires("approve")
    async def deny(
        self,
        caller: Caller,
        call_id: str,
        *,
        reason: str | None = None,
        revision: int | None = None,
        person: str | None = None,
    ) -> Call:
        call = await self._ledger.calls.decide(
            call_id,
            tenant=caller.viewer,
            approved=False,
            by=caller.name,
            person=person,
            revision=revision,
            reason=reason,
        )
        return logged(caller, "deny", call)

    @requires("run", "operate")
    async def cancel(self, caller: Caller, call_id: str, *, reason: str | None = None) -> Call:
        call = await self._ledger.calls.cancel(
            call_id, tenant=caller.viewer, by=caller.name, reason=reason
        )
        return logged(caller, "cancel", call)

    @requires("operate")
    async def retry(
        self, caller: Caller, call_id: str, *, secrets: dict[str, str] | None = None
    ) -> Call:
        caller.check_tool((await self.read(caller, call_id)).tool)
        call = await self._ledger.calls.retry(
            call_id, tenant=caller.viewer, by=caller.name, secrets=secrets
        )
        return logged(caller, "retry", call)

    @requires("operate")
    async def retry_failed(self, caller: Caller, wanted: RetryRequest) -> Retried:
        """Retry one page of a tool's failed calls, newest first."""
        filters = wanted.model_dump(exclude={"dry_run", "include_uncertain", "error_group"})
        groups = self._ledger.error_groups
        if wanted.error_group:
            group = await groups.read(wanted.error_group, caller.viewer)
            if group.tool != wanted.tool:
                raise InvalidRequest("error_group", f"This is a group of the tool {group.tool}.")
            if group.type != OTHER:  # So that a page is not filled with other errors.
                filters["error_type"] = wanted.error_type or group.type
        calls, following = await self._ledger.calls.failures(
            CallFilter(limit=_RETRY_PAGE, **filters), tenant=caller.viewer
        )
        if wanted.error_group:
            members = await groups.members(wanted.error_group, {call.run_id for call in calls})
            calls = [call for call in calls if call.id in members]
        retried, skipped = 0, Counter[str]()
        retryable = (None, UNCERTAIN) if wanted.include_uncertain else (None,)
        runs = {call.run_id for call in calls if call.passed_over in retryable}
        no_secrets = {run_id for run_id in runs if await self._ledger.calls.lacks_secrets(run_id)}
        for call in calls:
            caller.check_tool(call.tool)
            reason = call.passed_over
            if reason in retryable:
                reason = "without_secrets" if call.run_id in no_secrets else None
            if not (reason or wanted.dry_run):
                try:
                    again = await self._ledger.calls.retry(
                        call.id, tenant=caller.viewer, by=caller.name, in_bulk=True
                    )
                    logged(caller, "retry", again)
                except (Conflict, NotFound):
                    reason = "refused"
            if reason:
                skipped[reason] += 1
            else:
                retried += 1
        return Retried(retried=retried, skipped=skipped, next=following)

    @requires("operate")
    async def resolve(
        self, caller: Caller, call_id: str, *, happened: bool, note: str | None = None
    ) -> Call:
        call = await self._ledger.calls.resolve(
            call_id, tenant=caller.viewer, happened=happened, by=caller.name, note=note
        )
        return logged(caller, "resolve", call)

    async def _check_edit(self, call: Call, arguments: dict[str, Any]) -> None:
        """The worker validates edits too, but by then a mistake would have used up the decision."""
        if spec := (await self._ledger.catalog.read()).tools.get(call.tool):
            try:
                await offload(lambda: screen_arguments(spec.parameters, dumps(arguments)))
            except InvalidArguments as error:
                remedy = "The call still waits: fit them to its tool's parameters and approve it."
                raise InvalidRequest("arguments", f"{error.summary} {remedy}") from None


def logged(caller: Caller, action: str, call: Call) -> Call:
    """Log what the caller did to the call."""
    log.info(
        "call.decided",
        action=action,
        by=caller.name,
        person=call.decided_by_person if action in ("approve", "deny", "answer") else None,
        run_id=call.run_id,
        iteration=call.iteration,
        tool_call_id=call.tool_call_id,
        tool=call.tool,
    )
    return call

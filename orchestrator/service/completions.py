"""Ending a call from outside: with its job's report, or a person's answer."""

import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from toolrelay.completion_tokens import digest_of, split_token
from toolrelay.config.settings import Settings
from toolrelay.jsontext import dumps
from toolrelay.ledger import Ledger
from toolrelay.ledger.completions import Deferred
from toolrelay.records import Call, CallStatus, FileInfo
from toolrelay.records.outcome import Outcome
from toolrelay.redaction import Secrets
from toolrelay.store.media_types import check_media_type
from toolrelay.store.names import Owner
from toolrelay.text import cut_for_model, shorten
from toolrelay.tools.execution.outcomes import MAX_MESSAGE_CHARS, NO_TEXT

from .caller import Caller, requires
from .calls import logged
from .errors import Conflict, InvalidRequest, NotFound, TooLarge
from .files import keep_upload, take_files


@dataclass(frozen=True, eq=False)
class Attachment:
    """A file that a job has posted."""

    content: bytes
    name: str
    declared_type: str | None

    @property
    def media_type(self) -> str | None:
        """None if it is to be guessed."""
        with suppress(ValueError):
            declared = check_media_type(self.declared_type or "")
            return None if declared == "application/x-www-form-urlencoded" else declared
        return None

    async def chunks(self) -> AsyncIterator[bytes]:
        yield self.content


class Posted(NamedTuple):
    result: Any
    attachments: Sequence[Attachment] = ()
    """Each is the result, the value of one of its fields, or in a list there."""


class Completions:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._max_result_bytes = settings.max_result_bytes
        self._ledger = ledger

    async def complete_by_token(
        self, token: str, read_result: Callable[[], Awaitable[Posted]]
    ) -> None:
        """The token stands in for a caller. The result is read only once the token is known."""
        secret, call_id = split_token(token)
        call = None
        with suppress(NotFound, Conflict):
            call = await self._ledger.completions.find(call_id, tenant=None)
        if call is None or not hmac.compare_digest(call.digest, digest_of(secret)):
            raise NotFound("No call has this completion token. Its run may have expired.")
        with suppress(Conflict):  # Its tool has asked a person, so nothing waits for the job.
            try:
                result, files = await self._keep_files(call, await read_result())
                await self._end(call, partial(self._succeeded, call, result, files), by=None)
            except (InvalidRequest, TooLarge) as refusal:
                await self._ledger.completions.refuse(call, str(refusal))
                raise

    @requires("run", "operate")
    async def complete(
        self, caller: Caller, call_id: str, result: Any, files: Sequence[str] = ()
    ) -> Call:
        call = await self._find(caller, call_id)
        tenant, customer, _ = call.owner
        viewer = tenant if caller.customer is None else caller.own
        found = (await take_files(self._ledger, viewer, customer, files))[1] if files else []
        report = partial(self._succeeded, call, result, found)
        return logged(caller, "complete", await self._end(call, report, by=caller.name))

    @requires("run", "operate")
    async def fail(self, caller: Caller, call_id: str, error: str, *, happened: bool) -> Call:
        call = await self._find(caller, call_id)
        report = partial(_failed, call, error, happened)
        return logged(caller, "complete", await self._end(call, report, by=caller.name))

    @requires("run", "approve")
    async def answer(
        self, caller: Caller, call_id: str, answer: str, *, person: str | None = None
    ) -> Call:
        call = await self._ledger.calls.read(call_id, tenant=caller.viewer)
        caller.check_tool(call.tool)
        if call.status == CallStatus.AWAITING_INPUT and answer not in (call.choices or [answer]):
            raise InvalidRequest("answer", "Must be one of the call's `choices`, as it is written.")
        outcome = Outcome(status=CallStatus.SUCCEEDED, content=answer, result=dumps(answer))
        call = await self._ledger.completions.answer(
            call_id, outcome, by=caller.name, person=person
        )
        return logged(caller, "answer", call)

    async def _find(self, caller: Caller, call_id: str) -> Deferred:
        call = await self._ledger.completions.find(call_id, tenant=caller.viewer)
        caller.check_tool(call.tool)
        return call

    async def _keep_files(self, call: Deferred, posted: Posted) -> tuple[Any, list[FileInfo]]:
        """The result, with what stands for each of its files, and those files."""
        if not posted.attachments:
            return posted.result, []
        owner = Owner.of_upload(call.owner.tenant, call.owner.customer)
        kept = {
            each: await keep_upload(self._ledger, owner, each.chunks(), each.name, each.media_type)
            for each in posted.attachments
        }

        def shown(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: shown(part) for name, part in value.items()}
            if isinstance(value, list):
                return list(map(shown, value))
            return kept[value].as_result() if isinstance(value, Attachment) else value

        return shown(posted.result), list(kept.values())

    async def _end(
        self, call: Deferred, report: Callable[[Secrets], Outcome], *, by: str | None
    ) -> Call:
        as_sent = report(Secrets()) if call.secrets.spellings else None
        outcome = report(call.secrets)
        return await self._ledger.completions.complete(call, outcome, by=by, as_sent=as_sent)

    def _succeeded(
        self, call: Deferred, value: Any, files: Sequence[FileInfo], secrets: Secrets
    ) -> Outcome:
        result = secrets.hide_in_json(dumps(value))
        if not self._ledger.files.has_store and len(result.encode()) > self._max_result_bytes:
            raise TooLarge(
                f"The result is over {self._max_result_bytes:,} bytes, which is "
                "TOOLRELAY_MAX_RESULT_BYTES. The call still waits: send less, or set "
                "TOOLRELAY_STORE_URL."
            )
        shown = secrets.hide(value) if isinstance(value, str) else result
        text = cut_for_model(shown, call.max_chars)
        if unnamed := [str(file) for file in files if file.id not in text]:
            text += f"\n[Files: {'; '.join(unnamed)}]"
        return Outcome(
            status=CallStatus.SUCCEEDED,
            content=call.note + (text if text.strip() else NO_TEXT),
            result=result,
            whole="" if len(shown) > call.max_chars else None,
            files=tuple(files),
        )


def _failed(call: Deferred, error: str, happened: bool, secrets: Secrets) -> Outcome:
    error = secrets.hide(error)
    said = "The job failed, and has had some or all of its effect: " * happened + error
    return Outcome(
        status=CallStatus.FAILED if happened else CallStatus.TOOL_ERROR,
        content=call.note + cut_for_model(said, call.max_chars),
        error_type="job_failed",
        error_message=shorten(error, MAX_MESSAGE_CHARS),
    )

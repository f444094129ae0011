"""Runs, as callers start, read and cancel them."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from pydantic import Field
from pydantic_core import from_json

from ..completion_tokens import hide_tokens
from ..history.finder import Ask, History
from ..history.rows import (
    CALL_VALUES,
    CONTENT_AS_JSON,
    CONTENT_AS_STRING,
    LIST_RUNS,
    READ_CALL,
    READ_ORIGIN,
    READ_RUN,
    READ_TRACE,
    RUN_VALUES,
    CallRow,
    RunRow,
)
from ..jsontext import dumps
from ..records import (
    Event,
    EventType,
    FileInfo,
    Message,
    Run,
    RunPage,
    RunSummary,
    Viewer,
    needs_person,
)
from ..records.filters import RunFilter
from ..redis.errors import Backlogged, Conflict, Full, NotFound, Unavailable, key_reused
from ..redis.replies import Script, pairs
from ..redis.rows import decode_readable, decode_rows
from ..redis.scripts import ADMIT_BELOW_MEMORY_SHARE, FULL, Scripts, present
from ..store.names import Owner, folder_of
from ..store.values import Values, size_of
from .codec import (
    decode_call,
    decode_files,
    decode_run,
    decode_summary,
    encode_turn,
)
from .forks import Effects, effects_of
from .new_run import Idempotency, NewRun, Unplaced
from .transcripts.earlier import EarlierMessages
from .transcripts.histories import Histories
from .transcripts.messages import Transcript
from .transcripts.reader import load_transcript, read_fields

_MAX_READ_BYTES = 8 * 2**20
_SMALL_CALL_BYTES = 8 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredRun:
    """What a run was given, and what it has said. It holds the context, so no caller sees it."""

    summary: RunSummary
    transcript: Transcript
    context: dict[str, Any]
    webhook_url: str | None
    fail_fast: bool
    open_calls: int
    """How many calls of its last turn have not ended."""
    toolset: str | None
    given_files: list[FileInfo]
    unplaced: Unplaced | None
    branch: str | None
    kept_until: int
    """The soonest that it may expire, in milliseconds."""


class AbridgedRun(Run):
    """A run that is too large to hold. Read the calls in `abridged` one at a time."""

    abridged: frozenset[str] = Field(exclude=True)
    """The ids of the calls whose arguments, result and content are left out."""


class Trace(NamedTuple):
    events: list[Event]
    more: bool
    """There are later events than these."""
    ended: bool
    """The run and all its calls have ended."""


class Overtaken(Conflict):
    """A run was to be the only continuation of another, which has got one meanwhile."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"{run_id} already goes on from that run.")
        self.run_id = run_id


class _Created(NamedTuple):
    id: str = ""
    refused: Literal["key_reused", "backlog", "memory", "overtaken"] | None = None


class _FirstUnderKey(NamedTuple):
    run_id: str | None
    request: str | None


class _Summary(NamedTuple):
    row: RunRow
    trace: str | None


class _Cancelled(NamedTuple):
    cancelled: bool


_CREATE_RUN = Script("create_run", _Created)
_FIND_RUN = Script("find_run", _FirstUnderKey)
_READ_AWAITING = Script("read_awaiting", list[CallRow])
_READ_SUMMARY = Script("read_summary", _Summary)
_CANCEL_RUN = Script("cancel_run", _Cancelled)
_SET_SECRETS = Script("set_secrets", object)


class Runs:
    def __init__(
        self, scripts: Scripts, history: History, values: Values, earlier: EarlierMessages
    ) -> None:
        self._earlier = earlier
        self._scripts = scripts
        self._history = history
        self._values = values
        self.histories = Histories(scripts, history)

    async def create(self, run: NewRun) -> str:
        """Admit a run and give its id, or that of the first run under the same idempotency key."""
        settings = self._scripts.settings
        keys = run.idempotency.digests(run.tenant) if run.idempotency else None
        lasting = run.idempotency if run.idempotency and not run.idempotency.automatic else None
        owner = Owner(run.tenant, run.customer, run.id)
        writes = self._values.writes(owner)
        plan = writes.keep(run.plan.encode())
        turn = encode_turn(run.turn, writes)
        files = [file.as_result() for file in run.files]
        folders = {folder_of(file.id) for file in run.files}
        effects = await effects_of(self._history, run.forked_from) if run.forked_from else Effects()
        folders |= effects.folders
        if writes.pending:
            folders.add(owner.folder)
            await self._values.write(writes)
        if lasting and (first := await self.find(run.tenant, lasting)):
            return first
        reply = await self._scripts.run(
            _CREATE_RUN,
            run=run.first_state(settings.retention_seconds),
            fields=present(
                context=dumps(run.context),
                metadata=dumps(run.metadata) if run.metadata else None,
                secrets=dumps(run.secrets) if run.secrets else None,
                trace=run.trace,
                webhook_url=run.webhook and run.webhook.url,
                files=dumps(files) if files else None,
                **effects.fields,
            ),
            plan=plan,
            turn=turn,
            **{"files": files, "folders": sorted(folders), "own_folder": owner.folder}
            if folders
            else {},
            only=run.only and present(despite=run.only.despite),
            keys=keys,
            request=run.idempotency and run.idempotency.request,
            max_backlog=settings.max_backlog,
            memory_share=ADMIT_BELOW_MEMORY_SHARE,
        )
        match reply.refused:
            case "key_reused":
                raise key_reused()
            case "overtaken":
                raise Overtaken(reply.id)
            case "memory":
                raise Full(FULL)
            case "backlog":
                raise Backlogged(
                    f"{settings.max_backlog} runs and calls are under way, which is "
                    "TOOLRELAY_MAX_BACKLOG: try again later, decide any approvals that are "
                    "pending, or add workers."
                )
        return reply.id

    async def linked(self, run: NewRun, earlier: StoredRun) -> NewRun:
        """A continuation or a fork, without its own copy of the earlier run's messages.

        One that a message starts always has a link. That keeps the earlier run, whose id the
        caller may use for every later message.
        """
        plan = await self._earlier.shared(
            run.plan,
            earlier.summary.id,
            earlier.transcript,
            kept_until=earlier.kept_until,
            even_if_short=run.only is not None,
        )
        return replace(run, plan=plan)

    async def find(self, tenant: str, idempotency: Idempotency) -> str | None:
        """The id of the run that was started under this key, if any.

        Redis keeps a key for a while after the archive has it. So if neither has the key now,
        create_run.lua will still see any run that takes it in the next moments.
        """
        keys = idempotency.digests(tenant)
        run_id, request = await self._scripts.run(_FIND_RUN, keys=keys)
        if run_id is None and not idempotency.automatic:
            try:
                async with asyncio.timeout(self._scripts.settings.idempotency_cache_seconds / 2):
                    run_id, request = await self._history.archive.idempotency_keys.first_under(keys)
            except TimeoutError:
                raise Unavailable("The database is too slow to look up this key.") from None
        if run_id is not None and request != idempotency.request:
            raise key_reused()
        return run_id

    async def read(self, run_id: str, *, tenant: Viewer) -> Run:
        """An `AbridgedRun` where its calls come to more than about 8 MB."""
        return await self._history.read(lambda ask: self._read(ask, run_id, tenant))

    async def _read(self, ask: Ask, run_id: str, tenant: Viewer) -> Run:
        row, rows, following, given, small, _ = await ask(READ_RUN, id=run_id, tenant=tenant)
        abridged: set[str] = set()
        room = _abridge(rows, _MAX_READ_BYTES, abridged)
        while following:
            _, more, following, given, small, _ = await ask(
                READ_RUN, id=run_id, tenant=tenant, start=following
            )
            room = _abridge(more, room, abridged)
            rows += more
        [row] = await self._values.load_rows([row], RUN_VALUES)
        rows = await self._values.load_rows(rows, CALL_VALUES)
        fields, calls = decode_run(*row), decode_rows(decode_call, rows)
        ended = "ended_at" in fields
        if ended or "own_tools" in fields or "received" in fields:
            stored = (
                await read_fields(ask, run_id, tenant=tenant) if small is None else pairs(small)
            )
            transcript = await self._earlier.joined(await load_transcript(self._values, stored))
            fields["messages"] = None if transcript.is_lost else transcript.messages(ended=ended)
        files = [*decode_files(given), *(file for call in calls for file in call.files)]
        fields |= {"calls": calls, "files": list({file.id: file for file in files}.values())}
        fields["awaiting"] = list(filter(needs_person, calls))
        if fields.get("awaiting_in_children"):
            theirs = await self._scripts.show(_READ_AWAITING, id=run_id)
            theirs = await self._values.load_rows(theirs, CALL_VALUES)
            fields["awaiting"] += decode_rows(decode_call, theirs)
        if abridged:
            return AbridgedRun.model_validate({**fields, "abridged": abridged})
        return Run.model_validate(fields)

    async def summary(self, run_id: str, *, shown: bool = True) -> tuple[RunSummary, str | None]:
        """Any tenant's run without its calls, and its trace context. It must be in Redis.

        Unless it is to be `shown` to someone, its ending does not wait for the replicas.
        """
        ask = self._scripts.show if shown else self._scripts.run
        row, trace = await ask(_READ_SUMMARY, id=run_id)
        [row] = await self._values.load_rows([row], RUN_VALUES)
        return decode_summary(row), trace

    async def stored(self, run_id: str, *, tenant: Viewer) -> StoredRun:
        state, context, url, given = await self._history.ask(READ_ORIGIN, id=run_id, tenant=tenant)
        fields = decode_run(state, None, None)
        transcript = await self._transcript(run_id, tenant)
        if transcript.is_lost:
            raise NotFound("This run's messages are gone.")
        return StoredRun(
            summary=RunSummary.model_validate(fields),
            transcript=transcript,
            context=from_json(context),
            webhook_url=url,
            fail_fast=fields.get("fail_fast", False),
            open_calls=fields["open"],
            toolset=fields.get("toolset"),
            given_files=decode_files(given),
            unplaced=fields.get("unplaced"),
            branch=fields["id"] if fields.get("parent_call_id") else fields.get("branch"),
            kept_until=fields.get("ended_at", fields["created_at"]) + fields["retention"],
        )

    async def origin(self, run_id: str, *, tenant: Viewer) -> tuple[RunSummary, dict[str, Any]]:
        """A run without its output or metadata, and its context, which no caller may see."""
        origin = await self._history.ask(READ_ORIGIN, id=run_id, tenant=tenant)
        run = RunSummary.model_validate(decode_run(origin.state, None, None))
        return run, from_json(origin.context)

    async def customer_of(self, run_id: str, *, tenant: Viewer) -> str | None:
        origin = await self._history.ask(READ_ORIGIN, id=run_id, tenant=tenant)
        customer: str | None = origin.parse_state().get("customer")
        return customer

    async def history(self, run_id: str, *, tenant: Viewer) -> list[Message]:
        """The messages so far. Only an ended run's are final."""
        transcript = await self._transcript(run_id, tenant)
        return [] if transcript.is_lost else transcript.history()

    async def whole_text(self, call_id: str) -> str:
        """A call's text for the model, as it was before it was cut. `NotFound` if it was not."""
        run_id, _, key = call_id.partition(".")
        fields = await self._history.read(lambda ask: read_fields(ask, run_id, tenant=None))
        # Without the mark, `result` may have what `render` keeps from the model.
        if (source := fields.get(f"whole:{key}")) is None:
            raise NotFound("No more of this call's text is kept.")
        if source != call_id:
            return await self.whole_text(source)
        if text := fields.get(f"text:{key}"):
            return await self._values.load(text)
        row = await self._history.ask(READ_CALL, id=call_id, tenant=None)
        text = await self._values.load(row.whole_result() or "")
        return hide_tokens(from_json(text) if text.startswith('"') else text)

    async def _transcript(self, run_id: str, tenant: Viewer) -> Transcript:
        fields = await self._history.read(lambda ask: read_fields(ask, run_id, tenant=tenant))
        return await self._earlier.joined(await load_transcript(self._values, fields))

    async def trace(self, run_id: str, *, tenant: Viewer, after: int = 0) -> Trace:
        """The events that follow the one numbered `after`, up to about 48 kB of them."""
        events, more, ended = await self._history.ask(
            READ_TRACE, id=run_id, tenant=tenant, after=after
        )
        parsed = decode_readable(Event, events)
        for event in parsed:
            if event.type == EventType.CALL_LATE_RESULT:
                event.details["content"] = await self._values.load(event.details["content"])
            elif event.type == EventType.RUN_REPLIED:
                event.details["text"] = await self.reply_in(event)
        return Trace(parsed, more=more and bool(parsed), ended=ended)

    async def reply_in(self, event: Event) -> str:
        """The text of a stored `run.replied`, which may be in the store."""
        return await self._values.load(event.details["text"])

    async def page(self, wanted: RunFilter, *, tenant: Viewer) -> RunPage:
        rows, following = await self._history.page(LIST_RUNS, wanted, tenant)
        rows = await self._values.load_rows(rows, RUN_VALUES)
        return RunPage(runs=decode_rows(decode_summary, rows), next=following)

    async def cancel(self, run_id: str, *, tenant: Viewer, by: str | None = None) -> bool:
        """False where the run had already ended."""
        reply = await self._history.ask(_CANCEL_RUN, id=run_id, tenant=tenant, by=by)
        return reply.cancelled

    async def set_secrets(self, run_id: str, secrets: dict[str, str], *, tenant: Viewer) -> None:
        await self._history.ask(_SET_SECRETS, id=run_id, tenant=tenant, secrets=dumps(secrets))


def _abridge(rows: list[CallRow], room: int, abridged: set[str]) -> int:
    """Once there is no room left, blank the large calls and note their ids. Gives what is left."""
    for at, row in enumerate(rows):
        size = size_of(row.arguments) + size_of(row.result) + size_of(row.content)
        if row.result in (CONTENT_AS_JSON, CONTENT_AS_STRING):
            size += size_of(row.content)
        if room > 0 or size <= _SMALL_CALL_BYTES or not row.state:
            room -= size
        else:
            abridged.add(row.parse_state()["id"])
            rows[at] = row._replace(arguments="null", result=None, content=None)
    return room

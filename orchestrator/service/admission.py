"""Starting runs."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import structlog

from toolrelay.config.settings import Settings
from toolrelay.jsontext import digest
from toolrelay.ledger import Ledger
from toolrelay.ledger.new_run import Idempotency, NewRun, OnlyContinuation
from toolrelay.ledger.runs import StoredRun
from toolrelay.records import Format, Run, RunStatus
from toolrelay.records.files import with_file_list
from toolrelay.redis.signals import Signals
from toolrelay.telemetry.tracing import open_run_span

from ..engine.step import log_calls
from ..offload import offload
from ..providers import Models
from .caller import Caller, requires
from .errors import Full, InvalidRequest, NotFound, Outdated, Unavailable
from .files import take_files
from .requests.conversations import Conversations
from .requests.inheriting import continuation, fork
from .requests.inputs import ForkRequest, RunRequest, StartBody, ToolCallsRequest
from .requests.memory import names_a_person, remembering
from .requests.planning import plan_run, usable_tools
from .waiting import LongPolls, Poll, Until

log = structlog.get_logger()

_NO_WEBHOOK_SECRET = (
    "With several tenants, each needs its own secret to sign webhooks: give one of this tenant's "
    "keys a `webhook_secret` in TOOLRELAY_KEYS_FILE."
)


class Admission:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        signals: Signals,
        models: Models,
        polls: LongPolls,
        webhook_tenants: Collection[str],
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._signals = signals
        self._models = models
        self._polls = polls
        self._conversations = Conversations(ledger)
        self._webhook_tenants = webhook_tenants

    @requires("run")
    async def start(
        self,
        caller: Caller,
        body: StartBody,
        *,
        format: Format = "chat",
        idempotency_key: str | None = None,
        automatic_key: bool = False,
        traceparent: str | None = None,
        wait: float = 0.0,
        until: Until = None,
        remembers: bool = False,
    ) -> Run:
        """Start a run, or find the one that this key started. `wait` is as for `Runs.read`.

        With `remembers`, an input that extends an earlier run's messages goes on from that run.
        """
        earlier = None
        if isinstance(body, RunRequest) and body.previous_run_id:
            earlier = body.previous_run_id
        key = None if idempotency_key is None else Idempotency(idempotency_key, "", automatic_key)
        return await self._admit(
            caller, body, earlier, format, key, traceparent, wait, until, remembers
        )

    @requires("run")
    async def fork(
        self,
        caller: Caller,
        run_id: str,
        body: ForkRequest,
        *,
        idempotency_key: str | None = None,
        automatic_key: bool = False,
        traceparent: str | None = None,
        wait: float = 0.0,
        until: Until = None,
    ) -> Run:
        """Start a run that keeps this one's turns before `body.iteration`, and asks again."""
        key = None if idempotency_key is None else Idempotency(idempotency_key, "", automatic_key)
        return await self._admit(caller, body, run_id, "chat", key, traceparent, wait, until)

    @requires("run")
    async def go_on(
        self,
        caller: Caller,
        body: RunRequest,
        once: Idempotency,
        only: OnlyContinuation,
        traceparent: str | None,
    ) -> str:
        """Start a continuation for a message, and give its id. Raises `Overtaken`."""
        earlier = await self._ledger.runs.stored(body.previous_run_id or "", tenant=caller.viewer)
        planned = await self._finish(caller, body, await self._plan_from(caller, body, earlier))
        planned = await self._ledger.runs.linked(replace(planned, only=only), earlier)
        run = replace(planned, idempotency=once, trace=open_run_span(traceparent))
        if (run_id := await self._ledger.runs.create(run)) == run.id:
            log.info("run.created", run_id=run.id, tenant=run.tenant)
        return run_id

    async def _admit(
        self,
        caller: Caller,
        body: StartBody | ForkRequest,
        earlier_id: str | None,
        format: Format,
        once: Idempotency | None,
        traceparent: str | None,
        wait: float,
        until: Until,
        remembers: bool = False,
    ) -> Run:
        size = len(body.model_dump_json())
        if once is not None:
            about = f"fork {earlier_id}" if isinstance(body, ForkRequest) else format
            asked = await offload(partial(fingerprint, caller, body, about), size=size)
            once = once._replace(request=asked, customer=caller.customer)
        earlier = None
        try:
            if earlier_id is None:
                assert not isinstance(body, ForkRequest)
                planned = await self._plan(caller, body, format, size)
                if isinstance(body, RunRequest):
                    planned, earlier = await self._place(caller, body, planned, size, remembers)
            else:
                earlier = await self._ledger.runs.stored(earlier_id, tenant=caller.viewer)
                # It stays in its tenant, or dedupe and doubts would no longer reach it.
                caller = replace(caller, tenant=earlier.summary.tenant)
                planned = await self._plan_from(caller, body, earlier)
            planned = await self._finish(caller, body, planned)
            if earlier and (planned.previous_run_id or planned.forked_from):
                planned = await self._ledger.runs.linked(planned, earlier)
            run = replace(planned, idempotency=once, trace=open_run_span(traceparent))
            with self._polls.before_creating(run.id, run.tenant, until=until) as poll:
                if run.turn is None:
                    self._signals.expect_ready_run()
                run_id = await self._ledger.runs.create(run)
                if run_id == run.id:
                    return await _poll_new_run(run, poll, wait)
        except (InvalidRequest, Full, NotFound):
            # A repeat gets its run even if a tool or the earlier run has gone, or Redis has filled.
            first = once and await self._ledger.runs.find(caller.tenant, once)
            if not first:
                raise
            run_id = first
        return await self._polls.read(run_id, caller.viewer, wait, until=until)

    async def _place(
        self, caller: Caller, body: RunRequest, run: NewRun, size: int, remembers: bool
    ) -> tuple[NewRun, StoredRun | None]:
        remembers, named, match = remembers and names_a_person(run), body.conversation_id, None
        if named is None:
            run, match = await self._conversations.place(caller, run, size)
        elif remembers:
            _, match = await self._conversations.place(caller, run, size, named=named)
        if remembers and match:
            run = await remembering(body, run, match, self._ledger.calls, size)
        return run, match

    async def _plan(
        self, caller: Caller, body: StartBody, format: Format, size: int | None
    ) -> NewRun:
        catalog = await self._ledger.catalog.read()
        if isinstance(body, ToolCallsRequest):
            catalog = catalog.for_new_run(has_arguments=True)
        tools = await usable_tools(caller, body, catalog)
        plan = partial(plan_run, caller, body, format, tools, self._settings, self._models)
        has_schema = isinstance(body, RunRequest) and (
            body.output_schema or "response_format" in body.model_params
        )
        return await offload(plan, size=None if has_schema else size)

    async def _finish(self, caller: Caller, body: StartBody | ForkRequest, run: NewRun) -> NewRun:
        if run.webhook and run.tenant not in self._webhook_tenants:
            raise InvalidRequest("webhook_url", _NO_WEBHOOK_SECRET)
        if (given := getattr(body, "files", ())) or run.files:
            return await self._with_files(caller, run, given)
        return run

    async def _with_files(self, caller: Caller, run: NewRun, given: Sequence[str]) -> NewRun:
        new, every = await take_files(self._ledger, caller.own, run.customer, given, run.files)
        if new and run.plan.model:
            told = run.plan.model_copy(update={"input": with_file_list(new, run.plan.input)})
            run = replace(run, plan=told)
        return replace(run, files=every)

    async def _plan_from(
        self, caller: Caller, body: StartBody | ForkRequest, earlier: StoredRun
    ) -> NewRun:
        catalog = await self._ledger.catalog.read()
        if isinstance(body, ForkRequest):
            inherited = await fork(caller, body, earlier, catalog)
        else:
            assert isinstance(body, RunRequest)
            inherited = await continuation(caller, body, earlier, catalog, self._ledger.calls)
        return inherited.apply(await self._plan(caller, inherited.body, "chat", None))


def fingerprint(caller: Caller, body: StartBody | ForkRequest, format: str) -> str:
    """What two requests with one idempotency key must share. It is stored, so it may not change.

    Defaults are left out, so a new field changes it only when it is set. The key's own context is
    in it, because two keys of one tenant may stand for two customers. Secrets are not, since a
    token may be refreshed between a request and its retry.
    """
    if isinstance(body, RunRequest) and body.previous_run_id is None:
        fields = body.model_dump(exclude_defaults=True, exclude={"secrets"}) | {"tools": body.tools}
    elif isinstance(body, ToolCallsRequest):
        fields = body.model_dump(exclude_defaults=True, exclude={"secrets"})
    else:  # Here a field that is left out is inherited, which may differ from its default.
        fields = body.model_dump(exclude_unset=True, exclude={"secrets"})
    return digest(fields, format, caller.context)


async def _poll_new_run(run: NewRun, poll: Poll, wait: float) -> Run:
    log.info("run.created", run_id=run.id, tenant=run.tenant)
    if run.turn:
        with structlog.contextvars.bound_contextvars(run_id=run.id, iteration=1):
            log_calls(run.turn)
    try:
        return await poll(wait)
    except (Unavailable, Outdated):
        # It is accepted and will run. An error here would invite the caller to start another.
        return Run(
            id=run.id,
            tenant=run.tenant,
            customer=run.customer,
            priority="low" if run.low_priority else "normal",
            title=run.title,
            model=run.plan.model,
            status=RunStatus.QUEUED,
            conversation_id=run.conversation_id,
            metadata=run.metadata,
            created_at=datetime.now(UTC),
        )

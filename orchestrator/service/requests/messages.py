"""A user's message to a run: into its inbox while it is under way, and otherwise a continuation."""

from dataclasses import replace

from toolrelay.jsontext import digest
from toolrelay.ledger import Ledger
from toolrelay.ledger.new_run import Idempotency, OnlyContinuation
from toolrelay.ledger.runs import Overtaken
from toolrelay.records import FileInfo, Run, RunSummary
from toolrelay.records.files import with_file_list
from toolrelay.records.filters import RunFilter
from toolrelay.records.ids import new_token

from ...engine.toolset import select
from ..admission import Admission
from ..caller import Caller, requires
from ..errors import Conflict, Forbidden, NotFound, Unavailable
from ..files import take_files
from ..waiting import LongPolls, Until
from .inheriting import check_context
from .inputs import MessageRequest, RunRequest

_MAX_TRIES = 50
_RUNS_PER_PAGE = 500
_MAX_PAGES = 20


class Messages:
    def __init__(self, ledger: Ledger, admission: Admission, polls: LongPolls) -> None:
        self._ledger = ledger
        self._admission = admission
        self._polls = polls

    @requires("run")
    async def send(
        self,
        caller: Caller,
        run_id: str,
        body: MessageRequest,
        *,
        idempotency_key: str | None = None,
        automatic_key: bool = False,
        traceparent: str | None = None,
        wait: float = 0.0,
        until: Until = None,
    ) -> Run:
        """Gives the run that will answer. `wait` is as for `Runs.read`."""
        named, _ = await self._ledger.runs.origin(run_id, tenant=caller.viewer)
        if named.model is None:
            raise Conflict("This run has no model, so nothing would read a message.")
        caller = replace(caller, tenant=named.tenant)
        request = digest(body.input, body.files, f"message {run_id}", caller.context)
        once = Idempotency(
            idempotency_key or new_token(),
            request,
            automatic_key or not idempotency_key,
            caller.customer,
        )
        answering = idempotency_key and await self._ledger.runs.find(caller.tenant, once)
        answering = answering or await self._deliver(caller, named, body, once, traceparent)
        return await self._polls.read(answering, caller.viewer, wait, until=until)

    async def _deliver(
        self,
        caller: Caller,
        run: RunSummary,
        body: MessageRequest,
        once: Idempotency,
        traceparent: str | None,
    ) -> str:
        """Each try that fails has lost a race with a run's end, or with another message."""
        rival = None
        for _ in range(_MAX_TRIES):
            run = await self._newest(caller, run) if run.ended else run
            if not run.ended:
                if answering := await self._to_inbox(caller, run, body, once):
                    return answering
                run, _ = await self._ledger.runs.origin(run.id, tenant=caller.viewer)
                continue
            given = {name: getattr(body, name) for name in body.model_fields_set}
            going_on = RunRequest.model_construct(previous_run_id=run.id, **given)
            try:
                return await self._admission.go_on(
                    caller, going_on, once, OnlyContinuation(despite=rival), traceparent
                )
            except Overtaken as overtaken:
                rival = overtaken.run_id
            try:
                run, _ = await self._ledger.runs.origin(rival, tenant=caller.viewer)
            except NotFound:
                continue  # It has been erased, so the next try overlooks it.
        raise Unavailable("Many messages are going to this conversation at once: try again.")

    async def _newest(self, caller: Caller, run: RunSummary) -> RunSummary:
        """The newest run that goes on from this one in its conversation, or else this one."""
        wanted = RunFilter(
            conversation_id=run.conversation_id, since=run.created_at, limit=_RUNS_PER_PAGE
        )
        later: list[RunSummary] = []
        for _ in range(_MAX_PAGES):
            page = await self._ledger.runs.page(wanted, tenant=caller.viewer)
            later += page.runs
            if page.next is None:
                break
            wanted = replace(wanted, cursor=page.next)
        else:
            raise Conflict("Too many runs have followed this one: send the message to a later one.")
        line = {run.id}
        for each in reversed(later):
            if each.previous_run_id in line:
                line.add(each.id)
                run = each
        return run

    async def _to_inbox(
        self, caller: Caller, run: RunSummary, body: MessageRequest, once: Idempotency
    ) -> str | None:
        if run.parent_run_id:
            raise Conflict(f"This run is a sub-agent: send the message to {run.parent_run_id}.")
        if caller.context:
            _, context = await self._ledger.runs.origin(run.id, tenant=caller.viewer)
            check_context(caller, context)
        if caller.tools is not None:
            await self._check_tools(caller, run)
        messages = body.messages()
        files: list[FileInfo] = []
        if body.files:
            files, _ = await take_files(self._ledger, caller.own, run.customer, body.files)
            messages = with_file_list(files, messages)
        return await self._ledger.inbox.send(run, messages, once, files=files, secrets=body.secrets)

    async def _check_tools(self, caller: Caller, run: RunSummary) -> None:
        """A message could have the model call any of the run's tools."""
        stored = await self._ledger.runs.stored(run.id, tenant=caller.viewer)
        plan, catalog = stored.transcript.plan, await self._ledger.catalog.read()
        offered = await select(catalog, plan.tools, plan.allowed_tools)
        if len(await select(catalog, list(offered), caller.tools)) < len(offered):
            raise Forbidden("This run has tools that this key may not use.")

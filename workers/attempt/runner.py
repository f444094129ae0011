"""Takes one attempt through the table in `states.py`, on the control loop.

Each state has one method here, which does that state's work and returns a trigger.
"""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import structlog

from toolrelay.ledger.work import Assignment, CallState, Claim, Grant, InlineAssignment
from toolrelay.records import CallStatus, Policy
from toolrelay.records.outcome import Outcome

from ..leases.table import Stage
from ..pools.interface import Halt, Job, Prepared
from ..pools.job import log_fields
from . import files
from .batch import Batch
from .checkpoints import Checkpoints
from .edits import edit_note, with_edit_noted
from .inbox import Inbox
from .logs import log_state, log_unclaimed
from .policy import stricter
from .states import State, Trigger, next_state
from .stops import Stop, cut_off, unprepared
from .worker_state import WorkerState

log = structlog.get_logger()

_STOP_TRIGGERS = {
    Stop.TIMEOUT: Trigger.TIME_UP,
    Stop.CANCELLED: Trigger.CANCELLED,
    Stop.REVOKED: Trigger.REVOKED,
    Stop.SHUTDOWN: Trigger.SHUTDOWN,
    Stop.DRAINED: Trigger.SHUTDOWN,
    Stop.MOVED: Trigger.SHUTDOWN,
}


class AttemptRunner:
    # Each of these is set by one state, for those that follow it.
    _call: Assignment
    _policy: Policy
    _prepared: Prepared
    _grant: Grant
    _started_at: float
    _cut_off_as: Outcome

    def __init__(
        self,
        call_id: str,
        inline: InlineAssignment | None,
        job: Job,
        worker: WorkerState,
        free_slot: Callable[[], None],
        pools_job: Job,
    ) -> None:
        self.lingering = False
        """The ledger has heard all that it must, but the user's code runs on."""
        self.has_slot = True
        """False once its job has been given to other calls, while its result waits."""
        self.batch: Batch | None = None
        self.free_slot = free_slot
        self._pools_job = pools_job
        self._call_id = call_id
        self._inline = inline
        self._job = job
        self._worker = worker
        self._ledger = worker.ledger
        self._timing = worker.timing
        self._token = next(worker.tokens)
        self._inbox = Inbox(worker.young_waits)
        self._fields: dict[str, Any] = {"call_id": call_id}
        self._hooks_began = False
        self._may_have_files = False
        self._times_out_at = 0.0
        self._stopped_for: Stop | None = None
        self._checkpoints: Checkpoints | None = None

    async def run(self) -> None:
        state = State.READING
        try:
            # From now on, renewals tell the ledger that this worker has taken the call up.
            self._worker.leases.hold(self._call_id, self._token, self._inbox)
            while state is not State.DONE:
                state = next_state(state, await ACTIONS[state](self))
        finally:
            # Without this cycle, the call's arguments, secrets and result are freed at once.
            self._inbox.watcher = None
            if self._checkpoints:
                self._checkpoints.close()
            self._worker.leases.drop(self._token)
            self._worker.waiting_results.discard(self._token)
            if self._may_have_files:
                await files.clear(self._call.workspace)

    def stop(self, reason: Stop) -> None:
        self._inbox.stop(reason)

    def kill(self) -> None:
        self._job.kill()

    def on_return(self) -> None:
        self._worker.leases.mark(self._token, Stage.RETURNED)

    def on_first_progress(self) -> None:
        self._worker.leases.hurry_progress(self._token)

    def on_first_checkpoint(self) -> None:
        # A thread that the tool left behind may save its first one after the attempt is over.
        if self._inbox.watcher and not self._checkpoints:
            self._checkpoints = Checkpoints(self._call_id, self._token, self._inbox, self._worker)

    async def _read(self) -> Trigger:
        worker = self._worker
        if worker.draining and not any(spec.session for spec in worker.specs.values()):
            return Trigger.BETTER_ELSEWHERE
        directory = f"{worker.scratch}/{self._token}"
        call = await self._ledger.read(self._call_id, worker.versions, self._inline, directory)
        # A call may be placed here again while it is being validated. Its hooks get only one slot.
        if call is None or (call.call_id, call.revision) in worker.preparing:
            return Trigger.NOTHING_TO_RUN
        self._call, self._fields = call, log_fields(call)
        spec = worker.specs.get(call.tool)
        if spec is None or self._should_leave():
            return Trigger.BETTER_ELSEWHERE
        self._policy = stricter(spec, call.other_policy)
        return Trigger.LEADS_A_BATCH if spec.batch and not self.batch else Trigger.READY

    async def _gather(self) -> Trigger:
        worker, job = self._worker, self._pools_job
        assert self._policy.batch is not None
        others = await self._ledger.gather(
            self._call_id,
            self._policy.batch,
            token=self._token,
            worker=worker.worker,
            is_leaving=lambda: worker.draining,
        )
        batch = Batch(self._token, worker.batch_job(job), self.free_slot)
        self._join(batch)
        for call_id in others:
            other = AttemptRunner(call_id, None, job, worker, self.free_slot, job)
            other._join(batch)
            worker.start(call_id, other)
        return Trigger.READY

    def _join(self, batch: Batch) -> None:
        self.batch, self._job = batch, batch.add(self._call_id, self._inbox)
        self.free_slot = partial(batch.leave, self._call_id)

    async def _prepare(self) -> Trigger:
        worker, inbox = self._worker, self._inbox
        self._hooks_began = True
        self._job.prepare(self._call, self._policy, inbox)
        worker.preparing.add(reading := (self._call_id, self._call.revision))
        await inbox.wait_in_turns(self._timing.hook_timeout, or_stop=True)
        worker.preparing.discard(reading)
        if inbox.received is None:
            self._stopped_for = inbox.stop_reason or Stop.TIMEOUT
            return _STOP_TRIGGERS[self._stopped_for]
        # A process may die for other reasons, so only a second death is the call's fault.
        if inbox.received is Halt.PROCESS_DIED and reading not in worker.suspects:
            worker.suspects.append(reading)
            return Trigger.BETTER_ELSEWHERE
        return self._heard_from_hooks()

    async def _stop_hooks(self) -> Trigger:
        await self._halt()
        if self._inbox.received is Halt.NEVER_BEGAN:
            self._job.kill()  # A child that cannot start a step is of no more use.
        return self._heard_from_hooks()

    async def _put_back(self) -> Trigger:
        log.debug("call.put_back", **self._fields)
        self._worker.leases.drop(self._token)
        await self._ledger.put_back(self._call_id, self._worker.worker)
        return self._reported_unrun()

    async def _refuse(self) -> Trigger:
        outcome = self._inbox.received
        if not isinstance(outcome, Outcome):
            died = self._stopped_for is None
            outcome = unprepared(died=died, hook_timeout=self._timing.hook_timeout)
        log_state(self._fields, await self._ledger.refuse(self._call, outcome), outcome)
        return self._reported_unrun()

    async def _outlast_hooks(self) -> Trigger:
        await self._keep_slot()
        return Trigger.HALTED

    async def _claim(self) -> Trigger:
        prepared = self._inbox.received
        assert isinstance(prepared, Prepared)
        if self.batch and not await self.batch.wait_to_claim(self._call_id):
            return Trigger.BETTER_ELSEWHERE
        self._prepared, self._inbox.received, self._stopped_for = prepared, None, None
        wanted = () if prepared.preview or prepared.refusal else prepared.files
        if wanted and await self._ledger.park_if_files_are_away(self._call_id, wanted[0]):
            return Trigger.NOTHING_TO_RUN
        leases = self._worker.leases
        # Before it is granted, since this loop may be late in reading the reply.
        leases.set_timeout(self._token, self._policy.timeout)
        asked_at = time.monotonic()
        reply = await self._ledger.claim(self._build_claim())
        if isinstance(reply, CallState):
            log_state(self._fields, reply, prepared.refusal)
            return Trigger.NOTHING_TO_RUN
        self._grant = reply
        leases.mark(self._token, Stage.GRANTED)
        self._inbox.watcher = self
        if reply.checkpoint is not None:
            self.on_first_checkpoint()
        # After a freeze, the call may have been given up for lost. Its tool must not begin then.
        if time.monotonic() - asked_at > self._timing.lease / 2:
            await leases.confirm(self._token)
        return Trigger.GRANTED

    async def _run_tool(self) -> Trigger:
        inbox = self._inbox
        self._fields["attempt"] = self._grant.attempt
        log.info("call.started", **self._fields, queued_ms=self._grant.queued_ms)
        self._started_at = time.monotonic()
        self._times_out_at = self._started_at + self._policy.timeout
        self._may_have_files, left = True, self._policy.timeout
        if wanted := self._prepared.files:
            inbox.received = await files.fetch(
                self._ledger, self._call.workspace, wanted, inbox, left
            )
            left = self._times_out_at - time.monotonic()
        if isinstance(inbox.received, Outcome):
            return Trigger.OUTCOME
        if inbox.stop_reason is None and inbox.received is None and left > 0:
            self._job.invoke(self._grant)
            await inbox.wait(left, or_stop=True)
            if inbox.received is not None or inbox.has_returned:
                return self._heard()
        else:
            inbox.received = Halt.NEVER_BEGAN
        self._stopped_for = inbox.stop_reason or Stop.TIMEOUT
        return _STOP_TRIGGERS[self._stopped_for]

    async def _collect(self) -> Trigger:
        inbox = self._inbox
        await inbox.wait_in_turns(self._timing.hook_timeout)
        inbox.has_returned = False  # It has had its extra time, and gets no more.
        if inbox.received is not None:
            return self._heard()
        self._stopped_for = inbox.stop_reason or Stop.TIMEOUT
        return Trigger.TIME_UP

    async def _finish(self) -> Trigger:
        outcome = self._inbox.received
        assert isinstance(outcome, Outcome)
        await self._report(outcome, lingering=False)
        if outcome.status is CallStatus.SUCCEEDED:
            self._may_have_files = bool(outcome.files or self._prepared.files)
        return Trigger.REPORTED

    async def _stop_tool(self) -> Trigger:
        await self._halt()
        return Trigger.RETURNED if self._inbox.has_returned else self._heard()

    async def _cut_off(self) -> Trigger:
        answer = self._inbox.received
        self._cut_off_as = cut_off(self._stopped_for, answer, timeout=self._policy.timeout)
        await self._report(self._cut_off_as, lingering=not isinstance(answer, Halt))
        if isinstance(answer, Halt):
            return Trigger.HALTED
        return Trigger.STILL_RUNNING if answer is None else Trigger.OUTCOME

    async def _linger(self) -> Trigger:
        if self._stopped_for is Stop.MOVED:
            # A thread stops at its next checkpoint. An earlier exit would cost the call a lease.
            await self._inbox.wait(self._timing.lease / 2)
        await self._keep_slot()
        await self._store_last_checkpoint()
        late = self._inbox.received
        late = late if isinstance(late, Outcome) else self._cut_off_as
        await self._ledger.release(
            self._call_id, self._token, late, self._call.workspace, partial(self._leave_slot, late)
        )
        return Trigger.REPORTED

    async def _abandon(self) -> Trigger:
        await self._halt()
        self._note_duration()
        log.warning("call.revoked", **self._fields)
        return self._heard()

    async def _outlast_abandoned(self) -> Trigger:
        await self._keep_slot()
        return self._heard()

    def _heard(self) -> Trigger:
        """What the user's code has made of its current step."""
        match self._inbox.received:
            case Outcome():
                return Trigger.OUTCOME
            case Prepared():
                return Trigger.PREPARED
            case Halt():
                return Trigger.HALTED
        return Trigger.RETURNED if self._inbox.has_returned else Trigger.STILL_RUNNING

    def _heard_from_hooks(self) -> Trigger:
        if self._should_leave() or self._inbox.received is Halt.NEVER_BEGAN:
            return Trigger.BETTER_ELSEWHERE
        return self._heard()

    def _should_leave(self) -> bool:
        """A draining worker starts only its sessions' calls, and none once its time is up."""
        return self._worker.draining and not (
            self._call.in_session and self._inbox.stop_reason is None
        )

    def _reported_unrun(self) -> Trigger:
        running = self._hooks_began and self._inbox.received is None
        return Trigger.STILL_RUNNING if running else Trigger.REPORTED

    async def _halt(self) -> None:
        """Ask the current step to stop, and after the grace period kill it if the pool can."""
        inbox = self._inbox
        if inbox.received is None:
            self._job.interrupt()
            await inbox.wait_in_turns(self._timing.grace)
        if inbox.received is None and not inbox.has_returned and self._job.kill():
            await inbox.wait(self._timing.lease)

    async def _keep_slot(self) -> None:
        """Wait for as long as the user's code runs."""
        if self._inbox.received is not None:
            return
        log.warning("call.lingering", **self._fields)
        self.lingering = True
        self._worker.on_lingering()
        # A cancelled tool that is still within its timeout is slow, but not hung.
        await self._inbox.wait(max(0.0, self._times_out_at - time.monotonic()))
        await self._inbox.wait_in_turns(self._timing.give_up)
        while self._inbox.received is None:
            self._worker.on_hung(self._call.tool)
            await self._inbox.wait(self._timing.give_up)
        self.lingering = False
        self._worker.on_lingering()

    async def _report(self, outcome: Outcome, *, lingering: bool) -> None:
        self._note_duration()
        # However the tool ended, its lease must now last until the report has arrived.
        self._worker.leases.mark(self._token, Stage.RETURNED)
        if self._inbox.has_progress:
            await self._worker.leases.send_progress([self._token])
        if self._inbox.last_checkpoint is not None and outcome.status is not CallStatus.SUCCEEDED:
            await self._store_last_checkpoint()
        outcome = with_edit_noted(outcome, self._prepared.edit, self._policy)
        state = await self._ledger.finish(
            self._call_id,
            self._token,
            outcome,
            lingering=lingering,
            workspace=self._call.workspace,
            on_wait=None if lingering else partial(self._leave_slot, outcome),
        )
        if state.unclaimed:
            log_unclaimed(self._fields, outcome, self._grant.idempotency_key)
        elif state.stale:
            log.warning("call.late_result", **self._fields, status=outcome.status)
        else:
            log_state(self._fields, state, outcome)

    async def _store_last_checkpoint(self) -> None:
        if self._inbox.last_checkpoint is not None:
            self.on_first_checkpoint()
        if self._checkpoints:
            await self._checkpoints.store()

    async def _leave_slot(self, outcome: Outcome) -> None:
        """The outcome has to wait for the store, and needs only its lease for that."""
        if self.has_slot and self._worker.waiting_results.admit(self._token, outcome):
            self.has_slot = False
            self.free_slot()
            await self._ledger.free_slot(self._call_id, self._token, outcome)

    def _note_duration(self) -> None:
        self._fields["duration_ms"] = round((time.monotonic() - self._started_at) * 1000)

    def _build_claim(self) -> Claim:
        prepared = self._prepared
        return Claim(
            call_id=self._call_id,
            revision=self._call.revision,
            stamp=self._call.stamp,
            token=self._token,
            worker=self._worker.worker,
            policy=self._policy,
            keys=prepared.keys,
            refusal=prepared.refusal,
            preview=prepared.preview,
            validated_arguments=prepared.bound,
            max_result_chars=prepared.max_result_chars,
            note=edit_note(prepared.edit, self._policy),
            batch=self.batch.token if self.batch else None,
        )


ACTIONS: dict[State, Callable[[AttemptRunner], Awaitable[Trigger]]] = {
    State.READING: AttemptRunner._read,
    State.GATHERING: AttemptRunner._gather,
    State.PREPARING: AttemptRunner._prepare,
    State.STOPPING_HOOKS: AttemptRunner._stop_hooks,
    State.PUTTING_BACK: AttemptRunner._put_back,
    State.REFUSING: AttemptRunner._refuse,
    State.HOOKS_LINGERING: AttemptRunner._outlast_hooks,
    State.CLAIMING: AttemptRunner._claim,
    State.RUNNING: AttemptRunner._run_tool,
    State.COLLECTING: AttemptRunner._collect,
    State.FINISHING: AttemptRunner._finish,
    State.CANCELLING: AttemptRunner._stop_tool,
    State.STOPPING: AttemptRunner._stop_tool,
    State.CUTTING_OFF: AttemptRunner._cut_off,
    State.LINGERING: AttemptRunner._linger,
    State.ABANDONING: AttemptRunner._abandon,
    State.ABANDONED_LINGERING: AttemptRunner._outlast_abandoned,
}

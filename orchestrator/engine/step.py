"""One step of the model-and-tools loop.

A step offers the tools, asks the model, and commits its turn, which sends the calls to the workers.
Nothing waits for them: the ledger makes the run ready again when the last one ends, and the next
step, on any orchestrator, finds their results in the transcript.

A step makes one try. If that fails, the ledger picks the next model or parks the run.
"""

import time
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from typing import Any

import structlog

from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.ledger.codec import Turn
from toolrelay.ledger.model_waits import Failure
from toolrelay.ledger.snapshot import Snapshot
from toolrelay.ledger.toolsets import Toolset
from toolrelay.ledger.turns import ClaimedRun, Commit, Ending, Response, SentRequest
from toolrelay.records import ErrorInfo, RunStatus

from ..offload import offload
from ..providers import Model, ModelError, Models, Prompt, Reply, judge_failure
from ..providers.estimates import unreported_tokens
from ..providers.failures import ErrorType
from ..providers.model import Exchange
from ..providers.records import Adjustment
from ..telemetry.spans import close_run_span, in_chat_span
from .agents import missing_tool, with_answer_for_parent
from .decisions import act_on, answer_schema, ending_before_asking
from .deltas import Deltas
from .fitting import Fitted, ask_within_limit
from .images import load_images
from .own_tools import Wholes, load_wholes
from .prompts import prompt_for
from .toolset import toolset_for

log = structlog.get_logger()


class Stepper:
    def __init__(self, settings: Settings, ledger: Ledger, models: Models) -> None:
        self._max_calls = settings.max_calls_per_turn
        self._max_attempts = settings.model_attempts if settings.model_attempts_set else None
        self._lease_seconds = settings.lease_seconds
        self._runs = ledger.runs
        self._files = ledger.files
        self._turns = ledger.turns
        self._models = models
        self._committing: set[tuple[str, str]] = set()

    async def step(self, run: ClaimedRun, catalog: Snapshot) -> None:
        """Raises `StorageUnavailable` only before the model is asked."""
        if ending := ending_before_asking(run):
            return await self._commit(run, ending=ending)
        try:
            model = self._models.get(run.asking or "")
        except ModelError as error:
            return await self.fail(run, error.type, error.message)
        fixed = await self._turns.fixed_tools(run)
        if not fixed and (why := await missing_tool(catalog, run.transcript.plan)):
            return await self.fail(run, "unknown_tool", why)
        toolset = fixed or await toolset_for(catalog, run.transcript.plan)
        images = {}
        if run.transcript.images():
            load = partial(load_images, self._files, run.transcript)
            images = await self._turns.outlast_redis(load)
        if await self._has_lost_lease(run):
            log.info("run.lease_lost")
            return None

        prompt = prompt_for(
            run.transcript,
            toolset.tools,
            images,
            max_calls=self._max_calls,
            conversation=(run.owner.tenant, run.conversation_id),
            defaults=model.config.model_params,
        )
        started, was_proven = time.monotonic(), model.has_answered
        prompt, (outcome, adjustments), trimming = await self._ask(run, model, prompt)
        if trimming and trimming.hides_results:
            run = replace(run, transcript=run.transcript.with_turn({"own_tools": "0"}))
        if isinstance(outcome, Reply):
            outcome = _with_estimate(outcome, run, prompt)
        elif outcome.reply:
            outcome.reply = _with_estimate(outcome.reply, run, prompt)
        how = model.describe(adjustments)
        request = SentRequest(
            how=how,
            toolset=None if fixed else toolset,
            origin=model.origin if model.has_answered and not was_proven else None,
            trimming=trimming,
        )
        if isinstance(outcome, ModelError):
            failure = await self._judge(run, model, outcome)
            # An empty closing reply ends the run normally, since its calls have already run.
            if not (failure.is_final and outcome.reply and prompt.tool_choice == "none"):
                return await self._commit_failure(run, request, failure, outcome)
            outcome = outcome.reply
        response = Response(
            duration_ms=round((time.monotonic() - started) * 1000),
            usage=outcome.usage,
            finish_reason=outcome.finish_reason,
            adjustments=sorted(adjustments - {Adjustment.FALLBACK}) if adjustments else (),
        )
        log.info("model.responded", duration_ms=response.duration_ms, calls=len(outcome.calls))
        wholes = None
        if outcome.calls and run.transcript.has_own_tools:
            wholes = await load_wholes(outcome.calls, run.transcript, self._runs)
        turn, ending = await _decide(outcome, run, toolset, catalog, wholes)
        if turn and how == run.transcript.request(run.iterations + 1):
            request = replace(request, how=None)
        return await self._commit(
            run,
            request=request,
            response=response,
            estimated_tokens=outcome.estimated_tokens,
            turn=turn,
            ending=ending,
        )

    async def fail(self, run: ClaimedRun, kind: str, why: str) -> None:
        ending = Ending(status=RunStatus.FAILED, error=ErrorInfo(type=kind, message=why))
        await self._commit(run, ending=ending)

    def is_committing(self, run: ClaimedRun) -> bool:
        """A commit spends the lease, and its step still has lines to log and a span to send."""
        return (run.id, run.token) in self._committing

    async def _has_lost_lease(self, run: ClaimedRun) -> bool:
        """After a stall, another orchestrator may have committed this turn."""
        stalled = time.monotonic() - run.asked_at > self._lease_seconds / 2
        return stalled and bool(await self._turns.renew([run]))

    async def _ask(self, run: ClaimedRun, model: Model, whole: Prompt) -> Fitted:
        name = model.config.name
        log.info("model.requested", model=name)  # The claim has put it in the trace.
        async with Deltas(self._turns, run) as deltas:

            def ask(prompt: Prompt) -> Awaitable[Exchange]:
                asking = model.try_once(
                    prompt, as_fallback=name != whole.model, on_delta=deltas.add
                )
                return in_chat_span(run, model, prompt, asking)

            return await ask_within_limit(whole, run.transcript, run.iterations + 1, model, ask)

    async def _judge(self, run: ClaimedRun, model: Model, error: ModelError) -> Failure:
        name, tries = model.config.name, run.tries
        if error.type == ErrorType.UNREACHABLE and not error.has_answered:
            error.has_answered = await self._turns.has_answered(model.origin)
        chain = self._models.policy.chain(run.transcript.plan.model or name)
        others = [other for other in chain if other != name and other not in tries.spent]
        attempt = tries.failed.get(name, 0) + 1
        failure = judge_failure(
            error,
            attempt,
            max_attempts=self._max_attempts,
            others=others,
            as_fallback=name != chain[0],
        )
        event = "model.failed" if failure.is_final else "model.retrying"
        log.warning(event, model=name, attempt=attempt, error_type=error.type, delay=failure.delay)
        return failure

    async def _commit_failure(
        self, run: ClaimedRun, request: SentRequest, failure: Failure, error: ModelError
    ) -> None:
        ending = Ending(status=RunStatus.FAILED, error=failure.error) if failure.is_final else None
        unusable = error.reply
        await self._commit(
            run,
            request=request,
            failure=failure,
            usage=unusable.usage if unusable else error.usage,
            estimated_tokens=unusable.estimated_tokens if unusable else 0,
            ending=ending,
        )

    async def _commit(
        self,
        run: ClaimedRun,
        *,
        turn: Turn | None = None,
        ending: Ending | None = None,
        **more: Any,
    ) -> None:
        ending = ending and with_answer_for_parent(ending, run.transcript)
        self._committing.add(lease := (run.id, run.token))
        try:
            commit = await self._turns.commit(run, turn=turn, ending=ending, **more)
            if commit is Commit.LEASE_LOST:
                log.info("run.lease_lost")
                return
            if turn:
                log_calls(turn)
            if commit is Commit.REPLIED:
                log.info("run.replied")
            elif ending:
                log.info("run.finished", status=ending.status, stop_reason=ending.stop_reason)
                await close_run_span(self._runs, self._models, run.id)
        finally:
            self._committing.discard(lease)


def _with_estimate(reply: Reply, run: ClaimedRun, prompt: Prompt) -> Reply:
    if run.transcript.plan.max_total_tokens is None and run.tokens_left is None:
        return reply
    return replace(reply, estimated_tokens=unreported_tokens(prompt, reply))


async def _decide(
    reply: Reply, run: ClaimedRun, toolset: Toolset, catalog: Snapshot, wholes: Wholes | None
) -> tuple[Turn | None, Ending | None]:
    """In a thread where that means validating what the model wrote, which can take long."""
    specs = (toolset.tools.get(call.name) for call in reply.calls)
    screens = any(not spec or spec.background or run.detached for spec in specs)
    validates = screens or answer_schema(run.transcript.plan)
    decide = partial(act_on, reply, run, toolset.tools, catalog, wholes)
    return await offload(decide) if validates else decide()


def log_calls(turn: Turn) -> None:
    for call in turn.calls:
        ids = {"tool_call_id": call.tool_call_id, "tool": call.tool}
        if call.refusal:
            log.info("call.finished", status=call.refusal.status, **ids)
        else:
            log.info("call.queued", **ids)

"""Reading, listing and cancelling runs."""

from functools import partial

import structlog

from toolrelay.ledger import Ledger
from toolrelay.ledger.runs import AbridgedRun
from toolrelay.records import Message, ModelRequest, Run, RunPage, RunStatus
from toolrelay.records.filters import RunFilter

from ..engine.images import load_images
from ..engine.prompts import prompt_for
from ..engine.trimming import Trimmer
from ..offload import offload
from ..providers import Models
from ..providers.records import Request
from ..providers.sent import Sent
from ..telemetry.spans import close_run_span
from .caller import READERS, Caller, requires
from .errors import NotFound
from .waiting import LongPolls, Until

__all__ = ["AbridgedRun", "Runs"]

log = structlog.get_logger()


class Runs:
    def __init__(self, ledger: Ledger, models: Models, polls: LongPolls) -> None:
        self._ledger = ledger
        self._models = models
        self._polls = polls

    @requires(*READERS)
    async def read(
        self, caller: Caller, run_id: str, *, wait: float = 0.0, until: Until = None
    ) -> Run:
        """The run, once it is at rest (see `is_at_rest`), or as it stands after `wait` seconds.

        A very large one is an `AbridgedRun`.
        """
        return await self._polls.read(run_id, caller.viewer, wait, until=until)

    @requires(*READERS)
    async def page(self, caller: Caller, wanted: RunFilter) -> RunPage:
        return await self._ledger.runs.page(wanted, tenant=caller.viewer)

    @requires(*READERS)
    async def history(self, caller: Caller, run_id: str) -> list[Message]:
        """The messages so far. Only an ended run's are final."""
        return await self._ledger.runs.history(run_id, tenant=caller.viewer)

    @requires("run", "operate")
    async def model_request(self, caller: Caller, run_id: str, iteration: int) -> ModelRequest:
        """What the model was last sent for this turn, built again from what the run has stored."""
        run = await self._ledger.runs.stored(run_id, tenant=caller.viewer)
        transcript = run.transcript
        was_asked = iteration <= run.summary.iterations or transcript.has_own_request(iteration)
        how = transcript.request(iteration) if was_asked else None
        toolset = await self._ledger.toolsets.read(run.toolset) if how and run.toolset else None
        if not (how and toolset):
            raise NotFound(
                f"No request is recorded for turn {iteration} of this run. One is recorded once "
                "the model has answered or failed."
            )
        sent = Sent.model_validate_json(how)
        asked = transcript.before(iteration)
        images = await load_images(self._ledger.files, asked)
        prompt = partial(
            prompt_for,
            max_calls=0,
            conversation=(run.summary.tenant, run.summary.conversation_id),
            defaults=sent.model_params,
        )

        def rebuild() -> Request:
            whole, cut = prompt(asked, toolset.tools, images), transcript.cut(iteration)
            return sent.rebuild(Trimmer(whole, asked).apply(cut) if cut else whole)

        request = await offload(rebuild)
        return ModelRequest(api=request.api, model=sent.name, body=request.body)

    @requires("run")
    async def set_secrets(self, caller: Caller, run_id: str, secrets: dict[str, str]) -> None:
        await self._ledger.runs.set_secrets(run_id, secrets, tenant=caller.viewer)

    @requires("run", "operate")
    async def cancel(self, caller: Caller, run_id: str) -> Run:
        if await self._ledger.runs.cancel(run_id, tenant=caller.viewer, by=caller.name):
            log.info("run.finished", run_id=run_id, status=RunStatus.CANCELLED, by=caller.name)
            await close_run_span(self._ledger.runs, self._models, run_id)
        return await self.read(caller, run_id)

"""What a continuation or a fork takes from an earlier run."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any, NamedTuple

from pydantic_core import from_json

from toolrelay.ledger.calls import Calls
from toolrelay.ledger.new_run import NewRun
from toolrelay.ledger.runs import StoredRun
from toolrelay.ledger.snapshot import Snapshot
from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.records import Call, FileInfo, Message, RunSummary
from toolrelay.records.ids import call_key
from toolrelay.records.transcript import READ_RESULT

from ...engine.toolset import select
from ..caller import Caller
from ..errors import Conflict, Forbidden, InvalidRequest, NotFound
from .inputs import ForkRequest, RunRequest
from .utterances import is_from_user

_MAX_BACKGROUND_RESULTS = 100
_FROM_THE_PLAN = (
    *("model", "instructions", "max_iterations", "max_tool_calls", "max_total_tokens"),
    *("model_params", "stream", "run_timeout"),
)


class Inheritance(NamedTuple):
    body: RunRequest
    """The request, as if the caller had sent every field and all the earlier messages."""
    transcript: Transcript
    """Those earlier messages."""
    link: dict[str, Any]
    """The fields of the new run that say how it follows the earlier one."""
    given_files: list[FileInfo]
    owed: list[str]

    def apply(self, run: NewRun) -> NewRun:
        kept = {
            "input_natives": self.transcript.natives(),
            "input_failures": sorted(self.transcript.failed_calls()),
            "input_detached": sorted(self.transcript.detached_calls()) or None,
            "input_images": self.transcript.images(),
            "own_tools": self.transcript.has_own_tools or None,
            "input_wholes": self.transcript.wholes() or None,
            "cut": self.transcript.cut(),
            "owed": self.owed or None,
        }
        files = [*self.given_files, *chain(*self.transcript.files().values())]
        link = {**self.link, "branch": run.id} if "forked_from" in self.link else self.link
        return replace(run, plan=run.plan.model_copy(update=kept), files=files, **link)


async def continuation(
    caller: Caller, body: RunRequest, earlier: StoredRun, catalog: Snapshot, calls: Calls
) -> Inheritance:
    run = earlier.summary
    fields = await _inherited(caller, earlier, catalog, "previous_run_id")
    if body.customer not in (None, run.customer):
        raise InvalidRequest("customer", "Must be that of the previous run: leave it out.")
    if not run.ended:
        raise Conflict(f"{run.id} has not ended: wait for it, cancel it, or send it a message.")
    fields["webhook_url"] = earlier.webhook_url
    fields |= {name: getattr(body, name) for name in body.model_fields_set}
    new: list[Message] = (
        [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
    )
    transcript, owed = await with_background_results(earlier, calls)
    fields["input"] = [*transcript.history(), *new]
    whole = RunRequest.model_construct(**fields)
    link: dict[str, Any] = {"previous_run_id": run.id, "learns_of": unanswered(run, transcript)}
    link["spoke"] = any(map(is_from_user, new))
    if whole.conversation_id == run.conversation_id:
        link["unplaced"], link["branch"] = earlier.unplaced and "ambiguous", earlier.branch
    return Inheritance(whole, transcript, link, earlier.given_files, owed)


def unanswered(run: RunSummary, transcript: Transcript) -> list[str]:
    """The keys of the calls whose results came after the user last had a reply.

    Those that succeeded are among them, since a sub-agent's answer may tell of a failure.
    """
    start = transcript.latest_turn() + 1 if run.stop_reason == "return_direct" else 0
    turns = (m for m in reversed(transcript.history()[start:]) if m["role"] == "assistant")
    calls = chain.from_iterable(takewhile(bool, (turn.get("tool_calls", ()) for turn in turns)))
    return [_key_of_result(call) for call in calls]


def _key_of_result(call: dict[str, Any]) -> str:
    """A late result is the answer to a call that reads it."""
    with suppress(KeyError, TypeError, ValueError):
        if call["function"]["name"] == READ_RESULT:
            return str(from_json(call["function"]["arguments"])["tool_call_id"])
    return call_key(call["id"])


async def with_background_results(earlier: StoredRun, calls: Calls) -> tuple[Transcript, list[str]]:
    """Its transcript with those that have come since, and the ids of the calls still owed."""
    ended, owed = await _background_results(calls, earlier.transcript.owed(earlier.summary.id))
    transcript = earlier.transcript.with_results(ended) if ended else earlier.transcript
    return transcript, owed


async def _background_results(calls: Calls, owed: list[str]) -> tuple[list[Call], list[str]]:
    """The calls that have ended, and the ids of those that are left for the next continuation."""

    async def read(call_id: str) -> Call | None:
        try:
            return await calls.read(call_id, tenant=None)
        except NotFound:  # Its run has expired, or been erased.
            return None

    found = list(filter(None, await asyncio.gather(*map(read, owed[:_MAX_BACKGROUND_RESULTS]))))
    under_way = [call.id for call in found if not call.ended]
    return [call for call in found if call.ended], owed[_MAX_BACKGROUND_RESULTS:] + under_way


async def fork(
    caller: Caller, body: ForkRequest, earlier: StoredRun, catalog: Snapshot
) -> Inheritance:
    run, plan = earlier.summary, earlier.transcript.plan
    fields = await _inherited(caller, earlier, catalog, "iteration")
    whole = earlier.transcript
    kept = whole if body.iteration > run.iterations else whole.before(body.iteration)
    if detached := kept.undelivered():
        if not all(map(kept.has_result, detached)):
            raise Conflict("A detached call from before that turn has not ended: wait for it.")
        kept = kept.delivering(detached)
    answered = body.iteration > 1 and kept.history()[-1]["role"] == "assistant"
    if body.iteration > run.iterations + 1 or answered:
        last = run.iterations if answered else run.iterations + 1
        raise InvalidRequest("iteration", f"Must be at most {last} for this run.")
    if body.iteration > run.iterations and earlier.open_calls:
        raise Conflict("The calls of the turn before that one have not ended: wait for them.")
    if body.iteration == 1 or plan.tool_choice in ("auto", "none"):
        fields["tool_choice"] = plan.tool_choice
    fields |= {"input": kept.history(), "output_schema": plan.output_schema}
    fields |= {name: getattr(body, name) for name in body.model_fields_set - {"iteration"}}
    link = {"forked_from": run.id, "unplaced": earlier.unplaced and "ambiguous"}
    asked = RunRequest.model_construct(**fields)
    return Inheritance(asked, kept, link, earlier.given_files, kept.owed(run.id))


def check_context(caller: Caller, context: dict[str, Any]) -> None:
    if not caller.context.items() <= context.items():
        raise Forbidden("This key fixes another context than that run's.")


async def _inherited(
    caller: Caller, earlier: StoredRun, catalog: Snapshot, field: str
) -> dict[str, Any]:
    plan = earlier.transcript.plan
    check_context(caller, earlier.context)
    if plan.model is None:
        raise InvalidRequest(field, "That run had no model, so there is nothing to go on from.")
    # By name where need be, so that neither key's limits are lost and a tool may have gone since.
    offered = await select(catalog, plan.tools, plan.allowed_tools)
    usable = await select(catalog, list(offered), caller.tools)
    is_open = plan.tools == ["*"] and plan.allowed_tools in (None, caller.tools)
    return {
        **{name: getattr(plan, name) for name in _FROM_THE_PLAN},
        "tools": ["*"] if is_open else list(usable),
        "context": earlier.context,
        "customer": earlier.summary.customer,
        "priority": earlier.summary.priority,
        "conversation_id": earlier.summary.conversation_id,
        "on_tool_failure": "fail" if earlier.fail_fast else "report",
    }

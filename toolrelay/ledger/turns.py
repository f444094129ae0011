"""Runs, as an orchestrator takes them and moves them on."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

from ..errors import StorageUnavailable
from ..records import ErrorInfo, Event, RunStatus, Usage
from ..records.costs import cost_counts
from ..records.ids import new_token
from ..records.outcome import Outcome
from ..redis.replies import Script
from ..redis.scripts import Scripts, present
from ..store.names import Owner
from ..store.values import Values, Writes, is_marked
from .codec import Turn, encode_outcome, encode_turn
from .model_waits import Failure, ModelPolicy, Tries
from .toolsets import Toolset, Toolsets
from .transcripts.cache import KeptTranscripts
from .transcripts.earlier import EarlierMessages
from .transcripts.histories import answer_digest
from .transcripts.messages import Transcript
from .transcripts.plan import Cut
from .transcripts.reader import load_transcript, read_fields

_NO_TRIES = Tries()
_WRITE_SECONDS = 3
_ALWAYS_COUNTED = ("prompt_tokens", "completion_tokens", "total_tokens")


@dataclass(slots=True, kw_only=True)
class ClaimedRun:
    """A run whose next step is this orchestrator's, for as long as `token` holds."""

    id: str
    owner: Owner
    conversation_id: str
    token: str
    asked_at: float
    """When the claim was sent, by `time.monotonic`: the lease began no sooner."""
    transcript: Transcript
    """Empty where it is large, or has large values: see `Turns.load`."""
    unloaded: dict[str, str] | None = None
    """The transcript's fields, if the claim had them and only their large values are to be read."""
    keeps_transcript: bool = False
    """The ledger may send only the new turn at the next claim."""
    iterations: int
    call_count: int
    usage: Usage
    failure: str | None
    """Under `on_tool_failure: fail`, what went wrong."""
    direct: bool
    """Every call of the last turn is `return_direct`, and succeeded."""
    trace: str | None
    asking: str | None
    """The model to ask now. None if there is none to ask, or the turn has waited in vain."""
    tries: Tries
    toolset: str | None
    """The digest of its tools, once a request has fixed them."""
    agent_tokens: int = 0
    """What its sub-agents have used."""
    estimated_tokens: int = 0
    """What it and its sub-agents have used beyond that, which their servers did not report."""
    tokens_left: int | None = None
    """In a sub-agent: how many more the limits of the runs above it allow."""
    detached: int = 0
    """How many of its detached calls have not ended."""
    received: int = 0
    """How many items its inbox has had."""

    @property
    def total_tokens(self) -> int:
        return self.usage.total_tokens + self.agent_tokens + self.estimated_tokens


@dataclass(slots=True, kw_only=True)
class Response:
    """What a model's reply cost."""

    duration_ms: int
    usage: Usage
    finish_reason: str | None
    adjustments: Sequence[str] = ()
    """How the request was changed so that the server would take it."""


class Trimming(NamedTuple):
    """How a request was made to fit the model's context."""

    cut: Cut | None
    """None if it is stored already."""
    left_out: dict[str, int] | None
    """For the trace, once a request with a new cut has been answered."""
    hides_results: bool = False
    """The request had toolrelay's own tools, to read them with."""

    def encode(self) -> dict[str, object]:
        cut = self.cut and self.cut.model_dump_json(exclude_defaults=True)
        return present(cut=cut, left_out=self.left_out, hides_results=self.hides_results)


@dataclass(slots=True, kw_only=True)
class SentRequest:
    """What must be kept of a request, so that it can be built again."""

    how: str | None
    """The model and its settings, unless they are as in the run's last request."""
    toolset: Toolset | None
    """For the run's first request."""
    origin: str | None = None
    """For a model's first answer to this process: see `has_answered`."""
    trimming: Trimming | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Ending:
    status: RunStatus
    stop_reason: str | None = None
    output: str | None = None
    output_is: Literal["json", "refusal"] | None = None
    error: ErrorInfo | None = None
    out_of_tokens: bool = False
    """It ends the run even where it would otherwise be only a reply."""
    for_parent: Outcome | None = None
    """In a sub-agent that has answered: the outcome of the call that it works for."""


class Commit(IntEnum):
    LEASE_LOST = 0
    DONE = 1
    REPLIED = 2
    """The ending was only a reply, since the run has detached calls or something in its inbox."""


class Claims(NamedTuple):
    runs: list[ClaimedRun]
    catalog_revision: int
    more: bool
    """More runs may be ready."""


class Sweep(NamedTuple):
    events: list[tuple[str, Event]]
    """What it did, each with its run's id."""
    next_in: float | None
    """Seconds until the next deadline."""
    runs_ready: bool
    damaged: int
    """How many reports of damage there have ever been."""


class _ClaimRow(NamedTuple):
    state: str
    trace: str | None
    transcript: dict[str, str] | None
    """None if it is large."""
    tokens_left: int | None
    earlier_token: str | None
    """If this is set, `transcript` has only what was added since the claim with this token."""


class _Claimed(NamedTuple):
    catalog_revision: int
    rows: list[_ClaimRow]
    more: bool = False


class _Lease(NamedTuple):
    run_id: str
    token: str


class _Committed(NamedTuple):
    committed: bool = False
    needs_tools: bool = False
    goes_on: bool = False


class _Emitted(NamedTuple):
    run_id: str
    event: dict[str, Any]


class _Swept(NamedTuple):
    events: list[_Emitted]
    runs_ready: bool
    damaged: int
    next_in: int | None = None


_CLAIM_RUNS = Script("claim_runs", _Claimed)
_READ_ANSWERED = Script("read_answered", bool)
_RENEW_RUNS = Script("renew_runs", list[_Lease])
_COMMIT_TURN = Script("commit_turn", _Committed)
_SWEEP = Script("sweep", _Swept)


class Turns:
    def __init__(
        self, scripts: Scripts, toolsets: Toolsets, values: Values, earlier: EarlierMessages
    ) -> None:
        self._earlier = earlier
        self._values = values
        self._scripts = scripts
        self._toolsets = toolsets
        self.outlast_redis = partial(scripts.retry_until_available, unless=StorageUnavailable)
        """Waits out an outage of Redis, but not of storage. Keep the run's lease renewed."""
        self._claimant = new_token()
        self._kept = KeptTranscripts()

    async def claim(
        self, limit: int, *, endings: int | None = None, policy: ModelPolicy | None = None
    ) -> Claims:
        """Take up to `limit` runs that ask a model, and as many `endings`, which ask none.

        Only one claim may be in flight at a time.
        """
        token, asked_at = new_token(), time.monotonic()
        revision, rows, more = await self._scripts.run_until_available(
            _CLAIM_RUNS,
            claimant=self._claimant,
            token=token,
            limit=limit,
            endings=limit if endings is None else endings,
            policy=(policy or ModelPolicy()).encode(),
        )
        runs = []
        for row in rows:
            state, transcript = from_json(row.state), Transcript(row.transcript or {})
            if row.earlier_token:
                transcript = self._kept.joined(state["id"], row.earlier_token, transcript.fields)
            fields = transcript.fields
            if fields and "read" in state:
                self._kept.keep(state["id"], token, transcript)
            has_large_values = any(map(is_marked, fields.values()))
            runs.append(
                ClaimedRun(
                    id=state["id"],
                    owner=Owner(state["tenant"], state.get("customer"), state["id"]),
                    conversation_id=state["conversation_id"],
                    token=token,
                    asked_at=asked_at,
                    transcript=Transcript({}) if has_large_values else transcript,
                    unloaded=fields if has_large_values else None,
                    keeps_transcript="read" in state,
                    iterations=state["iterations"],
                    call_count=state["call_count"],
                    usage=Usage.model_validate(state["usage"]),
                    failure=state.get("failure"),
                    direct=state.get("direct", False),
                    trace=row.trace,
                    asking=state.get("asking"),
                    tries=Tries.model_validate(state["tries"]) if "tries" in state else _NO_TRIES,
                    toolset=state.get("toolset"),
                    agent_tokens=state.get("agent_usage", {}).get("total_tokens", 0),
                    estimated_tokens=state.get("estimated_tokens", 0),
                    tokens_left=row.tokens_left,
                    detached=state.get("detached", 0),
                    received=state.get("received", 0),
                )
            )
        return Claims(runs, revision, more)

    async def load(self, run: ClaimedRun) -> ClaimedRun:
        """The run with its transcript. Keep its lease renewed meanwhile, as this can take long."""
        if not (run.transcript.is_lost or run.transcript.plan.earlier):
            return run

        async def read() -> Transcript:
            if not run.transcript.is_lost:
                return await self._earlier.joined(run.transcript)
            fields = run.unloaded or await read_fields(self._scripts.run, run.id, tenant=None)
            # An item that came after the claim may have been read without its result.
            fields.pop(f"in:{run.received + 1}", None)
            if run.keeps_transcript:
                self._kept.keep(run.id, run.token, Transcript(fields))
            plan = (
                await load_transcript(self._values, {"plan": fields["plan"]})
                if "plan" in fields
                else None
            )
            # A run without a model only has to end, and needs no result for that.
            if plan and not plan.is_lost and plan.plan.model is None:
                return plan
            return await self._earlier.joined(await load_transcript(self._values, fields))

        return replace(run, transcript=await self.outlast_redis(read))

    async def fixed_tools(self, run: ClaimedRun) -> Toolset | None:
        read = partial(self._toolsets.read, run.toolset or "")
        return await self.outlast_redis(read) if run.toolset else None

    async def has_answered(self, origin: str) -> bool:
        """Whether this model, at this server, has ever answered any orchestrator."""
        return await self._scripts.run_until_available(_READ_ANSWERED, origin=origin)

    async def renew(self, runs: Sequence[ClaimedRun]) -> set[tuple[str, str]]:
        """Extend these leases, and give the id and token of each that no longer holds."""
        lost = await self._scripts.run_until_available(
            _RENEW_RUNS, runs=[[run.id, run.token] for run in runs]
        )
        return set(lost)

    async def note(self, run: ClaimedRun, number: int, event: str, **details: object) -> None:
        """Add a `model.*` event to the trace. `number` counts up from 1 within one claim."""
        await self._scripts.run_until_available(
            "note_run",
            id=run.id,
            token=run.token,
            number=number,
            event=present(type=event, **details),
        )

    async def commit(
        self,
        run: ClaimedRun,
        *,
        request: SentRequest | None = None,
        usage: Usage | None = None,
        estimated_tokens: int = 0,
        response: Response | None = None,
        failure: Failure | None = None,
        turn: Turn | None = None,
        ending: Ending | None = None,
    ) -> Commit:
        """Store what came of a step.

        With neither an ending nor calls to wait for, the run is ready again. `usage` is for tokens
        that were spent without a `response`.
        """
        if ending:
            self._kept.forget(run.id)
        usage = response.usage if response else usage
        toolset = request and request.toolset
        sent = request and present(
            how=request.how, toolset=toolset and toolset.digest, origin=request.origin
        )
        # A reply has been paid for, and a model's limit bounds its size. So if the store will not
        # take it at once, it stays in Redis.
        for writes in (self._values.writes(run.owner), Writes(None)):
            encoded_turn = encode_turn(turn, writes)
            output = writes.keep(ending.output if ending else None)
            for_parent = encode_outcome(ending.for_parent if ending else None, writes)
            if not writes.pending or await self._try_to_write(writes):
                break
        changes = present(
            id=run.id,
            token=run.token,
            # Added up here, since Lua has no decimal numbers for the cost.
            usage=usage and _encode_usage(run.usage + usage),
            spent=usage and {name: n for name, n in vars(usage).items() if n},
            passed_up=_as_counts(usage) if usage and run.transcript.plan.descent else None,
            estimated_tokens=estimated_tokens or None,
            response=response
            and present(
                duration_ms=response.duration_ms,
                finish_reason=response.finish_reason,
                adjustments=response.adjustments or None,
                **_encode_usage(response.usage),
            ),
            trimming=request.trimming.encode() if request and request.trimming else None,
            taken=run.transcript.received() if request and run.received else None,
            failure=failure and failure.encode(),
            turn=encoded_turn,
            ending=ending
            and present(
                status=ending.status,
                stop_reason=ending.stop_reason,
                output=output,
                output_is=ending.output_is,
                answer_digest=answer_digest(ending.output) if ending.output else None,
                error=ending.error and dict(ending.error),
                out_of_tokens=ending.out_of_tokens or None,
                for_parent=for_parent,
            ),
        )
        send = self._scripts.run_until_available
        reply = await send(_COMMIT_TURN, request=sent, **changes)
        if sent and toolset and reply.needs_tools:
            reply = await send(_COMMIT_TURN, request={**sent, "tools": toolset.text}, **changes)
        if not reply.committed:
            return Commit.LEASE_LOST
        return Commit.REPLIED if reply.goes_on else Commit.DONE

    async def _try_to_write(self, writes: Writes) -> bool:
        try:
            async with asyncio.timeout(_WRITE_SECONDS):
                await self.outlast_redis(partial(self._values.write, writes))
        except (StorageUnavailable, TimeoutError):
            return False
        return True

    async def park(self, run: ClaimedRun, kind: str) -> None:
        """Give a run back unchanged, to wait until the `store` or the `database` is back."""
        await self._scripts.run_until_available("park_run", id=run.id, token=run.token, kind=kind)

    async def release(self, run: ClaimedRun) -> None:
        """Give a run back unchanged, for another orchestrator to take at once."""
        await self._scripts.run("release_run", id=run.id, token=run.token)

    async def sweep(self) -> Sweep:
        """Serve the deadlines that have passed, and republish lost messages."""
        reply = await self._scripts.run(_SWEEP)
        events = [(run_id, Event.model_validate(event)) for run_id, event in reply.events]
        next_in = reply.next_in and reply.next_in / 1000
        return Sweep(events, next_in, reply.runs_ready, reply.damaged)


def _encode_usage(usage: Usage) -> dict[str, object]:
    return {name: n for name, n in vars(usage).items() if n or name in _ALWAYS_COUNTED}


def _as_counts(usage: Usage) -> dict[str, int]:
    return usage.model_dump(exclude={"cost"}) | cost_counts([usage.cost] if usage.cost else [])

"""Calls, as a worker claims and finishes them. Every method waits out an outage of Redis."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import structlog
from pydantic_core import from_json

from ..completion_tokens import PATH, digest_of, join_token, new_secret
from ..errors import StorageUnavailable
from ..records import CallStatus, FileInfo, Policy, ToolSpec, WaitReason
from ..records.outcome import Outcome
from ..records.repeat_keys import RepeatKeys
from ..redis.errors import NotFound
from ..redis.replies import Script
from ..redis.scripts import Scripts, ms, present
from ..store.files import Files
from ..store.names import FILE_ID, MAX_FILES, Owner
from ..store.values import Values, is_marked
from ..store.workspace import Workspace
from . import batches
from .codec import encode_outcome, encode_session
from .limits import encode_limits
from .outcomes import OnWait, Outcomes
from .work import (
    Assignment,
    CallState,
    Claim,
    Grant,
    InlineAssignment,
    Lease,
    Renewal,
    SessionGrant,
)

log = structlog.get_logger()

_RENEWAL_BATCH = 250


class _Policy(NamedTuple):
    json: str | None


class _Granted(NamedTuple):
    attempt: int
    idempotency_key: str
    queued_ms: int
    completion_secret: str | None = None
    checkpoint: str | None = None
    session: SessionGrant | None = None


class _State(NamedTuple):
    """The fields of a `CallState`, or for a claim, perhaps a grant in their place."""

    status: str | None = None
    waiting_for: str | None = None
    in_doubt: bool = False
    stale: bool = False
    unclaimed: bool = False
    grant: _Granted | None = None


class _Renewed(NamedTuple):
    cancelled: list[str]
    revoked: list[str]


_READ_ASSIGNMENT = Script("read_assignment", InlineAssignment | None)
_READ_POLICY = Script("read_policy", _Policy)
_READ_FILES = Script("read_files", list[str | None])
_REFUSE_CALL = Script("refuse_call", _State)
_CLAIM_CALL = Script("claim_call", _State)
_RENEW_CALLS = Script("renew_calls", _Renewed)
_SAVE_CHECKPOINT = Script("save_checkpoint", bool)
_FINISH_CALL = Script("finish_call", _State)


class Attempts:
    def __init__(self, scripts: Scripts, values: Values, files: Files) -> None:
        self._scripts = scripts
        self._values = values
        self._files = files
        self._outcomes = Outcomes(scripts, values, files)
        self._terms: dict[str, tuple[Policy, dict[str, object]]] = {}
        self.gather = partial(batches.gather, scripts)
        self._outlast_redis = partial(scripts.retry_until_available, unless=StorageUnavailable)

    async def read(
        self,
        call_id: str,
        versions: Mapping[str, str],
        inline: InlineAssignment | None = None,
        directory: str = "",
    ) -> Assignment | None:
        """None where the call is known not to be ready: the message was a duplicate, or is stale.
        Also None if its arguments are in a store that is down, and it has been parked.

        `versions` maps the name of each tool that this worker has to its version. `directory` is
        where the call's files are to be put.
        """
        if inline and versions.get(inline["tool"]) != inline["version"]:
            inline = None  # This worker's version may have hooks, which no stale call should run.
        call = inline or await self._scripts.run_until_available(_READ_ASSIGNMENT, id=call_id)
        if call is None:
            return None
        policy = None
        if versions.get(call["tool"]) != call["version"]:
            [policy] = await self._scripts.run_until_available(_READ_POLICY, id=call_id)
        # An approval holds only for the version of the tool that the person was asked about.
        changed = call.get("approved", False) and (
            call.get("asked_version", call["version"]) != versions.get(call["tool"])
        )
        approved, edited = call.get("approved", False) and not changed, "edited" in call
        run_id, arguments = call_id.partition(".")[0], call["arguments"]
        if is_marked(arguments):
            try:
                arguments = await self._outlast_redis(partial(self._values.load, arguments))
            except StorageUnavailable as error:
                await self._park(call_id, error)
                return None
        workspace = Workspace(
            owner=Owner(call["tenant"], call.get("customer"), run_id),
            directory=directory,
            given=await self._own_files(run_id, arguments) if "file_" in arguments else {},
            has_store=self._files.has_store,
            max_file_bytes=self._files.max_bytes,
        )
        return Assignment(
            call_id=call_id,
            run_id=run_id,
            tool_call_id=call["tool_call_id"],
            iteration=call["iteration"],
            tenant=call["tenant"],
            customer=call.get("customer"),
            conversation_id=call["conversation_id"],
            scope=call.get("scope"),
            tool=call["tool"],
            arguments=arguments,
            context=from_json(call["context"]),
            secrets=from_json(call["secrets"]) if "secrets" in call else {},
            approved_by=call.get("approved_by") if approved else None,
            revision=call.get("revision", 0),
            stamp=call.get("stamp"),
            approved=approved,
            edited=edited or "edited_earlier" in call,
            approved_arguments=call.get("validated") if approved and not edited else None,
            trace=call.get("trace"),
            other_policy=Policy.model_validate_json(policy) if policy else None,
            workspace=workspace,
            in_session="in_session" in call,
        )

    async def _own_files(self, run_id: str, arguments: str) -> dict[str, FileInfo]:
        named = dict.fromkeys(found[0] for found in FILE_ID.finditer(arguments))
        ids = list(islice(named, MAX_FILES))
        records = (
            await self._scripts.run_until_available(_READ_FILES, id=run_id, files=ids)
            if ids
            else ()
        )
        return {file.id: file for file in map(FileInfo.model_validate_json, filter(None, records))}

    async def park_if_files_are_away(self, call_id: str, file_id: str) -> bool:
        """Before a claim, so that an outage of the store costs the call no attempt."""
        try:
            with suppress(NotFound):  # The attempt then says so.
                await self._outlast_redis(partial(self._files.find, file_id, tenant=None))
        except StorageUnavailable as error:
            await self._park(call_id, error)
            return True
        return False

    async def _park(self, call_id: str, error: StorageUnavailable) -> None:
        log.info("call.parked", call_id=call_id, waiting_for=WaitReason.STORAGE)
        await self._scripts.run_until_available("park_call", id=call_id, kind=error.kind)

    async def fetch(self, workspace: Workspace, file_ids: Sequence[str]) -> None:
        """Put these files in their places.

        Raises `NotFound`, `StorageUnavailable`, or `OSError` for the local disk.
        """
        for file in map(workspace.given.__getitem__, file_ids):
            download = partial(self._files.download, file, workspace.make_place(file))
            await self._outlast_redis(download)

    async def put_back(self, call_id: str, worker: str) -> None:
        """Have a call placed again. This worker gets nothing more until its next heartbeat."""
        await self._scripts.run_until_available("put_back_call", id=call_id, worker=worker)

    async def refuse(self, assignment: Assignment, outcome: Outcome) -> CallState:
        """End a call without running it, as when its arguments are invalid."""
        reply = await self._scripts.run_until_available(
            _REFUSE_CALL,
            id=assignment.call_id,
            revision=assignment.revision,
            stamp=assignment.stamp,
            outcome=encode_outcome(outcome),
        )
        return _call_state(reply)

    async def claim(self, claim: Claim) -> Grant | CallState:
        """Apply dedupe, approval and limits, in that order, and take a lease if all let it by."""
        policy = claim.policy
        reply = await self._scripts.run_until_available(
            _CLAIM_CALL,
            id=claim.call_id,
            revision=claim.revision,
            stamp=claim.stamp,
            waits=self._scripts.wanted_replicas or None,
            token=claim.token,
            worker=claim.worker,
            batch=claim.batch,
            **self._terms_of(policy),
            **_keys(claim.keys),
            refusal=claim.refusal and encode_outcome(claim.refusal),
            approval=None
            if claim.preview is None
            else present(preview=claim.preview, validated=claim.validated_arguments),
            completion=_completion(claim) if policy.deferred else None,
        )
        if (grant := reply.grant) is None:
            return _call_state(reply)
        token = url = None
        if grant.completion_secret:
            settings = self._scripts.settings
            token = join_token(grant.completion_secret, claim.call_id)
            url = f"{(settings.public_url or settings.url).rstrip('/')}{PATH}{token}"
        return Grant(
            attempt=grant.attempt,
            idempotency_key=grant.idempotency_key,
            queued_ms=grant.queued_ms,
            completion_token=token,
            completion_url=url,
            checkpoint=grant.checkpoint,
            session=grant.session,
        )

    def _terms_of(self, policy: Policy) -> dict[str, object]:
        """Worked out once for each tool, and again whenever its policy is another."""
        name = policy.name if isinstance(policy, ToolSpec) else ""
        known = self._terms.get(name)
        if known is None or known[0] is not policy:
            known = self._terms[name] = policy, _terms(policy, self._scripts.settings.cache_bytes)
        return known[1]

    async def renew(self, leases: Sequence[Lease]) -> Renewal:
        """Extend the leases of running tools and of lingering threads, and report progress."""
        cancelled: list[str] = []
        revoked: list[str] = []
        for start in range(0, len(leases), _RENEWAL_BATCH):
            batch = [
                present(
                    id=lease.call_id,
                    token=lease.token,
                    progress=lease.progress and present(**dict(lease.progress)),
                    returned=lease.returned or None,
                    worker=lease.worker,
                )
                for lease in leases[start : start + _RENEWAL_BATCH]
            ]
            reply = await self._scripts.run_until_available(_RENEW_CALLS, leases=batch)
            cancelled += reply.cancelled
            revoked += reply.revoked
        return Renewal(frozenset(cancelled), frozenset(revoked))

    async def checkpoint(
        self, call_id: str, token: str, checkpoint: str | None, *, leaving: bool = False
    ) -> bool:
        """Store any new checkpoint. With `leaving`, say if another worker could go on from it."""
        return await self._scripts.run_until_available(
            _SAVE_CHECKPOINT, id=call_id, token=token, checkpoint=checkpoint, leaving=leaving
        )

    async def finish(
        self,
        call_id: str,
        token: str,
        outcome: Outcome,
        *,
        lingering: bool = False,
        workspace: Workspace | None = None,
        on_wait: OnWait | None = None,
    ) -> CallState:
        """Report an attempt. If its lease was revoked, the outcome is kept as a late result.

        `lingering` says that the tool's thread could not be stopped. The attempt then keeps its
        permit, and no retry starts, for as long as its token is renewed or until `release`.
        """
        encoded = await self._outcomes.store(outcome, workspace, on_wait)
        reply = await self._scripts.run_until_available(
            _FINISH_CALL, id=call_id, token=token, outcome=encoded, lingering=lingering
        )
        return _call_state(reply)

    async def free_slot(self, call_id: str, token: str, outcome: Outcome) -> None:
        """The outcome waits for the store, and other calls may have its slot and its permits."""
        goes_on = bool(outcome.deferred or outcome.child)
        await self._scripts.run_until_available(
            "free_slot", id=call_id, token=token, goes_on=goes_on
        )

    async def release(
        self,
        call_id: str,
        token: str,
        outcome: Outcome,
        workspace: Workspace | None = None,
        on_wait: OnWait | None = None,
    ) -> None:
        """A lingering thread has exited. Its outcome is kept as a late result."""
        encoded = await self._outcomes.store(outcome, workspace, on_wait)
        await self._scripts.run_until_available(
            "release_call", id=call_id, token=token, outcome=encoded
        )


def _terms(policy: Policy, cache_bytes: int) -> dict[str, object]:
    """The part of a claim that is the same for all of a tool's calls."""
    breaker = policy.breaker
    return present(
        version=policy.version if isinstance(policy, ToolSpec) else None,
        timeout=ms(policy.timeout),
        idempotent=policy.idempotent,
        max_attempts=policy.max_attempts,
        approval_timeout=ms(policy.approval_timeout) if policy.approval else None,
        limits=encode_limits(policy),
        breaker=breaker and {**dict(breaker), "cooldown": ms(breaker.cooldown)},
        delegates=policy.agent or None,
        cache=policy.cache and {"life": ms(policy.cache.seconds), "max_bytes": cache_bytes},
        session=encode_session(policy),
    )


def _keys(keys: RepeatKeys) -> dict[str, object]:
    if (dedupe := keys.dedupe) is None:
        return keys._asdict()
    given = {**dedupe._asdict(), "seconds": None, "ttl": ms(dedupe.seconds)}
    return {**keys._asdict(), "dedupe": present(**given)}


def _completion(claim: Claim) -> dict[str, object]:
    """See lua/calls/completions.lua. The ledger keeps that of the call's first attempt."""
    secret = new_secret()
    return present(
        secret=secret,
        digest=digest_of(secret),
        wait=ms(claim.policy.deferred),
        max_chars=claim.max_result_chars,
        note=claim.note or None,
    )


def _call_state(reply: _State) -> CallState:
    return CallState(
        status=CallStatus(reply.status) if reply.status else None,
        waiting_for=reply.waiting_for,
        in_doubt=reply.in_doubt,
        stale=reply.stale,
        unclaimed=reply.unclaimed,
    )

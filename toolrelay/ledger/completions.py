"""Ending a call from outside: with its job's report, or a person's answer."""

from typing import NamedTuple

from pydantic_core import from_json

from ..history.finder import History
from ..history.rows import CALL_VALUES, READ_CALL, READ_ORIGIN
from ..jsontext import digest
from ..records import Call, Viewer
from ..records.outcome import Outcome
from ..redaction import Secrets
from ..redis.errors import Conflict
from ..redis.replies import Script
from ..store.names import Owner
from ..store.values import Values
from .codec import decode_call, encode_outcome


class Deferred(NamedTuple):
    """A deferred call that has started."""

    id: str
    tool: str
    owner: Owner
    digest: str
    """Of the secret in its token."""
    max_chars: int
    note: str
    secrets: Secrets
    """The run's, which the tool may have handed to its job."""


class _Secrets(NamedTuple):
    json: str | None


_READ_SECRETS = Script("read_secrets", _Secrets)


class Completions:
    def __init__(self, history: History, values: Values) -> None:
        self._history = history
        self._values = values

    async def find(self, call_id: str, *, tenant: Viewer) -> Deferred:
        """Raises `Conflict` for any other call."""
        call = (await self._history.ask(READ_CALL, id=call_id, tenant=tenant)).parse_state()
        if (terms := call.get("completion")) is None:
            raise Conflict("Only a deferred call that has started can be completed.")
        owner, note = await self._owner(call_id), terms.get("note", "")
        held = await self._history.ask(_READ_SECRETS, id=call_id.partition(".")[0])
        secrets = Secrets(from_json(held.json).values() if held.json else ())
        return Deferred(
            call_id, call["tool"], owner, terms["digest"], terms["max_chars"], note, secrets
        )

    async def complete(
        self, call: Deferred, outcome: Outcome, *, by: str | None, as_sent: Outcome | None = None
    ) -> Call:
        """The first report wins, and any other is kept as a late result.

        `as_sent` is the outcome before the run's secrets were taken out. A report that is sent
        again is recognised by it, even once the secrets have been deleted.
        """
        return await self._end("complete_call", call.id, call.owner, outcome, as_sent, by=by)

    async def refuse(self, call: Deferred, reason: str) -> None:
        """Note in the trace that a report was refused. The call still waits."""
        await self._history.change_call(
            "refuse_report", call.id, call.owner.tenant, reason=reason, digest=digest(reason)
        )

    async def answer(self, call_id: str, outcome: Outcome, *, by: str, person: str | None) -> Call:
        """The caller must have been found to see the call. Repeating an answer is harmless."""
        owner = await self._owner(call_id)
        return await self._end("answer_call", call_id, owner, outcome, None, by=by, person=person)

    async def _owner(self, call_id: str) -> Owner:
        run_id = call_id.partition(".")[0]
        run = (await self._history.ask(READ_ORIGIN, id=run_id, tenant=None)).parse_state()
        return Owner(run["tenant"], run.get("customer"), run_id)

    async def _end(
        self,
        command: str,
        call_id: str,
        owner: Owner,
        outcome: Outcome,
        as_sent: Outcome | None,
        **more: object,
    ) -> Call:
        writes = self._values.writes(owner)
        encoded = encode_outcome(outcome, writes)
        if writes.pending:
            await self._values.write(writes)
        sent = as_sent or outcome
        said = digest(sent.status, sent.content, sent.result)
        row = await self._history.change_call(
            command, call_id, owner.tenant, outcome=encoded, digest=said, **more
        )
        [row] = await self._values.load_rows([row], CALL_VALUES)
        return decode_call(row)

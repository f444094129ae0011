"""Finding a run again, for clients that send neither its id nor an idempotency key.

Each name is a digest that includes the caller, so one key never reaches another key's run.
"""

from collections.abc import Sequence

from toolrelay.jsontext import digest
from toolrelay.ledger import Ledger
from toolrelay.ledger.run_lookup import Answered as Answered
from toolrelay.records.ids import new_token

from .caller import Caller, requires
from .runs import Runs


class Lookups:
    def __init__(self, ledger: Ledger, runs: Runs) -> None:
        self._ledger = ledger
        self._runs = runs

    @requires("run")
    def numbered_request(
        self, caller: Caller, shared: Sequence[str | None], *, number: int, seconds: float
    ) -> "NumberedRequest":
        """`shared` is what a request shares with its retries, which come within `seconds`."""
        return NumberedRequest(self._ledger, _name(caller, shared), number, seconds)

    @requires("run")
    async def name_run(self, caller: Caller, name: Sequence[object], run_id: str) -> None:
        """Let `cancel_named` find this run. If that has already been called, cancel it now."""
        if not await self._ledger.run_lookup.name_run(_name(caller, name), run_id):
            await self._runs.cancel(caller, run_id)

    @requires("run")
    async def note_left(self, caller: Caller, run_id: str) -> None:
        """The caller will not wait for this run's calls. Their repeats are refused meanwhile."""
        await self._ledger.run_lookup.note_left(run_id)

    @requires("run")
    async def cancel_named(self, caller: Caller, name: Sequence[object]) -> None:
        if run_id := await self._ledger.run_lookup.withdraw(_name(caller, name)):
            await self._runs.cancel(caller, run_id)


class NumberedRequest:
    """A request whose client says how many times it has sent the same one before."""

    def __init__(self, ledger: Ledger, request_digest: str, number: int, seconds: float) -> None:
        self._ledger = ledger
        self._request_digest = request_digest
        self._number = number
        self._seconds = seconds
        self._token = new_token()

    async def match(self, *, answered_by: str | None = None) -> str | Answered:
        """A name that a request shares with its retries. Asking again keeps it for longer."""
        return await self._ledger.run_lookup.match_try(
            self._request_digest,
            number=self._number,
            token=self._token,
            seconds=self._seconds,
            answered_by=answered_by,
        )


def _name(caller: Caller, parts: Sequence[object]) -> str:
    return digest(caller.tenant, caller.name, *parts)

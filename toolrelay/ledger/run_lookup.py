"""Which run a request is about, for clients that know neither its id nor an idempotency key."""

from typing import NamedTuple

from ..redis.replies import Script
from ..redis.scripts import Scripts, ms

_OVERTAKING_SECONDS = 60


class Answered(NamedTuple):
    """Every request that a try may repeat has had its answer. This is the run of the latest."""

    run_id: str


class _Match(NamedTuple):
    request: str = ""
    """The token of the first of its tries to arrive, unless the next is set."""
    answered_by: str | None = None


class _Named(NamedTuple):
    withdrawn: bool


class _Withdrawn(NamedTuple):
    id: str | None = None


_MATCH_TRY = Script("match_try", _Match)
_NAME_RUN = Script("name_run", _Named)
_WITHDRAW_REQUEST = Script("withdraw_request", _Withdrawn)


class RunLookup:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    async def match_try(
        self,
        request_digest: str,
        *,
        number: int,
        token: str,
        seconds: float,
        answered_by: str | None = None,
    ) -> str | Answered:
        """A name that all the tries of one request share. Ask again to keep it for longer."""
        reply = await self._scripts.run(
            _MATCH_TRY,
            request_digest=request_digest,
            number=number,
            token=token,
            ttl=ms(seconds),
            answered_by=answered_by,
        )
        return Answered(reply.answered_by) if reply.answered_by else reply.request

    async def name_run(self, name: str, run_id: str) -> bool:
        """False where the request of this name has already been withdrawn."""
        ttl = ms(self._scripts.settings.retention_seconds)
        reply = await self._scripts.run(_NAME_RUN, name=name, id=run_id, ttl=ttl)
        return not reply.withdrawn

    async def note_left(self, run_id: str) -> None:
        """Its client will not wait for its calls. Refuse their repeats until they end."""
        await self._scripts.run("note_left", id=run_id)

    async def withdraw(self, name: str) -> str | None:
        """The id of the run to cancel. Without one yet, whoever names it will be told."""
        reply = await self._scripts.run(_WITHDRAW_REQUEST, name=name, ttl=ms(_OVERTAKING_SECONDS))
        return reply.id

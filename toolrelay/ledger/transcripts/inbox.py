"""Users' messages to a run that is under way. lua/talking/inbox.lua keeps them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...jsontext import dumps
from ...records import FileInfo, Message, RunSummary
from ...redis.errors import Backlogged, Full, key_reused
from ...redis.replies import Script
from ...redis.scripts import ADMIT_BELOW_MEMORY_SHARE, FULL, Scripts, ms, present
from ...store.names import Owner, folder_of
from ...store.values import Values
from ..new_run import Idempotency

_AUTOMATIC_KEY_SECONDS = 3600


class _Sent(NamedTuple):
    id: str | None = None
    refused: Literal["ended", "key_reused", "inbox", "memory"] | None = None


_SEND_MESSAGE = Script("send_message", _Sent)


class Inbox:
    def __init__(self, scripts: Scripts, values: Values) -> None:
        self._scripts = scripts
        self._values = values

    async def send(
        self,
        run: RunSummary,
        messages: list[Message],
        once: Idempotency,
        *,
        files: Sequence[FileInfo] = (),
        secrets: dict[str, str] | None = None,
    ) -> str | None:
        """The id of this run, or of the one that this key reached before. None if it has ended.

        The folders of `files` must be held: see `Files.hold`.
        """
        writes = self._values.writes(Owner(run.tenant, run.customer, run.id))
        text = writes.keep(dumps(messages))
        if writes.pending:
            await self._values.write(writes)
        given = [file.as_result() for file in files]
        retention = self._scripts.settings.retention_seconds
        reply = await self._scripts.run(
            _SEND_MESSAGE,
            id=run.id,
            tenant=run.tenant,
            messages=text,
            keys=once.digests(run.tenant),
            request=once.request,
            key_life=ms(min(retention, _AUTOMATIC_KEY_SECONDS) if once.automatic else retention),
            memory_share=ADMIT_BELOW_MEMORY_SHARE,
            **present(
                secrets=dumps(secrets) if secrets else None,
                files=given or None,
                files_json=dumps(given) if given else None,
                folders=sorted({folder_of(file.id) for file in files}) or None,
            ),
        )
        match reply.refused:
            case "key_reused":
                raise key_reused()
            case "memory":
                raise Full(FULL)
            case "inbox":
                raise Backlogged("This run has too many messages that its model has not yet read.")
        return reply.id

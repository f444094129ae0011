"""Bringing a call's files to its worker, and clearing up afterwards."""

import asyncio
import shutil
from collections.abc import Sequence

from toolrelay.errors import StorageUnavailable
from toolrelay.ledger.attempts import Attempts
from toolrelay.records import CallStatus
from toolrelay.records.outcome import Outcome
from toolrelay.redis.errors import NotFound
from toolrelay.store.workspace import Workspace

from ..pools.interface import Halt
from .inbox import Inbox

_POLL_SECONDS = 0.25


async def fetch(
    ledger: Attempts, workspace: Workspace, file_ids: Sequence[str], inbox: Inbox, seconds: float
) -> Outcome | Halt | None:
    """None once the files are there. Otherwise, why the tool will not begin."""
    fetching = asyncio.create_task(ledger.fetch(workspace, file_ids))
    clock = asyncio.get_running_loop().time
    give_up_at = clock() + seconds
    try:
        while not fetching.done():
            if inbox.stop_reason or clock() >= give_up_at:
                return Halt.NEVER_BEGAN
            await asyncio.wait([fetching], timeout=_POLL_SECONDS)
        fetching.result()
    except StorageUnavailable:
        return Outcome(
            status=CallStatus.FAILED,
            content="A file that the tool needs could not be read. Nothing was done.",
            error_type="store_unavailable",
            error_message="The store stopped answering while the call's files were fetched.",
            harmless=True,
        )
    except (NotFound, OSError) as error:
        gone = isinstance(error, NotFound)
        return Outcome(
            status=CallStatus.FAILED,
            content="A file that the tool needs could not be read. Nothing was done.",
            error_type="file_gone" if gone else "file_not_fetched",
            error_message="It is gone from the store."
            if gone
            else f"On the worker's disk: {error}",
            harmless=True,
            final=gone,
        )
    finally:
        fetching.cancel()
    return None


async def clear(workspace: Workspace) -> None:
    await asyncio.to_thread(shutil.rmtree, workspace.directory, ignore_errors=True)

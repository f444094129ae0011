"""Whether this Redis takes toolrelay's work, and how much room it has."""

import asyncio
import time
from typing import NamedTuple

import structlog
from redis import exceptions

from .connection import Send
from .errors import Unavailable, Unfit
from .refusals import ACL
from .replies import Script, pairs
from .scripts import Scripts

log = structlog.get_logger()

_RETRY_SECONDS = 0.25


class _Checked(NamedTuple):
    channels: bool
    """This user may publish and subscribe."""


_CHECK_REDIS = Script("check_redis", _Checked)


async def check_redis(scripts: Scripts) -> None:
    """Raises unless Redis would take a write now."""
    if not (await scripts.run(_CHECK_REDIS)).channels:
        raise Unfit(
            f"Redis at {scripts.primary.address} does not let this user publish and subscribe: "
            f"grant it `&tr:*`. In all, it needs `{ACL}`."
        )


async def wait_for_redis(scripts: Scripts, seconds: float) -> None:
    give_up_at, told = time.monotonic() + seconds, False
    while True:
        try:
            return await check_redis(scripts)
        except Unavailable as error:
            if isinstance(error, Unfit) or time.monotonic() >= give_up_at:
                raise
            if not told:
                log.warning("redis.waiting", detail=str(error), seconds=seconds)
            told = True
        await asyncio.sleep(_RETRY_SECONDS)


async def read_info(send: Send, *sections: str) -> dict[str, str]:
    """Empty if this user may not see it."""
    try:
        lines = (await send("INFO", *sections)).splitlines()
    except exceptions.ResponseError:
        return {}
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def read_config(send: Send, name: str) -> str | None:
    """None if this user may not see it, or if CONFIG is disabled, as in managed services."""
    try:
        return pairs(await send("CONFIG", "GET", name)).get(name)
    except exceptions.ResponseError:
        return None


async def read_memory(scripts: Scripts) -> tuple[int, int] | None:
    """The bytes that Redis uses, and the most that it can: `maxmemory`, or else its machine's."""
    if not (info := await read_info(scripts.redis.send)):
        return None
    limit = int(info.get("maxmemory", 0)) or int(info.get("total_system_memory", 0))
    return (int(info["used_memory"]), limit) if limit else None

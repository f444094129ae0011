"""Which replicas the primary has, and how many of them a change waits for."""

import re
from contextlib import suppress

import structlog

from ..errors import ToolrelayError
from ..ticks import next_tick
from .connection import SharedConnection
from .health import read_info
from .primary import Primary
from .replies import Script
from .scripts import Scripts
from .sentinel_url import join_address

log = structlog.get_logger()

_LOOK_SECONDS = 1
_MAX_LAG_SECONDS = 3
"""A replica reports to its primary every second."""


_NOTE_REPLICAS = Script("note_replicas", bool)


def replicas_in(info: dict[str, str]) -> dict[str, bool]:
    """Each replica's address, and whether it is keeping up."""
    replicas = {}
    for name, line in info.items():
        if re.fullmatch(r"slave\d+", name):
            of = dict(part.partition("=")[::2] for part in line.split(","))
            keeps_up = of.get("state") == "online" and int(of.get("lag", 0)) <= _MAX_LAG_SECONDS
            # A backup, as by `redis-cli --rdb`, is listed too. It listens on no port.
            if (port := of.get("port", name)) != "0":
                replicas[join_address(of.get("ip", ""), port)] = keeps_up
    return replicas


async def note_replicas(scripts: Scripts) -> bool:
    """Whether the primary has ever had two replicas. If so, the default wait is 1 from now on.

    Redis remembers this, so the wait does not fall when the replicas go, even after a restart.
    """
    listed = replicas_in(await read_info(scripts.redis.send, "replication"))
    # While all of them take their first copy, none can take over, and waiting would stop the work.
    several = len(listed) > 1 and any(listed.values())
    has_had = await scripts.run(_NOTE_REPLICAS, several=several)
    if has_had and _may_rise(scripts):
        scripts.wait_for_replicas(1)
    return has_had


async def follow_replicas(scripts: Scripts) -> None:
    """Start to wait for a replica when two are added to a running fleet."""
    while _may_rise(scripts):
        await next_tick(_LOOK_SECONDS)
        with suppress(ToolrelayError):  # Others report an outage.
            if await note_replicas(scripts):
                log.info("redis.waiting_for_replicas", replicas=scripts.wanted_replicas)


def _may_rise(scripts: Scripts) -> bool:
    return scripts.settings.redis_wait_replicas is None and not scripts.wanted_replicas


def connect_to_replicas(scripts: Scripts, info: dict[str, str]) -> dict[str, SharedConnection]:
    """By address, for the caller to close. Only Sentinel promises that clients can reach them."""
    if (sentinels := scripts.primary.sentinels) is None:
        return {}
    return {
        address: SharedConnection(Primary(sentinels.of_server(address)))
        for address in replicas_in(info)
    }

"""Whether this Redis can forget a write. Start-up, `doctor` and the alert share this one rule.

A setting that Redis hides, as managed services hide `appendfsync`, is not held against it.
"""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from .connection import Send, SharedConnection
from .errors import Unavailable, Unfit
from .health import read_config, read_info
from .replicas import connect_to_replicas, note_replicas, replicas_in
from .scripts import Scripts

log = structlog.get_logger()

_REPLICA_SECONDS = 1


class Flaw(NamedTuple):
    """A setting under which an accepted call could be forgotten."""

    problem: str
    lines: tuple[str, ...] = ()
    """The lines of redis.conf that mend it. Without any, `problem` gives the remedy."""

    def __str__(self) -> str:
        return f"{self.problem} Set {' and '.join(self.lines)}." if self.lines else self.problem


@dataclass(frozen=True, slots=True)
class Durability:
    flaws: list[Flaw]
    """Each stops a process from starting, and fires the alert."""
    advice: list[str]
    """What an operator should know, though the rule allows it."""
    hidden: list[str]
    """The settings that Redis does not show. They are not held against it."""
    wanted_replicas: int
    replicas: int | None
    """Those that are keeping up. None where Redis does not say."""

    @property
    def warnings(self) -> list[str]:
        return [*map(str, self.flaws), *self.advice]


class _Server(NamedTuple):
    name: str
    info: dict[str, str]
    settings: dict[str, str | None]
    """None for one that is hidden."""


_CHOOSE = Flaw(
    "Redis has one replica, so choose whether to wait for it. With "
    "TOOLRELAY_REDIS_WAIT_REPLICAS=1, a failover loses nothing, and work stops while the replica "
    "is away. With TOOLRELAY_REDIS_WAIT_REPLICAS=0, work goes on, and a failover can repeat a side "
    "effect. With a second replica there is no need to set TOOLRELAY_REDIS_WAIT_REPLICAS."
)


async def refuse_flaws(scripts: Scripts) -> Durability:
    """Raises `Unfit`, with every setting to change, unless the user has accepted the risk."""
    found = await read_durability(scripts)
    if found.flaws and not scripts.settings.redis_allow_data_loss:
        raise Unfit(_refusal(scripts.primary.address, found.flaws))
    return found


async def require_durable(scripts: Scripts) -> None:
    for warning in (await refuse_flaws(scripts)).warnings:
        log.warning("redis.not_durable", detail=warning)


def _refusal(address: str, flaws: list[Flaw]) -> str:
    parts = [
        f"Redis at {address} can forget writes, which would lose runs and repeat side effects.",
        *(flaw.problem for flaw in flaws),
    ]
    if lines := list(dict.fromkeys(line for flaw in flaws for line in flaw.lines)):
        parts += ["", "Put these lines in redis.conf:", "", *lines, ""]
        # Restarted with a new `appendonly yes`, Redis would ignore its dump.rdb and start empty.
        parts += ["Before Redis next restarts, also apply them to the running server:", ""]
        parts += [f"redis-cli CONFIG SET {line}" for line in lines]
    parts += ["", "If losing data is acceptable here, set TOOLRELAY_REDIS_ALLOW_DATA_LOSS=true."]
    return "\n".join(parts)


async def read_durability(scripts: Scripts) -> Durability:
    has_had_replicas = await note_replicas(scripts)
    wanted, sentinels = scripts.wanted_replicas, scripts.primary.sentinels
    primary = await _look_at("Redis", scripts.redis.send)
    listed = replicas_in(primary.info)
    looks = (_look_at_replica(*each) for each in connect_to_replicas(scripts, primary.info).items())
    replicas = [replica for replica in await asyncio.gather(*looks) if replica]

    flaws = [flaw for server in (primary, *replicas) for flaw in _eviction(server)]
    # Replicas that are only away still count: nothing is relied on until one is back.
    if not (wanted and (listed or sentinels or has_had_replicas or not primary.info)):
        flaws += _lack_of_fsync(primary)
    if len(listed) == 1 and not wanted and scripts.settings.redis_wait_replicas is None:
        flaws.append(_CHOOSE)

    advice = []
    if not primary.info:
        advice.append(
            "Redis does not allow INFO, so toolrelay cannot see its replicas, or whether it is "
            "nearly full: grant this user `+info`."
        )
    if sentinels and not wanted:
        advice.append(
            "TOOLRELAY_REDIS_WAIT_REPLICAS is 0, so a failover can repeat a side effect: unset it."
        )
    if 0 < wanted < len(listed) and len({r.info.get("slave_priority") for r in replicas}) > 1:
        advice.append(
            "The replicas differ in replica-priority, so Sentinel may promote one that lags: "
            "give them all the same."
        )
    hidden = [name for name, value in primary.settings.items() if value is None]
    return Durability(flaws, advice, hidden, wanted, sum(listed.values()) if primary.info else None)


def _eviction(server: _Server) -> list[Flaw]:
    if (policy := server.settings["maxmemory-policy"]) in (None, "noeviction"):
        return []
    problem = f"{server.name} has maxmemory-policy {policy}, so it drops keys when it is full."
    return [Flaw(problem, ("maxmemory-policy noeviction",))]


def _lack_of_fsync(server: _Server) -> list[Flaw]:
    fsync = server.settings["appendfsync"]
    always = () if fsync == "always" else ("appendfsync always",)
    if server.settings["appendonly"] == "no":
        problem = "Redis has no append-only file, and no replica that toolrelay waits for."
        return [Flaw(problem, ("appendonly yes", *always))]
    if fsync and always:
        problem = f"Redis has appendfsync {fsync}, and no replica that toolrelay waits for."
        return [Flaw(problem, always)]
    return []


async def _look_at(name: str, send: Send) -> _Server:
    """Managed services hide CONFIG, and an access control list may hide INFO."""
    info = await read_info(send)
    from_info = {
        "maxmemory-policy": info.get("maxmemory_policy"),
        "appendonly": {"0": "no", "1": "yes"}.get(info.get("aof_enabled", "")),
        "appendfsync": None,
    }
    settings = {key: value or await read_config(send, key) for key, value in from_info.items()}
    return _Server(name, info, settings)


async def _look_at_replica(address: str, connection: SharedConnection) -> _Server | None:
    """None for one that is away, or is still taking its first copy."""
    try:
        async with asyncio.timeout(_REPLICA_SECONDS):
            replica = await _look_at(f"The replica at {address}", connection.send)
    except (Unavailable, TimeoutError):
        return None
    finally:
        await connection.close()
    return replica if replica.info.get("master_link_status") == "up" else None

"""Alerts as the ledger keeps them, and the messages that are owed. See lua/alerts/alerts.lua."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json

from ..jsontext import digest, dumps
from ..records import Alert
from ..redis.replies import Script
from ..redis.rows import decode_readable
from ..redis.scripts import Scripts, ms


def alert_key(name: str, labels: Mapping[str, str]) -> str:
    return digest(name, dict(labels))


class StoredAlert(BaseModel):
    """A condition that holds, or held. It is pending until it has held for long enough."""

    id: str
    name: str
    severity: str
    labels: dict[str, str]
    """What it is about. There is one open alert for each name and labels."""
    value: float = 1
    """The figure that the condition judges, for Prometheus."""
    baseline: float | None = None
    """What that figure was before it jumped."""
    since: datetime
    fired_at: datetime | None = None
    resolved_at: datetime | None = None
    text: str = ""
    anonymous_text: str | None = None
    """The same without a customer's name, if it has one."""
    named_customer: str | None = None
    """That name, by which an erasure finds it."""
    page: str = "/alerts"

    @property
    def key(self) -> str:
        return alert_key(self.name, self.labels)

    @property
    def kind(self) -> Literal["firing", "resolved"]:
        return "resolved" if self.resolved_at else "firing"

    def shown(self, address: str, *, anonymous: bool = False) -> Alert:
        """`address` is the dashboard's."""
        text = (anonymous and self.anonymous_text) or self.text
        return Alert.model_validate(
            {**self.labels, **dict(self), "text": text, "url": address + self.page}
        )


class Change(NamedTuple):
    kind: Literal["pending", "firing", "updated", "resolved", "dropped"]
    """`firing` and `resolved` are sent. `dropped` is the end of one that was only pending."""
    alert: StoredAlert


class CheckTurn(NamedTuple):
    now: datetime
    revision: int
    replicas_seen: dict[str, float]
    """For each number of replicas that Redis has had, when it last had so many."""
    open: dict[str, StoredAlert]
    """By key."""
    in_doubt: int


class AlertList(NamedTuple):
    firing: list[StoredAlert]
    ended: list[StoredAlert]
    """Both are newest first."""
    unchecked_seconds: float


class Message(NamedTuple):
    alert: StoredAlert
    age_seconds: float


class _Turn(NamedTuple):
    now: int
    revision: int
    replicas: str | None
    open: list[str]
    in_doubt: int


class _Alerts(NamedTuple):
    open: list[str]
    ended: list[str]
    unchecked_ms: int


class _Claimed(NamedTuple):
    now: int
    alert: str


class _Troubled(NamedTuple):
    tool: str
    calls: int


class _Step(NamedTuple):
    cursor: str
    tools: list[_Troubled]


_CLAIM_CHECK = Script("claim_alert_check", _Turn | None)
_SAVE_CHECK = Script("save_alert_check", bool)
_READ_ALERTS = Script("read_alerts", _Alerts)
_CLAIM_MESSAGE = Script("claim_alert_message", _Claimed | None)
_FIND_TROUBLED_TOOLS = Script("find_troubled_tools", _Step)


class Alerts:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts

    async def read(self, *, ended: bool = False) -> AlertList:
        found = await self._scripts.run(_READ_ALERTS, ended=ended)
        firing = [alert for alert in decode_readable(StoredAlert, found.open) if alert.fired_at]
        firing.sort(key=lambda alert: (alert.since, alert.id), reverse=True)
        past = decode_readable(StoredAlert, found.ended)
        return AlertList(firing, past, found.unchecked_ms / 1000)

    async def claim_check(
        self, claimant: str, receivers: Sequence[str], *, hold: float
    ) -> CheckTurn | None:
        """None while another orchestrator has the turn."""
        turn = await self._scripts.run(
            _CLAIM_CHECK, claimant=claimant, receivers=receivers, hold=ms(hold)
        )
        if turn is None:
            return None
        alerts = {alert.key: alert for alert in decode_readable(StoredAlert, turn.open)}
        replicas = from_json(turn.replicas or "{}")
        return CheckTurn(_moment(turn.now), turn.revision, replicas, alerts, turn.in_doubt)

    async def save_check(
        self, turn: CheckTurn, changes: Sequence[Change], replicas_seen: Mapping[str, float]
    ) -> bool:
        """False if another check was saved first. Nothing is then changed or sent."""
        rows = [
            {"is": kind, "key": alert.key, "id": alert.id, "alert": _encode(alert)}
            for kind, alert in changes
        ]
        return await self._scripts.run(
            _SAVE_CHECK, revision=turn.revision, changes=rows, replicas=dumps(replicas_seen)
        )

    async def keep_ended(self, alert: StoredAlert) -> None:
        await self._scripts.run("keep_ended_alert", alert=_encode(alert))

    async def claim_message(self, receiver: str, *, hold: float) -> Message | None:
        """One that is not finished within `hold` seconds is due again."""
        due = await self._scripts.run(_CLAIM_MESSAGE, receiver=receiver, hold=ms(hold))
        if due is None:
            return None
        alert = StoredAlert.model_validate_json(due.alert)
        age = _moment(due.now) - (alert.resolved_at or alert.fired_at or alert.since)
        return Message(alert, age.total_seconds())

    async def finish_message(
        self, receiver: str, alert: StoredAlert, *, retry_in: float | None
    ) -> None:
        await self._scripts.run_until_available(
            "finish_alert_message",
            receiver=receiver,
            alert_id=alert.id,
            kind=alert.kind,
            retry_in=ms(retry_in),
        )

    async def troubled_tools(self, statuses: Collection[str], seconds: int) -> dict[str, int]:
        """For each tool in use within these seconds, its calls that ever had such a status."""
        found: dict[str, int] = {}
        cursor = "0"
        while True:
            cursor, tools = await self._scripts.run(
                _FIND_TROUBLED_TOOLS, cursor=cursor, seconds=seconds, statuses=list(statuses)
            )
            found.update(tools)
            if cursor == "0":
                return found


def _encode(alert: StoredAlert) -> str:
    return alert.model_dump_json(exclude_none=True)


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)

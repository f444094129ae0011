"""Figures for the alerts' conditions to judge."""

from datetime import UTC, datetime, timedelta

from toolrelay.orchestrator.alerts.figures import WINDOWS, Figures, StorageFigures, ToolFigures
from toolrelay.records import BuildInfo, QueueInfo, WorkerInfo
from toolrelay.redis.durability import Durability, Flaw
from toolrelay.stats.errors import NewError
from toolrelay.stats.models import ModelState

START = datetime(2026, 1, 1, 14, tzinfo=UTC)
SAFE = Durability(flaws=[], advice=[], hidden=[], wanted_replicas=0, replicas=0)


def calm(**fields):
    usual = {"now": START, "open": {}, "storage": StorageFigures(durability=SAFE)}
    return Figures(**usual | fields)


def queue(name, **fields):
    usual = {"depth": 5, "running": 0, "demand": 5, "oldest_seconds": 200, "capacity": 1}
    return QueueInfo(name=name, **usual | fields)


def everything_wrong(**fields):
    lately = {"failed": 30, "tool_error": 30, "invalid": 30}
    by_status = dict.fromkeys(WINDOWS, lately) | {900: lately | {"succeeded": 500}}
    worker = WorkerInfo(
        name="w3",
        queues=["slow"],
        pool="async",
        concurrency=2,
        stuck=1,
        tools=["pay"],
        started_at=START,
        ejected=["pay"],
        ejections=[{"tool": "pay", "since": START, "reason": "It failed 5 in a row."}],
    )
    storage = StorageFigures(
        up={"store": False, "database": True},
        durability=Durability([Flaw("Redis evicts.")], [], [], wanted_replicas=1, replicas=0),
        new_errors=[NewError("pay", "KeyError", "err_1", "v2")],
    )
    wrong = {
        "tools": [ToolFigures("pay", 0.05, by_status)],
        "queues": [queue("slow", workers=1, stuck=1), queue("gpu", workers=0)],
        "workers": [worker],
        "builds": [BuildInfo(name="v2", state="withdrawn", workers=1, reason="Why.", since=START)],
        "models": [ModelState(name="big", waiting=3, probe_at=1)],
        "in_doubt": 2,
        "damaged_at": START - timedelta(minutes=1),
        "archive_lag_seconds": 500,
        "replicas_seen": {"2": START.timestamp()},
        "storage": storage,
    }
    return calm(**wrong | fields)

"""Records made by hand, for the tests of what draws them."""

from datetime import UTC, datetime, timedelta

from toolrelay.records import Attempt, Call, Event, Run


def at(seconds):
    return datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def call(**fields):
    given = {"id": "r.c", "tool": "t", "iteration": 1, "status": "succeeded", "created_at": at(0)}
    return Call(run_id="r", tool_call_id="c", idempotency_key="k", **given | fields)


def run(*calls, **fields):
    given = {"tenant": "t", "title": "", "conversation_id": "r", "status": "running"}
    return Run(id="r", created_at=at(0), calls=calls, **given | fields)


def events(*steps):
    return [Event(id=1, type=type, at=at(time), **details) for time, type, details in steps]


def attempt(queued, started, ended, outcome, **fields):
    times = {"queued_at": at(queued), "started_at": at(started), "ended_at": at(ended)}
    return Attempt(worker="w", outcome=outcome, **times, **fields)

"""Periods of usage that adjoin never overlap, whoever asks and in whatever zone."""

import json
import os
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta

import httpx2
import pytest
from sqlalchemy import create_engine

from toolrelay.history.archive.tables import USAGE_COUNTS, USAGE_KEYS, usage
from toolrelay.local.storage import storage_in
from toolrelay.testing import LocalStack

TODAY = datetime.now(UTC).date()
BEFORE, FIRST = str(TODAY - timedelta(days=11)), str(TODAY - timedelta(days=10))
ALL = [BEFORE, FIRST, str(TODAY)]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    env = storage_in(tmp_path_factory.mktemp("usage"))
    with LocalStack(env=env) as stack:
        stack.client.usage()
        blank = dict.fromkeys(USAGE_KEYS, "") | dict.fromkeys(USAGE_COUNTS, 0)
        rows = [blank | {"day": day, "tenant": "default", "runs": 1} for day in ALL]
        engine = create_engine(env["TOOLRELAY_DATABASE_URL"])
        with engine.begin() as connection:
            connection.execute(usage.insert(), rows)
        engine.dispose()
        yield stack


@pytest.fixture(params=["CET-1", "PST8"])
def zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def test_a_bare_date_is_in_utc_at_the_command_line(stack, zone):
    def days(option):
        command = [sys.executable, "-m", "toolrelay", "usage", "--by", "day", "--json"]
        env = os.environ | {"TOOLRELAY_URL": stack.url}
        printed = subprocess.check_output([*command, option, FIRST], env=env)
        return [row["day"] for row in json.loads(printed)["usage"]]

    assert (days("--until"), days("--since")) == (ALL[:1], ALL[1:])


@pytest.mark.parametrize("first", [date.fromisoformat(FIRST), datetime.fromisoformat(FIRST)])
def test_a_bare_date_is_in_utc_in_the_client(stack, zone, first):
    pages = (stack.client.usage(group_by="day", **{end: first}) for end in ("until", "since"))
    assert [[str(row.day) for row in page.usage] for page in pages] == [ALL[:1], ALL[1:]]


@pytest.mark.parametrize(
    ("boundary", "earlier"),
    [
        (FIRST, 1),
        (f"{FIRST}T12:00Z", 1),
        (f"{FIRST}T00:00-08:00", 1),
        (f"{FIRST}T00:00+01:00", 0),
        ((datetime.now(UTC) + timedelta(hours=6)).isoformat(), 3),
        ("9999-12-31T23:59Z", 3),
    ],
    ids=["a date", "noon", "west", "east", "later today", "the end of time"],
)
def test_each_day_is_on_one_side_of_any_boundary(stack, boundary, earlier):
    def days(end):
        answer = httpx2.get(f"{stack.url}/v1/usage", params={"group_by": "day", end: boundary})
        return [row["day"] for row in answer.json()["usage"]]

    assert (days("until"), days("since")) == (ALL[:earlier], ALL[earlier:])

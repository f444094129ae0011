"""A Celery task's limits hold for the tool that is made of it."""

import functools
import threading

import pytest
from celery import Celery

from toolrelay import ToolDefinitionError, tool
from toolrelay.records import read_rate
from toolrelay.testing import call_tool


def send(to: str = "ana") -> str:
    """Send a receipt."""
    return to


def task(config=None, function=send, **options):
    app = Celery("theirs", broker="memory://", set_as_current=False)
    app.conf.update(config or {})
    return app.task(function, name="send", shared=False, **options)


@pytest.mark.parametrize(
    ("written", "calls", "seconds"),
    [
        ("1/m", 1, 60),
        (10, 10, 1),
        ("10", 10, 1),
        ("100.0/h", 100, 3600),
        (0.5, 1, 2),
        ("2.5/s", 2, 0.8),
        ("0.5/h", 1, 7200),
    ],
)
def test_every_spelling_of_a_rate(written, calls, seconds):
    assert read_rate(tool(task(rate_limit=written)).spec.rate_limit) == (calls, seconds)


@pytest.mark.parametrize(
    "config",
    [
        {"task_default_rate_limit": "5/m", "task_time_limit": 20},
        {"task_annotations": {"send": {"rate_limit": "5/m", "soft_time_limit": 20}}},
        {"task_annotations": {"*": {"rate_limit": "5/m", "time_limit": 20}}},
    ],
)
def test_the_apps_defaults_and_annotations_count(config):
    spec = tool(task(config)).spec
    assert (spec.rate_limit, spec.timeout) == ("5/m", 20)


def test_a_task_without_limits_gives_none():
    off = task({"worker_disable_rate_limits": True}, rate_limit="1/m")
    for each in (task(), task(rate_limit=0), task(rate_limit="0/s"), off):
        assert (tool(each).spec.rate_limit, tool(each).spec.timeout) == (None, 300)


def test_the_tools_own_options_win():
    limited = task(rate_limit="1/m", time_limit=5)
    spec = tool(limited, rate_limit="9/s", timeout=60).spec
    assert (spec.rate_limit, spec.timeout) == ("9/s", 60)
    assert tool(limited, rate_limit=None).spec.rate_limit is None


def test_a_wrapped_task_keeps_its_limit():
    limited = task(rate_limit="1/m")
    wrapper = functools.wraps(limited)(lambda **arguments: limited(**arguments))
    for each in (functools.partial(limited, to="ben"), wrapper, tool(limited)):
        assert tool(each, name="again", description="Send.").spec.rate_limit == "1/m"


def test_the_lower_time_limit_stops_the_call():
    over = threading.Event()

    def hang() -> None:
        """Wait."""
        over.wait(10)

    call = call_tool(tool(task(function=hang, soft_time_limit=0.05, time_limit=600)))
    over.set()
    assert call.status == "timed_out"


def test_the_limits_leave_the_version_alone():
    assert tool(task(rate_limit="1/m", time_limit=5)).spec.version == tool(task()).spec.version


@pytest.mark.parametrize("written", ["1/d", "often", -1])
def test_a_rate_that_celery_would_not_take_is_refused(written):
    with pytest.raises(ToolDefinitionError, match="task's rate_limit"):
        tool(task(rate_limit=written))

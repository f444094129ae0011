"""The table of an attempt's transitions: its usual paths, and what holds on every path."""

from itertools import accumulate

import pytest

from toolrelay.workers.attempt.runner import ACTIONS
from toolrelay.workers.attempt.states import TRANSITIONS, State, Trigger, next_state

STARTED = "ready prepared granted"
STORIES = {
    "a stale message": ("nothing_to_run", ""),
    "a tool that this worker lacks": ("better_elsewhere reported", "putting_back"),
    "invalid arguments": ("ready outcome reported", "preparing refusing"),
    "a hook that hangs": (
        "ready time_up still_running still_running halted",
        "preparing stopping_hooks refusing hooks_lingering",
    ),
    "a drain during the hooks": (
        "ready shutdown better_elsewhere reported",
        "preparing stopping_hooks putting_back",
    ),
    "a call whose batch starts without it": (
        "leads_a_batch ready prepared better_elsewhere reported",
        "gathering preparing claiming putting_back",
    ),
    "a call that a limit holds": ("ready prepared nothing_to_run", "preparing claiming"),
}
STORIES_OF_A_RUNNING_TOOL = {
    "it answers": ("outcome reported", "finishing"),
    "it returns in time, and is slow to render": (
        "returned outcome reported",
        "collecting finishing",
    ),
    "its return crosses its timeout": (
        "time_up returned outcome reported",
        "stopping collecting finishing",
    ),
    "its render hangs": (
        "returned time_up still_running still_running reported",
        "collecting stopping cutting_off lingering",
    ),
    "it stops at its timeout": ("time_up halted halted", "stopping cutting_off"),
    "it answers only once its time is up": (
        "time_up outcome outcome reported",
        "stopping cutting_off lingering",
    ),
    "it answers once it is cancelled": ("cancelled outcome reported", "cancelling finishing"),
    "it ignores its cancellation": (
        "cancelled still_running still_running reported",
        "cancelling cutting_off lingering",
    ),
    "its process dies": ("halted halted", "cutting_off"),
    "its worker leaves": ("shutdown halted halted", "stopping cutting_off"),
    "its lease is revoked, and it stops": ("revoked halted", "abandoning"),
    "its lease is revoked, and it answers later": (
        "revoked still_running outcome reported",
        "abandoning abandoned_lingering finishing",
    ),
}


def walk(start, triggers):
    _, *states = accumulate(map(Trigger, triggers.split()), next_state, initial=start)
    return states


def reachable(start, *, avoiding=()):
    found, edge = set(), {start}
    while edge:
        edge = {to for state in edge for to in TRANSITIONS.get(state, {}).values()}
        edge -= found | set(avoiding)
        found |= edge
    return found


@pytest.mark.parametrize(("triggers", "states"), STORIES.values(), ids=STORIES)
def test_a_call_whose_tool_never_runs(triggers, states):
    assert walk(State.READING, triggers) == [*states.split(), "done"]


@pytest.mark.parametrize(
    ("triggers", "states"), STORIES_OF_A_RUNNING_TOOL.values(), ids=STORIES_OF_A_RUNNING_TOOL
)
def test_a_call_whose_tool_runs(triggers, states):
    walked = walk(State.READING, f"{STARTED} {triggers}")
    assert walked == ["preparing", "claiming", "running", *states.split(), "done"]


def test_every_state_is_reached_has_an_action_and_can_end():
    assert reachable(State.READING) | {State.READING} == set(State)
    assert set(ACTIONS) == set(TRANSITIONS) == set(State) - {State.DONE}
    assert all(State.DONE in reachable(state) for state in TRANSITIONS)


def test_a_tool_runs_only_on_a_grant_and_only_once():
    ways_in = [
        (state, trigger)
        for state, row in TRANSITIONS.items()
        for trigger, to in row.items()
        if to is State.RUNNING
    ]
    assert ways_in == [(State.CLAIMING, Trigger.GRANTED)]
    assert not reachable(State.RUNNING) & {State.RUNNING, State.PUTTING_BACK, State.REFUSING}


def test_a_tool_that_ran_is_reported_exactly_once_unless_its_lease_was_revoked():
    reports = {State.FINISHING, State.CUTTING_OFF}
    assert State.DONE not in reachable(State.RUNNING, avoiding={*reports, State.ABANDONING})
    assert not any(reachable(state) & reports for state in reports)


def test_code_that_still_runs_keeps_its_slot():
    assert State.DONE not in {row.get(Trigger.STILL_RUNNING) for row in TRANSITIONS.values()}


def test_a_trigger_that_the_table_lacks_is_an_error():
    with pytest.raises(ValueError, match="reading cannot meet granted"):
        next_state(State.READING, Trigger.GRANTED)

"""How `toolrelay scale` decides. `make test-compose` runs it."""

import pytest

from toolrelay import WorkerInfo
from toolrelay.deployment.fleet import Member
from toolrelay.deployment.scaling import Sizer, idle_first, workers_needed


def member(name, running=0, sessions=0, *, listed=True):
    worker = WorkerInfo.model_construct(running=running, sessions=sessions)
    return Member(name, worker if listed else None, False)


def sizes(needs, *, present=0, least=0, most=4):
    """The size after each of these needs, which come ten seconds apart."""
    sizer, seen = Sizer(least, most, patience=25), []
    for step, needed in enumerate(needs):
        seen.append(present := sizer.size(10 * step, present, needed))
    return seen


def test_it_goes_up_at_once_and_down_once_the_need_has_stayed_low():
    assert sizes([1, 9, 0, 2, 0, 0, 0, 0]) == [1, 4, 4, 4, 2, 2, 0, 0]


def test_a_new_start_waits_before_it_goes_down_but_keeps_to_its_bounds():
    assert sizes([0] * 4, present=3, least=1) == [3, 3, 3, 1]
    assert sizes([0], present=9) == [4]


@pytest.mark.parametrize(("demand", "slots", "needed"), [(0, 4, 0), (5, 4, 2), (500, None, 1)])
def test_demand_is_divided_by_a_workers_slots(demand, slots, needed):
    assert workers_needed(demand, slots, []) == needed


def test_a_worker_with_sessions_is_needed_and_is_the_last_to_go():
    members = [member("old"), member("busy", 3), member("browser", sessions=1), member("new")]
    members.append(member("broken", listed=False))
    assert workers_needed(0, 4, members) == 1
    order = [each.container for each in idle_first(members)]
    assert order == ["broken", "new", "old", "busy", "browser"]

"""Telling which run a retry or a withdrawal is about."""

import pytest

from tests.quick.ledger.desk import Blocking
from tests.waiting import wait_for
from toolrelay.ledger.run_lookup import Answered


@pytest.fixture
def requests(desk):
    yield Blocking(desk.ledger.run_lookup, desk.wait)
    for key in [*desk.redis.keys("tr:tr[iy]*"), *desk.redis.keys("tr:request-name:*")]:
        assert desk.redis.pttl(key) != -1, key


@pytest.fixture
def match(requests):
    def match(number, token, request_digest="alike", seconds=600, **more):
        return requests.match_try(
            request_digest, number=number, token=token, seconds=seconds, **more
        )

    return match


def test_every_first_try_is_a_request_and_each_retry_takes_one(match):
    assert [match(0, "a"), match(0, "b")] == ["a", "b"]
    assert [match(1, "c"), match(1, "d"), match(1, "e")] == ["b", "a", "e"]


def test_a_retry_prefers_the_request_that_has_been_tried_most(match):
    match(0, "a")
    match(1, "b")
    match(0, "c")
    assert [match(4, "d"), match(4, "e")] == ["a", "c"]


def test_a_retry_never_takes_an_answered_request(match):
    match(0, "slow")
    match(0, "quick")
    assert [match(0, "quick", answered_by="run_1") for _ in range(2)] == ["quick", "quick"]
    assert match(1, "a") == "slow"
    match(0, "slow", answered_by="run_2")  # Its retry has it now.
    assert [match(1, "b"), match(1, "b"), match(1, "c")] == [Answered("run_1")] * 3


def test_a_refused_retry_leaves_no_request_for_the_next_try_to_take(match):
    match(0, "a")
    match(0, "a", answered_by="run_1")
    assert [match(1, "b"), match(2, "c")] == [Answered("run_1")] * 2


def test_an_unanswered_request_is_taken_before_an_answered_one_with_more_tries(match):
    match(0, "a")
    match(1, "b")
    match(1, "b", answered_by="run_1")
    match(0, "c")
    assert match(2, "d") == "c"


def test_a_retry_matches_only_its_like(match):
    match(0, "a")
    assert match(1, "b", request_digest="other") == "b"


def test_a_replay_gives_the_same_answer_and_neither_takes_nor_leaves_a_request(match):
    match(0, "a")
    match(0, "b")
    assert [match(1, "c"), match(1, "c"), match(0, "b")] == ["b", "b", "b"]
    assert [match(1, "d"), match(1, "e")] == ["a", "e"]


def test_a_request_is_forgotten_after_its_window_unless_it_is_renewed(desk, match):
    match(0, "kept", seconds=60)
    match(0, "kept", seconds=6000)
    assert desk.redis.zscore("tr:tries:0:alike", "kept") / 1e6 > desk.redis.time()[0] + 600
    match(0, "brief", request_digest="other", seconds=0.01)
    wait_for(lambda: not desk.redis.exists("tr:tries:0:other"))
    assert match(1, "late", request_digest="other") == "late"


def test_a_withdrawal_and_its_run_meet_in_either_order(requests):
    for _ in range(2):
        assert requests.name_run("first", "run_1")
        assert requests.withdraw("first") == "run_1"
        assert requests.withdraw("second") is None
        assert not requests.name_run("second", "run_2")

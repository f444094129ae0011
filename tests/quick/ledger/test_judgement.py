"""When a build is withdrawn, on counts alone."""

import random

import pytest

from toolrelay.ledger.builds.judgement import (
    TRIAL_ATTEMPTS,
    TRIAL_SHARE,
    Comparison,
    Counts,
    find_regression,
    judge,
)
from toolrelay.records import BuildState

DEPLOYS = 1000


class Tally:
    """One tool's counts, kept as lua/builds/comparisons.lua keeps them."""

    def __init__(self, customers):
        self.customers = [[0] * 4 for _ in range(customers)]
        self.periods, self.now = [], [0] * 4

    def add(self, customer, is_new, failed):
        if self.now[0] + self.now[2] >= 20:
            self.periods = [*self.periods[-28:], Counts(*self.now)]
            self.now = [0] * 4
        for counts in (self.customers[customer], self.now):
            counts[0 if is_new else 2] += 1
            counts[1 if is_new else 3] += failed

    def read(self):
        return compare(self.customers)._replace(periods=[*self.periods, Counts(*self.now)])


def is_withdrawn(draw, phases, tools=1, customers=1):
    """Each phase is the new build's attempts, its share, its failure rate and the old build's."""
    tallies = [Tally(customers) for _ in range(tools)]
    has_grown = has_failed = False
    for attempts, share, new_rate, old_rate in phases:
        while attempts:
            is_new = draw() < share
            failed = draw() < (new_rate if is_new else old_rate)
            # This finds every peak of the evidence, as judging after each attempt would.
            if has_grown and is_new != failed and find_regression([t.read() for t in tallies]):
                return True
            tallies[int(draw() * tools)].add(int(draw() * customers), is_new, failed)
            has_failed = has_failed or (is_new and failed)
            attempts, has_grown = attempts - is_new, has_failed and is_new == failed
    return bool(find_regression([tally.read() for tally in tallies]))


def withdrawn_share(new_rate, old_rate, *, within, share=TRIAL_SHARE, **mix):
    draw, phases = random.Random(1).random, [(within, share, new_rate, old_rate)]
    return sum(is_withdrawn(draw, phases, **mix) for _ in range(DEPLOYS)) / DEPLOYS


def compare(parts):
    total = Counts(*map(sum, zip(*parts, strict=True)))
    return Comparison("work", total, list(map(Counts._make, parts)))


@pytest.mark.parametrize("mix", [{}, {"tools": 4}, {"customers": 3}])
def test_a_build_that_fails_30_percent_beside_one_that_fails_2_is_withdrawn_in_50_attempts(mix):
    assert withdrawn_share(0.3, 0.02, within=50, **mix) >= 0.95


def test_with_half_of_the_calls_it_is_still_withdrawn_during_its_trial():
    assert withdrawn_share(0.3, 0.02, within=TRIAL_ATTEMPTS, share=0.5) >= 0.95


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_an_equal_build_is_withdrawn_in_under_one_deploy_in_a_hundred(rate):
    assert withdrawn_share(rate, rate, within=TRIAL_ATTEMPTS) < 0.01


def test_a_service_that_starts_to_fail_half_its_calls_after_the_trial_is_not_the_builds_fault():
    draw, phases = random.Random(1).random, [(100, TRIAL_SHARE, 0, 0), (100, 0.5, 0.5, 0.5)]
    assert sum(is_withdrawn(draw, phases) for _ in range(100)) <= 5


@pytest.mark.parametrize(
    ("counts", "after", "is_undone"),
    [
        (Counts(5, 5, 90, 0), (3, 3), True),
        (Counts(5, 5, 90, 2), (20, 9), True),
        (Counts(5, 5, 0, 0), (5, 5), True),
        (Counts(5, 5, 90, 0), (2, 2), False),
        (Counts(9, 9, 90, 18), (30, 8), False),
    ],
)
def test_a_withdrawal_is_undone_if_the_older_builds_then_fail_more(counts, after, is_undone):
    comparison = Comparison("work", counts, after=after)
    verdict = judge(BuildState.WITHDRAWN, [comparison], attempts=100, seconds=900)
    assert (verdict and verdict.state) == ("trial" if is_undone else None)


def test_a_small_difference_withdraws_nothing_however_many_attempts_show_it():
    assert find_regression([Comparison("work", Counts(10**6, 23_000, 10**6, 20_000))]) is None
    assert find_regression([Comparison("work", Counts(10**6, 60_000, 10**6, 20_000))])


def test_a_build_that_only_got_more_of_a_failing_tools_calls_is_not_withdrawn():
    flaky, sound = Counts(90, 45, 10, 5), Counts(10, 0, 890, 0)
    assert find_regression([Comparison("flaky", flaky), Comparison("sound", sound)]) is None


@pytest.mark.parametrize(
    ("their_calls", "is_bad"),
    [(Counts(20, 20, 0, 0), False), (Counts(20, 20, 3, 3), False), (Counts(20, 20, 9, 0), True)],
)
def test_one_customers_failures_count_only_if_older_builds_serve_them_well(their_calls, is_bad):
    both = compare([their_calls, Counts(30, 0, 400, 0)])
    assert bool(find_regression([both])) == is_bad


def test_a_verdict_gives_its_counts():
    bad, good = Comparison("resize", Counts(4, 4, 40, 1)), Comparison("crop", Counts(9, 0, 80, 0))
    assert judge(BuildState.TRIAL, [good, bad], attempts=13, seconds=1) == (
        "withdrawn",
        "It failed 4 of 4 attempts (100%) at resize, while older builds failed 1 of 40 (2.5%).",
        "resize",
    )


@pytest.mark.parametrize(
    ("state", "attempts", "seconds", "ejected", "becomes"),
    [
        ("trial", 99, 299, [], None),
        ("trial", 100, 1, [], "active"),
        ("trial", 0, 300, [], "active"),
        ("active", 500, 900, [], None),
        ("trial", 100, 1, ["work"], "withdrawn"),
        ("active", 500, 900, ["work"], "withdrawn"),
    ],
)
def test_the_end_of_a_trial(state, attempts, seconds, ejected, becomes):
    verdict = judge(state, [], attempts=attempts, seconds=seconds, all_ejected=ejected)
    assert (verdict and verdict.state) == becomes

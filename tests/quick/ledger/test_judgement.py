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


def withdrawn_share(new_rate, old_rate, *, within, share=TRIAL_SHARE, tools=1, customers=1):
    """The share of deploys that are withdrawn within this many attempts, if judged after each."""
    draw = random.Random(f"{new_rate} {old_rate} {within} {share} {tools} {customers}").random

    def deploy():
        counts = [[[0] * 4 for _ in range(customers)] for _ in range(tools)]
        attempts, has_failed = 0, False
        while attempts < within:
            is_new = draw() < share
            failed = draw() < (new_rate if is_new else old_rate)
            part = counts[int(draw() * tools)][int(draw() * customers)]
            part[0 if is_new else 2] += 1
            part[1 if is_new else 3] += failed
            attempts, has_failed = attempts + is_new, has_failed or (is_new and failed)
            # The evidence peaks just before a success of the new build or a failure of the old.
            if has_failed and is_new != failed:
                part[0 if is_new else 2] -= 1
                part[3] -= failed
                is_bad = find_regression([compare(n, parts) for n, parts in enumerate(counts)])
                part[0 if is_new else 2] += 1
                part[3] += failed
                if is_bad:
                    return True
        return bool(find_regression([compare(n, parts) for n, parts in enumerate(counts)]))

    return sum(deploy() for _ in range(DEPLOYS)) / DEPLOYS


def compare(tool, parts):
    total = Counts(*map(sum, zip(*parts, strict=True)))
    return Comparison(f"tool{tool}", total, [Counts(*part) for part in parts])


@pytest.mark.parametrize("mix", [{}, {"tools": 4}, {"customers": 3}])
def test_a_build_that_fails_30_percent_beside_one_that_fails_2_is_withdrawn_in_50_attempts(mix):
    assert withdrawn_share(0.3, 0.02, within=50, **mix) >= 0.95


def test_with_half_of_the_calls_it_is_still_withdrawn_during_its_trial():
    assert withdrawn_share(0.3, 0.02, within=TRIAL_ATTEMPTS, share=0.5) >= 0.95


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_an_equal_build_is_withdrawn_in_under_one_deploy_in_a_hundred(rate):
    assert withdrawn_share(rate, rate, within=TRIAL_ATTEMPTS) < 0.01


def test_a_small_difference_withdraws_nothing_however_many_attempts_show_it():
    assert find_regression([Comparison("work", Counts(10**6, 23_000, 10**6, 20_000))]) is None
    assert find_regression([Comparison("work", Counts(10**6, 60_000, 10**6, 20_000))])


def test_a_build_that_only_got_more_of_a_failing_tools_calls_is_not_withdrawn():
    flaky, sound = Counts(90, 45, 10, 5), Counts(10, 0, 890, 0)
    assert find_regression([Comparison("flaky", flaky), Comparison("sound", sound)]) is None


@pytest.mark.parametrize(
    ("their_calls", "is_withdrawn"),
    [(Counts(20, 20, 0, 0), False), (Counts(20, 20, 3, 3), False), (Counts(20, 20, 9, 0), True)],
)
def test_one_customers_failures_count_only_if_older_builds_serve_them_well(
    their_calls, is_withdrawn
):
    both = compare(0, [their_calls, Counts(30, 0, 400, 0)])
    assert bool(find_regression([both])) == is_withdrawn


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

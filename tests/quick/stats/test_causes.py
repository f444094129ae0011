"""The sentence that says where a tool's failures are concentrated."""

import random
from datetime import UTC, datetime

import pytest

from toolrelay.stats.causes import Evidence, Part, describe, find_onset, find_suspects
from toolrelay.stats.rates import Rate


def parts(**counts):
    return [Part(name, Rate(*rate), {"KeyError": rate[0]}) for name, rate in counts.items()]


def sentence(*, failed=None, errors=None, anonymous=False, **by_kind):
    whole = Rate.sum(part.rate for part in by_kind.get("worker", ())) if failed is None else failed
    evidence = Evidence(
        tool="resize",
        since=datetime(2026, 1, 1, 14, 2, 30, tzinfo=UTC),
        calls=Part(None, whole, errors or {"KeyError": whole.bad}),
        retried=failed == Rate(0, 100),
        ongoing=True,
        parts=by_kind,
    )
    return describe(evidence, anonymous=anonymous)


EVEN = parts(w1=(20, 50), w2=(24, 50), w3=(16, 50))


def test_one_worker():
    workers = parts(w1=(0, 40), w2=(0, 40), w3=(48, 50))
    assert sentence(worker=workers, build=parts(v1=(48, 130))) == (
        "resize fails 96% of calls on w3, and 0% on the other 2 workers, since 14:02 UTC: KeyError."
    )


def test_a_worker_that_was_ejected_after_five_attempts_which_were_all_made_good():
    workers = parts(w1=(0, 50), w2=(0, 50), w3=(5, 5))
    assert "100% of attempts on w3" in sentence(worker=workers, failed=Rate(0, 100))


def test_two_workers_of_many():
    workers = parts(**{f"w{n}": (30 if n < 2 else 1, 40) for n in range(50)})
    assert "on w0 and w1, and 2.5% on the other 48 workers" in sentence(worker=workers)


@pytest.mark.parametrize("new", [{"n1": (10, 10)}, {"n1": (6, 6), "n2": (4, 4)}])
def test_a_build_is_named_rather_than_its_workers(new):
    found = sentence(
        worker=parts(o1=(0, 45), o2=(0, 45), **new), build=parts(v1=(0, 90), v2=(10, 10))
    )
    assert "100% of calls on build v2, and 0% on the other build," in found


def test_one_bad_worker_of_a_new_build_is_named_rather_than_the_build():
    workers = parts(o1=(0, 90), n1=(20, 20), n2=(0, 20))
    assert "on n1," in sentence(worker=workers, build=parts(v1=(0, 90), v2=(20, 40)))


def test_one_customer_among_many_is_named_only_to_operators():
    customers = parts(ana=(58, 60), bo=(1, 1), **{f"c{n}": (0, 1) for n in range(89)})
    assert '97% of calls for the customer "ana", and' in sentence(worker=EVEN, customer=customers)
    hidden = sentence(worker=EVEN, customer=customers, anonymous=True)
    assert "for one customer" in hidden
    assert "ana" not in hidden


@pytest.mark.parametrize(
    "customers",
    [
        parts(ana=(60, 150)),
        parts(ana=(54, 135), bo=(6, 15)),
        [Part(None, Rate(60, 60)), Part("ana", Rate(0, 90))],
        parts(ana=(10, 10), **{f"c{n}": (5, 14) for n in range(10)}),
    ],
)
def test_everywhere(customers):
    assert sentence(worker=EVEN, customer=customers) == (
        "resize fails 40% of calls everywhere, on all 3 workers, since 14:02 UTC: KeyError."
    )


@pytest.mark.parametrize(
    ("errors", "ending"),
    [
        ({"breaker_open": 50, "OSError": 10}, "UTC: OSError, and its breaker has refused calls."),
        (
            {"breaker_open": 50, "OSError": 3, "timeout": 7},
            "UTC: mostly timeout, and its breaker has refused calls.",
        ),
        ({"breaker_open": 60}, "UTC: breaker_open."),
    ],
)
def test_an_open_breaker_does_not_hide_the_error_that_opened_it(errors, ending):
    assert sentence(worker=EVEN, errors=errors).endswith(ending)


def test_calls_that_no_worker_ran():
    assert sentence(failed=Rate(4, 4)) == "resize fails 100% of calls, since 14:02 UTC: KeyError."


def test_scattered_retries_have_no_cause():
    assert sentence(worker=parts(w1=(2, 52), w2=(1, 51)), failed=Rate(0, 100)) is None


@pytest.mark.parametrize(
    ("workers", "calls", "share"), [(3, 20, 0.2), (20, 30, 0.05), (5, 500, 0.02)]
)
def test_chance_seldom_points_at_a_worker(workers, calls, share):
    chance = random.Random(0)

    def rate():
        return Rate(sum(chance.random() < share for _ in range(calls)), calls)

    fleets = ([Part(f"w{n}", rate()) for n in range(workers)] for _ in range(300))
    assert sum(bool(find_suspects({"worker": fleet})) for fleet in fleets) <= 3


@pytest.mark.parametrize(
    ("bad", "onset"),
    [([2, 3, 1, 2, 40, 96, 95], 4), ([0, 0, 5, 0, 0], 2), ([30, 31, 29], 0), ([0, 0], None)],
)
def test_the_onset_is_not_taken_from_the_usual_few_failures(bad, onset):
    assert find_onset([Rate(count, 100) for count in bad]) == onset

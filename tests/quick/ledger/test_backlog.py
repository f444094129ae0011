"""Whose new runs are refused when too much is under way."""

import pytest

from tests.quick.ledger.desk import Desk, spec
from toolrelay.redis.errors import Backlogged

ASKS = spec(approval=True)


@pytest.fixture
def desk(url):
    with Desk(url, max_backlog=100) as desk:
        yield desk


def hold(desk, count, **owner):
    """One run whose calls wait for approval, `count` in all."""
    ids = desk.start(*[ASKS] * (count - 1), **owner)
    for id in ids[:3]:
        desk.claim(id)
    return ids


def is_admitted(desk, **owner):
    try:
        (id,) = desk.start(spec(), **owner)
    except Backlogged:
        return False
    desk.runs.cancel(id.partition(".")[0], tenant=None)
    return True


@pytest.mark.parametrize("held", [100, 350], ids=["at the limit", "past twice the limit"])
def test_one_customers_approvals_stop_only_that_customers_new_runs(desk, held):
    hold(desk, held, customer="ana")
    assert not is_admitted(desk, customer="ana")
    assert is_admitted(desk, customer="ben")
    assert is_admitted(desk)
    assert is_admitted(desk, tenant="globex", customer="ana")


def test_work_that_names_no_customer_counts_as_one_customers(desk):
    hold(desk, 100)
    assert (is_admitted(desk), is_admitted(desk, customer="ben")) == (False, True)


def test_several_large_customers_are_refused_and_a_small_one_goes_on_up_to_a_tenth(desk):
    for customer in ("ana", "ben", "cy"):
        hold(desk, 40, customer=customer)
    hold(desk, 9, customer="di")
    assert [is_admitted(desk, customer=name) for name in ("ana", "cy", "di")] == [
        False,
        False,
        True,
    ]
    hold(desk, 2, customer="di")
    assert not is_admitted(desk, customer="di")


@pytest.mark.parametrize("each", [2, 10, 50])
def test_naming_ever_new_customers_does_not_lift_a_tenants_limit(desk, each):
    with pytest.raises(Backlogged):  # noqa: PT012
        for number in range(51):
            desk.start(*[ASKS] * (each - 1), customer=str(number))
    assert is_admitted(desk, tenant="globex")


def test_a_customer_is_admitted_again_once_its_work_has_ended(desk):
    [first, *_] = hold(desk, 100, customer="ana")
    desk.runs.cancel(first.partition(".")[0], tenant=None)
    assert desk.redis.keys("tr:backlog*") == []
    assert is_admitted(desk, customer="ana")

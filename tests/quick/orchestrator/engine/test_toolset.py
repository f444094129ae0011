"""Choosing tools by names and patterns."""

import asyncio
from collections import Counter
from fnmatch import fnmatchcase

import pytest

from toolrelay.ledger.snapshot import Snapshot
from toolrelay.orchestrator.engine.toolset import first_unmatched, select

NAMES = ["add", "get_order", "get_weather", "refund"]


def catalog_of(names):
    return Snapshot(1, {name: f"the spec of {name}" for name in names}, Counter())


@pytest.mark.parametrize("allowed", [None, [], ["get_*", "add"]], ids=str)
@pytest.mark.parametrize(
    "wanted", [[], ["*"], ["refund", "add"], ["get"], ["ADD"], ["*e*r", "[!g]?*d"], ["["]], ids=str
)
def test_patterns_select_as_a_shell_does_in_the_catalogs_order(wanted, allowed):
    def matched(name, patterns):
        return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)

    expected = [name for name in NAMES if matched(name, wanted) and matched(name, allowed)]
    chosen = asyncio.run(select(catalog_of(NAMES), wanted, allowed))
    assert list(chosen.items()) == [(name, f"the spec of {name}") for name in expected]


def test_a_pattern_that_matches_only_tools_the_key_lacks_is_unmatched():
    assert asyncio.run(first_unmatched(catalog_of(NAMES), ["add", "ref*"], ["a*"])) == 1
    assert asyncio.run(first_unmatched(catalog_of([]), ["*"], None)) is None


def test_other_work_goes_on_while_a_thousand_patterns_meet_a_thousand_tools():
    async def count_turns():
        catalog = catalog_of(f"tool_{n}_" for n in range(1000))
        selecting = asyncio.create_task(select(catalog, [f"*_{n}_" for n in range(1000)], None))
        turns = 0
        while not selecting.done():
            turns += 1
            await asyncio.sleep(0)
        assert selecting.result() == catalog.tools
        return turns

    assert asyncio.run(count_turns()) > 50

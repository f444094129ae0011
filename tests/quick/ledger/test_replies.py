"""Scripts' replies, as their declared types."""

from typing import NamedTuple

import pytest

from tests.quick.ledger.reply_types import fits
from toolrelay.redis.replies import Script


class Item(NamedTuple):
    name: str
    is_open: bool = False


class Listing(NamedTuple):
    items: list[Item]
    counts: dict[str, str] | None = None


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            [[["a", 1], ["b", None], ["c"]], ["x", "1"]],
            Listing([Item("a", True), Item("b"), Item("c")], {"x": "1"}),
        ),
        ([[], None], Listing([])),
        ({"items": {}}, Listing([])),
        ({"items": [{"is_open": True, "name": "a"}]}, Listing([Item("a", True)])),
    ],
)
def test_rows_are_read_from_lists_and_from_objects(reply, expected):
    read = Script("list", Listing).read(reply)
    assert read == expected
    assert fits(read, Listing)


@pytest.mark.parametrize("reply", [[], [[], None, "one more"], {"items": [], "unknown": 1}])
def test_a_reply_of_another_shape_is_an_error(reply):
    with pytest.raises(TypeError):
        Script("list", Listing).read(reply)


def test_the_tests_notice_a_field_of_the_wrong_type():
    assert not fits(Script("list", Listing).read([[[7, 1]]]), Listing)

"""The table of a call's moves, its drawing, and the check that every test here makes with it."""

import re

import pytest

from tests.paths import ROOT
from tests.quick.ledger.desk import Desk, spec
from toolrelay.records import CallStatus, WaitReason
from toolrelay.records.moves import FROM_ANYWHERE, MOVES, NEW
from toolrelay.redis import library
from toolrelay.redis.errors import ScriptFailed

ARCHITECTURE = ROOT / "docs/architecture.md"


def test_the_table_has_every_wait_and_every_ending():
    assert MOVES.keys() == {NEW, "ready", "running", *WaitReason}
    endings = set(CallStatus) - {"queued", "running", "awaiting_approval", "awaiting_input"}
    assert FROM_ANYWHERE.union(*MOVES.values()) == (MOVES.keys() - {NEW}) | endings


def test_the_drawing_is_the_table():
    (drawing,) = re.findall(
        r"```mermaid\nstateDiagram-v2\n(.*?)```", ARCHITECTURE.read_text(), re.S
    )
    drawn = {}
    for start, end, label in re.findall(r"(\S+) --> ([^\s:]+)(?:: (.*))?", drawing):
        reached = label.split(", ") if end == "[*]" else [end]
        drawn.setdefault(NEW if start == "[*]" else start, set()).update(reached)
    assert drawn == MOVES


@pytest.mark.parametrize("by", ["script", "sweep"])
def test_a_move_that_the_table_lacks_fails_its_script(url, monkeypatch, request, by):
    request.addfinalizer(library.library.cache_clear)
    library.library.cache_clear()
    monkeypatch.setitem(MOVES, "approval", set())
    with Desk(url) as desk:
        (id,) = desk.start(spec(approval=True))
        desk.claim(id)
        deny = {
            "script": lambda: desk.calls.decide(id, tenant=None, approved=False, by="ana"),
            "sweep": lambda: desk.fire("call", id),
        }[by]
        with pytest.raises(ScriptFailed, match="moved from approval to denied"):
            deny()

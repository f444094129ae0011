"""A changed digest would repeat an effect, or strand a call that waits for its tool's version."""

import json
from pathlib import Path

import pytest

from tests.quick.tools.released_tools import TOOLS, digests, pay
from toolrelay import ToolSpec, tool
from toolrelay.tools import definition
from toolrelay.tools.execution import steps

RELEASED = json.loads(Path(__file__).with_name("released_digests.json").read_text("utf-8"))


@pytest.mark.parametrize("name", TOOLS)
def test_versions_fingerprints_and_dedupe_keys_are_those_of_the_release(name):
    assert digests(steps, name) == RELEASED[name]


def test_a_new_field_enters_the_version_only_when_it_is_set(monkeypatch):
    def version_with(default, value):
        class Later(ToolSpec):
            priority: int = default

        monkeypatch.setattr(definition, "ToolSpec", lambda **given: Later(**given, priority=value))
        return tool(pay, name="pay_plain").spec.version

    assert version_with(default=5, value=5) == RELEASED["pay_plain"]["version"]
    assert version_with(default=5, value=0) != RELEASED["pay_plain"]["version"]

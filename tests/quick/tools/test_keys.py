import json
import os
import subprocess
import sys
import uuid
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr

from toolrelay import Dedupe, ToolDefinitionError, tool
from toolrelay.records.outcome import Outcome
from toolrelay.testing import call_tool
from toolrelay.tools.execution import steps


class Card(BaseModel):
    pin: SecretStr = SecretStr("")
    hidden: int = Field(default=0, exclude=True)


@dataclass
class Line:
    tags: set[str] = field(default_factory=set)
    id: uuid.UUID = field(default_factory=uuid.uuid4)


def pay(
    order: int,
    amount: Decimal = Decimal("1.5"),
    tip: float = 0,
    lines: tuple[Line, ...] = (),
    card: Card | None = None,
    note: str = "",
):
    """Pay."""


ACROSS = Dedupe(arguments=["order"], context=["customer"], seconds=60)


def keys_of(made, checked, tenant="t", conversation_id="c", context=None, required=False):
    asker = steps.Asker(tenant, None, conversation_id, context or {})
    policy = made.spec.model_copy(update={"dedupe": made.spec.dedupe or required})
    return steps.keys_of(made, checked, asker, policy)


def key(dedupe, arguments=None, name="pay", **changes):
    made = tool(pay, name=name, dedupe=dedupe)
    checked = steps.validate(made, json.dumps({"order": 1, **(arguments or {})}), context={})
    keys = keys_of(made, checked, **{"context": {"customer": "C-1"}, **changes})
    return keys if isinstance(keys, Outcome) else keys.dedupe and keys.dedupe.key


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"order": "15"}, {"order": 15}),
        ({}, {"amount": "1.50", "tip": 0.0, "note": ""}),
        ({"lines": [{"tags": ["a", "b"]}]}, {"lines": [{"tags": ["b", "a", "a"]}]}),
        ({"lines": [{}]}, {"lines": [{"tags": []}]}),
    ],
)
def test_equal_validated_values_share_a_key(first, second):
    assert key(True, first) == key(True, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"card": {"pin": "1111"}}, {"card": {"pin": "2222"}}),
        ({"card": {"hidden": 1}}, {"card": {"hidden": 2}}),
        ({"amount": "1" * 40 + "1"}, {"amount": "1" * 40 + "2"}),
        ({"lines": [{"id": str(uuid.UUID(int=1))}]}, {"lines": [{"id": str(uuid.UUID(int=2))}]}),
    ],
)
def test_values_that_serialise_alike_but_differ_do_not(first, second):
    assert key(True, first) != key(True, second)


@pytest.mark.parametrize(
    ("change", "same_under"),
    [
        ({"arguments": {"order": 2}}, []),
        ({"name": "other"}, []),
        ({"tenant": "other"}, []),
        ({"context": {"customer": "C-2"}}, []),
        ({"arguments": {"note": "again"}}, [["order"], ACROSS]),
        ({"conversation_id": "other"}, [ACROSS]),
        ({"context": {"customer": "C-1", "locale": "fr"}}, [ACROSS]),
    ],
)
def test_each_kind_of_dedupe_has_its_own_reach(change, same_under):
    kinds = [True, ["order"], ACROSS]
    assert [kind for kind in kinds if key(kind) == key(kind, **change)] == same_under


def test_a_tool_without_dedupe_has_a_key_only_when_one_is_required():
    assert key(False) is None
    assert key(False, required=True) == key(True)


def test_a_fingerprint_is_never_a_dedupe_key():
    made = tool(pay, dedupe=True)
    checked = steps.validate(made, '{"order": 1}', context={})
    assert keys_of(made, checked).fingerprint != key(True, context={})


@pytest.mark.parametrize("context", [{}, {"customer": None}])
def test_a_missing_context_value_fails_the_call_rather_than_share_a_key(context):
    call = call_tool(tool(pay, dedupe=ACROSS), {"order": 1}, context=context)
    assert (call.status, call.error.type, call.attempts) == ("failed", "missing_context", [])
    assert "customer" in call.error.message


def test_the_defaults_of_a_given_schema_count_for_the_key_but_are_not_passed():
    schema = {"properties": {"n": {"type": "number", "default": 2}}}
    made = tool(lambda **_: None, name="f", description="F.", parameters=schema)
    omitted, sent = (steps.validate(made, text, context={}) for text in ("{}", '{"n": 2.0}'))
    assert (omitted.kwargs, omitted.text) == ({}, sent.text)


def test_versions_and_canonical_arguments_are_the_same_in_every_process():
    program = """
from toolrelay.tools import tool
from toolrelay.tools.execution import steps
@tool(description="Tag.")
def tag(given: set[str], default: frozenset[str] = frozenset("abcdefgh")): ...
print(tag.spec.version, steps.validate(tag, '{"given": ["p","q","r","s","t"]}', context={}).text)
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


@pytest.mark.parametrize("dedupe", [["order"], ACROSS])
def test_dedupe_cannot_name_an_argument_whose_default_varies(dedupe):
    def varying(order: str = Field(default_factory=lambda: str(uuid.uuid4()))): ...
    def steady(order: list[int] = Field(default_factory=list)): ...  # noqa: B008

    with pytest.raises(ToolDefinitionError, match="'order', which has a default_factory"):
        tool(varying, description="Pay.", dedupe=dedupe)
    assert tool(steady, description="Pay.", dedupe=dedupe).spec.dedupe


def test_one_instant_has_one_key_in_any_zone_and_the_tool_still_gets_the_zone():
    @tool(dedupe=True)
    def wake(at: datetime, also: set[datetime]):
        """Wake."""

    def keys(at):
        given = {"at": at, "also": [at, "2030-01-01T12:30:00Z"]}
        checked = steps.validate(wake, json.dumps(given), context={})
        assert json.loads(checked.text)["at"] == at
        found = keys_of(wake, checked)
        return {found.fingerprint, found.dedupe.key}

    noon = keys("2030-01-01T12:00:00Z")
    assert keys("2030-01-01T13:00:00+01:00") == noon
    for other in ("2030-01-01T12:00:00+01:00", "2030-01-01T12:00:00", "0001-01-01T00:00:00+01:00"):
        assert not keys(other) & noon

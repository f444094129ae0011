"""A pattern in a run's `output_schema` is enforced or refused, whatever its dialect."""

import json

import pytest

from toolrelay.schemas.answers import flaw_in_schema, read_answer


@pytest.mark.parametrize("pattern", [r"^\p{L}+$", "^(?<all>[a-z]+)$", "^[[:alpha:]]+$"])
@pytest.mark.parametrize("in_keys", [False, True])
def test_a_pattern_that_python_lacks_is_enforced(pattern, in_keys):
    by_key = {"patternProperties": {pattern: {}}, "additionalProperties": False}
    schema = by_key if in_keys else {"pattern": pattern}
    answers = [json.dumps({word: 1} if in_keys else word) for word in ("zoe", "zo3")]
    assert flaw_in_schema(schema) is None
    assert [len(read_answer(schema, answer)[1]) for answer in answers] == [0, 1]


def test_a_pattern_that_cannot_be_read_is_refused():
    assert "'(a'" in flaw_in_schema({"properties": {"name": {"pattern": "(a"}}})

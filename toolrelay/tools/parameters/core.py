"""A pydantic validator whose work is bounded, made by rewriting a model's core schema."""

import math
from functools import partial
from typing import Any, Final

from pydantic import BaseModel
from pydantic_core import PydanticCustomError, SchemaValidator, core_schema

from ...schemas import rules
from ...schemas.budget import check_time

TIME_CHECK: Final = "toolrelay_time_check"
"""The type of the errors that the time checks leave behind. They say nothing about the input."""

# These hold the author's data or what validation does not use, and no schemas to rewrite.
_NOT_SCHEMAS = {"default", "metadata", "serialization", "expected", "members", "config"}


def bounded_validator(model: type[BaseModel], *, recursive: bool) -> SchemaValidator:
    """Validates as the model does. Raises `TooSlow` where pydantic would go on without end."""
    schema = _rewrite(model.__pydantic_core_schema__, recursive, engine=None)
    # Otherwise, each nested model would be validated by the validator that its class has.
    return SchemaValidator(schema, _use_prebuilt=False)


def _rewrite(node: Any, recursive: bool, engine: str | None) -> Any:
    if type(node) in (list, tuple):
        return type(node)(_rewrite(item, recursive, engine) for item in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(kind := node.get("type"), str):  # Fields by name, or choices by tag.
        return {name: _rewrite(item, recursive, engine) for name, item in node.items()}

    if "config" in node:
        engine = node["config"].get("regex_engine")
    node = {
        key: item if key in _NOT_SCHEMAS else _rewrite(item, recursive, engine)
        for key, item in node.items()
    }
    if kind == "str" and "pattern" in node:
        # pydantic's own engine takes linear time. For these two, it uses Python's `re`.
        if not isinstance(node["pattern"], str) or node.get("regex_engine", engine) == "python-re":
            return _checked_after(node, rules.pattern, node.pop("pattern"))
    elif kind == "float" and "multiple_of" in node:
        return _checked_after(node, _multiple_of, node.pop("multiple_of"))
    elif kind == "generator":
        # pydantic checks an `Iterable` only as it is read, and a hook that read it would use it up.
        node["type"] = "list"
    elif kind == "union" and recursive:
        # Each choice validates all that lies below it, so the work doubles with each level.
        node["choices"] = [core_schema.no_info_plain_validator_function(_time), *node["choices"]]
    return node


def _checked_after(node: Any, rule: rules.Rule, expected: Any) -> Any:
    check = partial(_check, rule, expected)
    return core_schema.no_info_after_validator_function(check, node, ref=node.pop("ref", None))


def _check(rule: rules.Rule, expected: Any, value: Any) -> Any:
    if complaint := rule(expected, value):
        raise ValueError(complaint)
    return value


def _multiple_of(step: float, value: float) -> str | None:
    """pydantic allows for rounding, but by too little for a large amount such as 123456789.99."""
    if not math.isfinite(value) or abs(math.remainder(value, step)) <= 1e-9:
        return None
    return rules.multiple_of(step, value)


def _time(value: object) -> None:
    check_time()
    raise PydanticCustomError(TIME_CHECK, "")

"""A JSON Schema validator whose work is bounded: `jsonschema`, with its slow keywords replaced.

`jsonschema-rs` is much faster, but it cannot be interrupted, lists all errors before it gives the
first, and reads patterns differently. So it is only used to skip the valid items of a long array.
"""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache
from itertools import islice
from typing import Any

from jsonschema import ValidationError, validators
from jsonschema.protocols import Validator

from ..jsontext import levels
from .budget import check_time
from .patterns import matches
from .rewriting import Schema, map_children, walk
from .rules import RULES, Rule

MAX_ERRORS = 50
LONG_ARRAY = 100

Keyword = Callable[[Any, Any, Any, Schema], Iterable[ValidationError] | None]

_PATTERNS = "toolrelay:patternProperties"
_references: ContextVar[dict[tuple[str, int], Any]] = ContextVar("followed_references")


def draft_of(schema: Schema) -> type[Validator]:
    return validators.validator_for(schema, default=validators.Draft202012Validator)


def find_errors(schema: Schema, values: Any) -> Iterator[ValidationError]:
    """Raises `TooSlow`, perhaps after it has found some."""
    keys: set[str] = set()
    if any("patternProperties" in node for node in walk(schema)):
        keys.update(*(item for level in levels(values) for item in level if type(item) is dict))
    token = _references.set({})
    try:
        validator = _bounded(draft_of(schema))(_prepare(schema, sorted(keys)))
        yield from islice(validator.iter_errors(values), MAX_ERRORS)
    finally:
        _references.reset(token)


def _prepare(schema: Schema, keys: list[str]) -> Schema:
    """List the keys that `patternProperties` matches, which three keywords would give to `re`."""
    schema = map_children(schema, lambda child: _prepare(child, keys))
    schema.pop("$schema", None)  # It would switch back to the library's own validator.
    if "$ref" in schema:
        schema["$ref"] = schema["$ref"].replace("/patternProperties/", f"/{_PATTERNS}/")
    if patterns := schema.pop("patternProperties", None):
        schema[_PATTERNS] = patterns
        listed = schema["properties"] = dict(schema.get("properties", {}))
        for pattern, inner in patterns.items():
            for key in keys:
                if matches(pattern, key):
                    listed[key] = {"allOf": [listed[key], inner]} if key in listed else inner
    return schema


@cache
def _bounded(draft: type[Validator]) -> type[Validator]:
    keywords: dict[str, Any] = dict(draft.VALIDATORS)
    keywords.update({name: _from_rule(rule) for name, rule in RULES.items()})
    keywords["$ref"] = _once_for_each_value(keywords["$ref"])
    keywords["items"] = _skipping_valid_items(keywords["items"], draft)
    for name in keywords.keys() & {"unevaluatedItems", "unevaluatedProperties"}:
        keywords[name] = _timed_for_each_member(keywords[name])
    bounded: type[Validator] = validators.extend(  # type: ignore[no-untyped-call]
        draft, {name: _timed(keyword) for name, keyword in keywords.items()}
    )
    return bounded


def _timed(keyword: Keyword) -> Keyword:
    def timed(validator: Any, expected: Any, value: Any, schema: Schema) -> Any:
        check_time()
        return islice(keyword(validator, expected, value, schema) or (), MAX_ERRORS)

    return timed


def _from_rule(rule: Rule) -> Keyword:
    def keyword(validator: Any, expected: Any, value: Any, schema: Schema) -> Any:
        complaint = rule(expected, value)
        return [ValidationError(f"{value!r} {complaint}")] if complaint else None

    return keyword


def _once_for_each_value(follow: Keyword) -> Keyword:
    """Each branch of a recursive union would check the same value again, at every level."""

    def keyword(validator: Any, reference: str, value: Any, schema: Schema) -> Any:
        followed, key = _references.get(), (reference, id(value))
        if key in followed:
            return [ValidationError(text, path=path) for text, path in followed[key][1]]
        errors = list(follow(validator, reference, value, schema) or ())
        # The value is kept too, so that no other can get its id.
        followed[key] = value, [(error.message, tuple(error.path)) for error in errors[:1]]
        return errors

    return keyword


class _TimedList(list[Any]):
    def __iter__(self) -> Iterator[Any]:
        return (item for item in super().__iter__() if check_time())


class _TimedDict(dict[str, Any]):
    def __iter__(self) -> Iterator[str]:
        return (key for key in super().__iter__() if check_time())


def _timed_for_each_member(unevaluated: Keyword) -> Keyword:
    """The library takes quadratic time over these two keywords, within one loop."""

    def keyword(validator: Any, expected: Any, value: Any, schema: Schema) -> Any:
        if isinstance(value, list | dict):
            value = _TimedList(value) if isinstance(value, list) else _TimedDict(value)
        return unevaluated(validator, expected, value, schema)

    return keyword


def _skipping_valid_items(items: Keyword, draft: type[Validator]) -> Keyword:
    def keyword(validator: Any, expected: Any, value: Any, schema: Schema) -> Any:
        is_long = type(value) is list and len(value) >= LONG_ARRAY and "prefixItems" not in schema
        if not (is_long and (is_valid := _quick_check(expected, draft))):
            return items(validator, expected, value, schema)
        return (
            error
            for index, item in enumerate(value)
            if not (is_valid(item) and check_time())
            for error in validator.descend(item, expected, path=index)
        )

    return keyword


def _quick_check(schema: object, draft: type[Validator]) -> Callable[[Any], bool] | None:
    """None for a schema whose work may multiply, or in which an error may mean success."""
    import jsonschema_rs  # Slow to import, and most arguments have no long array.

    unfit = {"$ref", "not", "if", "oneOf", "maxContains"}
    if not isinstance(schema, dict) or any(node.keys() & unfit for node in walk(schema)):
        return None
    try:
        return jsonschema_rs.validator_for(
            {**schema, "$schema": draft.ID_OF(draft.META_SCHEMA)},  # type: ignore[attr-defined]
            validate_formats=False,
            keywords={name: _for_rust(rule) for name, rule in RULES.items()},
            offline=True,
        ).is_valid
    except ValueError:  # It does not know draft 3.
        return None


@cache
def _for_rust(rule: Rule) -> type[Any]:
    class RustKeyword:
        def __init__(self, schema: Schema, expected: Any, path: object) -> None:
            self._expected = expected

        def validate(self, value: Any) -> None:
            # It takes any exception for a complaint, and would go on to the next slow match.
            check_time()
            if complaint := rule(self._expected, value):
                raise ValueError(complaint)

    return RustKeyword

"""What a schema expects at each place in the arguments. Enough to convert by, not to validate."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from .patterns import is_foreign, is_readable, matches
from .rewriting import KINDS, Schema, allows, alternatives, argument_names, conditional

HINT = "toolrelay:hint"
"""A keyword for the Python type behind a schema, where it matters. It is never published."""
EXACT, MOMENT, TIME_OF_DAY = "exact", "moment", "time of day"

_NEVER_EMPTY = (
    *("date", "date-time", "time", "duration", "email", "uri", "url", "hostname"),
    *("ipv4", "ipv6", "ipvanyaddress", "uuid", "uuid1", "uuid4", "uuid7"),
    *("path", "file-path", "directory-path"),
)
_MAX_REMEMBERED = 64
_MAX_REMEMBERED_CHARS = 2000


class Members(NamedTuple):
    """What is expected of an object that has certain keys."""

    places: dict[str, "Place"]
    unknown: list[str]
    optional: set[str]
    listed: list[str]


class Place:
    """The shapes that one value may take. It remembers what it works out, for the next value."""

    def __init__(self, shapes: list[Schema], root: Schema, known: dict[Any, "Place"]) -> None:
        self._root, self._known = root, known
        self._shapes = {
            kind: [shape for shape in shapes if allows(shape, kind)] for kind in KINDS.values()
        }
        self.kinds = {kind for kind, fitting in self._shapes.items() if fitting}
        self._members: dict[tuple[str, ...], Members] = {}
        self._leading = max((len(_items(shape)[0]) for shape in self._shapes["array"]), default=0)
        self._items: dict[int, Place] = {}
        # For a number with a fraction, and for digits: the hint of every shape that could take it.
        self.number_hints = {shape.get(HINT) for shape in self._shapes["number"]}
        self.digit_hints = {
            shape.get(HINT) for kind in ("string", "integer") for shape in self._shapes[kind]
        }

    @classmethod
    def of_arguments(cls, schema: Schema) -> "Place":
        return cls(top_shapes(schema), schema, {})

    def means_not_given(self, blank: str | None) -> bool:
        """Models send null or "" for what they leave out. It means that if it is invalid here."""
        return "null" not in self.kinds if blank is None else self._refuses_empty_text

    @cached_property
    def _refuses_empty_text(self) -> bool:
        return not any(map(_allows_empty_text, self._shapes["string"]))

    def item(self, index: int) -> "Place":
        index = min(index, self._leading)
        if index not in self._items:
            self._items[index] = self._inner(
                leading[index] if index < len(leading) else rest
                for leading, rest in map(_items, self._shapes["array"] or [{}])
            )
        return self._items[index]

    def members(self, keys: tuple[str, ...]) -> Members:
        if (found := self._members.get(keys)) is None:
            found = self._find_members(keys)
            # A tool's places last as long as its worker, and a model chooses the keys.
            if sum(map(len, keys)) <= _MAX_REMEMBERED_CHARS:
                if len(self._members) >= _MAX_REMEMBERED:
                    self._members.clear()
                self._members[keys] = found
        return found

    def _find_members(self, keys: tuple[str, ...]) -> Members:
        """Go by the shapes that have a place for the most keys."""
        shapes = self._shapes["object"] or [{}]
        strays = [[key for key in keys if member(shape, key) is False] for shape in shapes]
        unknown = min(strays, key=len)
        shapes = [shape for shape, found in zip(shapes, strays, strict=True) if found == unknown]
        dropped = set(unknown)
        places = {
            key: self._inner(member(shape, key) for shape in shapes)
            for key in keys
            if key not in dropped
        }
        optional = {
            key
            for shape in shapes
            for key in keys
            if key in shape.get("properties", ()) and key not in _required(shape)
        }
        return Members(places, unknown, optional, list(shapes[0].get("properties", ())))

    def _inner(self, schemas: Iterable[Schema | bool]) -> "Place":
        # By identity, so that the shapes of a recursive union do not multiply at each level.
        distinct = {id(schema): schema for schema in schemas}
        if (key := tuple(distinct)) not in self._known:
            shapes = [shape for one in distinct.values() for shape in alternatives(one, self._root)]
            self._known[key] = Place(shapes, self._root, self._known)
        return self._known[key]


def top_shapes(schema: Schema) -> list[Schema]:
    """Unlike in plain JSON Schema, an argument that is not listed must be allowed explicitly."""
    shapes = alternatives(schema, schema)
    if any(shape.get("unevaluatedProperties", False) is not False for shape in shapes):
        return shapes
    listed = dict.fromkeys(argument_names(schema), True)
    sometimes = conditional(schema, schema)
    return [
        {
            "additionalProperties": False,
            **shape,
            "properties": {
                **listed,
                **{name: it for name, it in sometimes.items() if _is_left_open(shape, name)},
                **shape.get("properties", {}),
            },
        }
        for shape in shapes
    ]


def _allows_empty_text(shape: Schema) -> bool:
    pattern = shape.get("pattern", "")
    return not (
        (shape.get("format") in _NEVER_EMPTY and shape.get("default") != "")
        or shape.get("minLength")
        or shape.get(HINT) == EXACT
        or "" not in shape.get("enum", [shape.get("const", "")])
        or (pattern and is_readable(pattern) and not matches(pattern, ""))
    )


def _is_left_open(shape: Schema, name: str) -> bool:
    """Whether the shape says nothing about this name, not even by `additionalProperties`."""
    return member({"additionalProperties": None, **shape}, name) is None


def member(shape: Schema, key: str) -> Any:
    """The schema of an object's value under this key."""
    if key in shape.get("properties", ()):
        return shape["properties"][key]
    for pattern, schema in shape.get("patternProperties", {}).items():
        if is_foreign(pattern):
            return True
        if matches(pattern, key):
            return schema
    return shape.get("additionalProperties", True)


def _required(shape: Schema) -> list[str]:
    required = shape.get("required")
    return required if isinstance(required, list) else []  # Draft 3 has a boolean here.


def _items(shape: Schema) -> tuple[list[Any], Any]:
    """The schemas of an array's first items, and that of the rest."""
    rest = shape.get("items", True)
    if isinstance(rest, list):  # Before draft 2020-12, this was how to write a tuple.
        return rest, shape.get("additionalItems", True)
    return shape.get("prefixItems", []), rest

"""A run's `output_schema`: checking the schema itself, and holding an answer against it."""

import re
from typing import Any

from ..text import shorten
from .budget import TooSlow, seconds_for, time_limit
from .parsing import parse
from .patterns import without_foreign_patterns
from .rewriting import Schema, UnusableSchema, resolve, walk

_MAX_PROBLEMS = 5
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def flaw_in_schema(schema: Schema) -> str | None:
    from jsonschema.exceptions import SchemaError

    from .keywords import draft_of

    try:
        pending, followed = [schema], {"#"}
        while pending:  # A reference may lead to a part that no keyword does.
            draft_of(schema).check_schema(without_foreign_patterns(part := pending.pop()))
            for node in walk(part):
                if node.keys() & {"$dynamicRef", "$recursiveRef"} or (
                    node is not schema and node.keys() & {"$id", "id"}
                ):
                    return 'It may refer to its own parts only as "$ref": "#/$defs/NAME".'
                if (reference := node.get("$ref", "#")) not in followed:
                    followed.add(reference)
                    pending.append(resolve(reference, schema))
        _problems(schema, None, seconds=1)
    except SchemaError as error:
        return f"It is not a JSON Schema: at {error.json_path}, {shorten(error.message, 200)}."
    except UnusableSchema as error:
        return f"It cannot be used: {error}"
    except (TypeError, AttributeError):
        return "It is not a JSON Schema."
    except (RecursionError, TooSlow):
        return "It has a $ref that leads back to itself, or too many choices to check."
    return None


def read_answer(schema: Schema, text: str) -> tuple[str, list[str]]:
    """The answer's JSON, without a code fence around it, and what is wrong with it."""
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    try:
        value = parse(text, depth=0)
    except ValueError as error:
        return text, [f"it is not one JSON value with nothing around it ({error})"]
    try:
        return text, _problems(schema, value, seconds_for(text))
    except (RecursionError, TooSlow):
        return text, ["it takes too long to check"]


def _problems(schema: Schema, value: Any, seconds: float) -> list[str]:
    from .keywords import find_errors

    with time_limit(seconds):
        errors = list(find_errors(without_foreign_patterns(schema), value))
    # A message starts with the value, and a long one would crowd out the reason.
    return [
        shorten(f"at {error.json_path}, {error.message.replace(shown, shorten(shown, 60), 1)}", 300)
        for error in errors[:_MAX_PROBLEMS]
        for shown in [repr(error.instance)]
    ]

"""A run's `output_schema`: checking the schema itself, and holding an answer against it."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from ..text import shorten
from .budget import TooSlow, seconds_for, time_limit
from .parsing import parse
from .patterns import is_readable, without_foreign_patterns
from .problems import MAX_PROBLEMS, message_of
from .rewriting import Schema, UnusableSchema, resolve, walk

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_END_OF_THINKING = re.compile(
    r"[<\[◁]/(?:\w+:)?(?:think|thinking|thought|reasoning)[>\]▷]", re.IGNORECASE
)
_MAX_THOUGHTS = 8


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
                for pattern in (node.get("pattern", ""), *node.get("patternProperties", ())):
                    if not is_readable(pattern):
                        quoted = shorten(pattern, 200)
                        return f"Its pattern {quoted!r} is neither Python's nor JavaScript's."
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
    """The answer's JSON, without reasoning before it or a code fence, and what is wrong with it."""
    try:
        text, value = _json_in(text)
    except ValueError as error:
        return text, [f"it is not one JSON value with nothing around it ({error})"]
    try:
        return text, _problems(schema, value, seconds_for(text))
    except (RecursionError, TooSlow):
        return text, ["it takes too long to check"]


def _json_in(text: str) -> tuple[str, Any]:
    """Only the closing tag marks reasoning: some servers put the opening one in the prompt."""
    ends = [tag.end() for tag in islice(_END_OF_THINKING.finditer(text), _MAX_THOUGHTS)]
    *earlier, last = (0, *ends)
    for start in earlier:  # The tag may be inside one of the answer's strings.
        with suppress(ValueError):
            return _parsed(text[start:])
    return _parsed(text[last:])


def _parsed(text: str) -> tuple[str, Any]:
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    return text, parse(text, depth=0)


def _problems(schema: Schema, value: Any, seconds: float) -> list[str]:
    from .keywords import find_errors

    with time_limit(seconds):
        errors = list(find_errors(schema, value))
    return [shorten(f"at {e.json_path}, {message_of(e)}", 300) for e in errors[:MAX_PROBLEMS]]

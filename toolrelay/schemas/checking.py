"""Validating a model's arguments against a JSON Schema."""

from contextlib import suppress
from typing import Any

from .budget import OutOfTime, TooSlow, seconds_for, time_limit
from .converting import read_arguments
from .patterns import without_foreign_patterns
from .problems import Problem, message_of, refusal
from .rewriting import Schema
from .shapes import Place

SCREENING_SECONDS = 0.1


def check_arguments(schema: Schema, arguments: str) -> dict[str, Any]:
    """The arguments, converted where that loses nothing. Raises `InvalidArguments`."""
    try:
        return _check(schema, arguments, seconds_for(arguments))
    except OutOfTime as error:
        raise refusal([Problem((), str(error))]) from None


def screen_arguments(schema: Schema, arguments: str) -> None:
    """For an orchestrator: raise `InvalidArguments` for what a short check finds.

    Arguments that need longer pass, because the worker validates them before the tool runs. Only
    the worker knows the dialect of a pattern that is not Python's.
    """
    with suppress(OutOfTime):
        _check(without_foreign_patterns(schema), arguments, SCREENING_SECONDS)


def _check(schema: Schema, arguments: str, seconds: float) -> dict[str, Any]:
    # Slow to import, and a worker whose tools are all annotated never needs them.
    from jsonschema.exceptions import best_match

    from .keywords import find_errors

    problems: list[Problem] = []
    try:
        with time_limit(seconds):
            values, problems = read_arguments(Place.of_arguments(schema), arguments)
            for error in find_errors(schema, values):
                problems.append(_problem(best_match([error]) or error))
    except OutOfTime:
        if not problems:
            raise
    except TooSlow as error:
        problems.append(Problem((), str(error)))
    if problems:
        raise refusal(problems)
    return values


def _problem(error: Any) -> Problem:
    return Problem(tuple(error.absolute_path), message_of(error))

"""Parameters that are described by a function's annotations, and validated by pydantic."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import NoneType
from typing import Any, cast, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ...errors import ToolDefinitionError
from ...jsontext import to_bytes
from ...schemas.budget import TooSlow, seconds_for, time_limit
from ...schemas.converting import read_arguments
from ...schemas.problems import Problem, refusal
from ...schemas.rewriting import Schema, walk
from ...schemas.shapes import Place
from .arguments import Arguments
from .canonical import STEADY_FACTORIES, UnusableNumber, canonical
from .core import TIME_CHECK, bounded_validator
from .models import Fields, field_of, make_model, without_hints
from .signature import Signature

MAX_ERRORS_TO_READ = 100_000


class AnnotatedParameters:
    """The parameters of a tool that has no `parameters=`.

    Attributes:
        schema: What the model may send.
        versioned_schema: What the tool's version is made from. It has the bound values too.
        fixed: The JSON form of the values that `functools.partial` has bound.
        unsteady: The arguments whose default may differ from one call to the next.
    """

    def __init__(self, signature: Signature, descriptions: Mapping[str, str]) -> None:
        every = _fields(signature)
        fields = {name: field for name, field in every.items() if name not in signature.bound}
        model, self._hinted = make_model(fields)
        self._place = Place.of_arguments(self._hinted)
        self._attributes = dict(zip(fields, model.model_fields, strict=True))
        self._validator = bounded_validator(model, recursive="$defs" in self._hinted)
        self.schema = _published(model, self._hinted, fields, descriptions)
        self.unsteady = {
            str(field.validation_alias)
            for field in model.model_fields.values()
            if field.default_factory not in STEADY_FACTORIES
        }
        # "forbid" reaches every nested model, also one that asks for extra fields.
        self._forbid_extra = not any(
            "properties" in node and node["additionalProperties"] is not False
            for node in walk(self.schema)
        )

        # Bound values count for the version and for dedupe keys, as they always have.
        self.versioned_schema = self.schema
        self.fixed: dict[str, Any] = {}
        if every.keys() != fields.keys():
            model, hinted = make_model(every)
            self.versioned_schema = _published(model, hinted, every, descriptions)
        self._order = [str(field.validation_alias) for field in model.model_fields.values()]
        for name, key in zip(every, self._order, strict=True):
            if name in signature.bound:
                with suppress(ValueError):
                    self.fixed[key] = canonical(signature.bound[name])

    def validate(self, arguments: str) -> Arguments:
        try:
            with time_limit(seconds_for(arguments)):
                given, problems = read_arguments(self._place, arguments)
                parsed = self._validator.validate_json(
                    to_bytes(given), extra="forbid" if self._forbid_extra else None
                )
        except ValidationError as invalid:
            raise refusal([*problems, *_problems(invalid, given)]) from None
        except TooSlow as error:
            raise refusal([Problem((), str(error))]) from None
        if problems:
            raise refusal(problems)
        try:
            values = {**canonical(parsed, given), **self.fixed}
        except UnusableNumber as error:
            raise refusal([Problem((), str(error))]) from None
        kwargs = {name: getattr(parsed, attribute) for name, attribute in self._attributes.items()}
        return Arguments(
            kwargs, {key: values[key] for key in self._order if key in values} | values
        )


def _fields(signature: Signature) -> Fields:
    """A bound parameter may be of any type, such as a client's, and is then left out."""
    fields = {}
    for item in signature.parameters:
        try:
            field = field_of(signature, item)
            if item.name in signature.bound:
                make_model({item.name: field})
        except ToolDefinitionError:
            if item.name not in signature.bound:
                raise
        else:
            fields[item.name] = field
    return fields


def _published(
    model: type[BaseModel], hinted: Schema, fields: Fields, descriptions: Mapping[str, str]
) -> Schema:
    schema = without_hints(hinted)
    for name, field in zip(fields, model.model_fields.values(), strict=True):
        # What is said of this parameter comes before what is said of its type.
        said = field.description or _note(field.metadata) or descriptions.get(name)
        if not said and NoneType in (choices := get_args(field.annotation)) and len(choices) == 2:
            said = _note(item for each in choices for item in getattr(each, "__metadata__", ()))
        if said and (key := str(field.validation_alias)) in schema["properties"]:
            schema["properties"][key]["description"] = said
    return schema


def _note(metadata: Iterable[object]) -> str | None:
    return next((item for item in metadata if isinstance(item, str)), None)


def _problems(invalid: ValidationError, given: Any) -> list[Problem]:
    if invalid.error_count() > MAX_ERRORS_TO_READ:  # pydantic gives all of them or none.
        return [Problem((), "too many values are wrong to list them; compare with the schema")]
    errors = invalid.errors(include_url=False, include_context=False, include_input=False)
    errors = [error for error in errors if error["type"] != TIME_CHECK]
    return [_problem(error, given) for error in errors[:50]]


def _problem(error: ErrorDetails, given: Any) -> Problem:
    """Keep the steps of the location that are in the JSON: pydantic adds its own for unions."""
    location: list[str | int] = []
    for position, step in enumerate(error["loc"], 1):
        if isinstance(given, dict | list) and step in (
            given if isinstance(given, dict) else range(len(given))
        ):
            given = cast(Any, given)[step]
        elif not (error["type"].startswith("missing") and position == len(error["loc"])):
            continue
        location.append(step)
    return Problem(location, error["msg"].removeprefix("Value error, "))

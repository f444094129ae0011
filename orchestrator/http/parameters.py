"""Parameters that several routes take."""

import re
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

from fastapi import Path, Query
from pydantic import AfterValidator, BeforeValidator
from pydantic_core import PydanticCustomError

from toolrelay import records

from ..service.requests.inputs import MAX_NAME_CHARS

MAX_REVISION = 2**31 - 1
MAX_ANSWER_CHARS = 20_000

Segment = Annotated[str, Path(max_length=MAX_NAME_CHARS)]
Filter = Annotated[str | None, Query(min_length=1, max_length=MAX_NAME_CHARS)]
Limit = Annotated[int, Query(ge=1, le=200)]
Moment = Annotated[
    datetime | None,
    Query(description="Without a zone, UTC."),
    # A `+` that was typed into a URL arrives as a space.
    BeforeValidator(lambda sent: re.sub(r"(:[\d.]+) (\d\d:?\d\d)$", r"\1+\2", sent[:64])),
    AfterValidator(lambda moment: moment and moment.replace(tzinfo=moment.tzinfo or UTC)),
]
Format = Annotated[records.Format, Query(description="OpenAI's Chat Completions or Responses API.")]


def one_of(statuses: type[StrEnum]) -> AfterValidator:
    """The enums take any text, for the sake of older clients. A filter must not."""

    def check(status: StrEnum | None) -> StrEnum | None:
        if status is not None and status not in list(statuses):
            raise PydanticCustomError("enum", f"Must be one of {', '.join(statuses)}.")
        return status

    return AfterValidator(check)


def _ours(cursor: str | None) -> str | None:
    if cursor is not None and not re.fullmatch(r"[0-9]{16}", cursor):
        raise PydanticCustomError(
            "cursor", "Must be the `next` of an earlier page, as it was given."
        )
    return cursor


Cursor = Annotated[
    str | None, Query(description="The `next` of the page before."), AfterValidator(_ours)
]


Iteration = Annotated[int, Path(ge=1, le=10**6, description="A turn, counted from 1.")]

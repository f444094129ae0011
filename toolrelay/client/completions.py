"""Completing deferred calls and answering questions, described once for both clients."""

from collections.abc import Sequence
from typing import Any

from pydantic import RootModel

from ..records import Call, FileInfo
from .link import Link, Operation
from .routes import call_path

_NULL = RootModel[None](None)
"""Is sent as null, where None would be left out."""


def complete(
    link: Link,
    call_id: str | Call,
    result: Any = None,
    *,
    files: Sequence[str | FileInfo] | None = None,
    error: str | None = None,
    happened: bool | None = None,
) -> Operation[Call]:
    """End a deferred call with its job's result, or with an `error`. The first report wins.

    Args:
        files: Uploads that belong to the result.
        happened: Required with `error`: whether the job had any effect.
    """
    return link.post(
        Call,
        call_path(call_id, "complete"),
        result=_NULL if result is None and error is None else result,
        files=files and [file.id if isinstance(file, FileInfo) else file for file in files],
        error=error,
        happened=happened,
    )


def answer(
    link: Link, call_id: str | Call, answer: str, *, person: str | None = None
) -> Operation[Call]:
    """Answer a call's question. Raises `APIError` with status 409 if it has had another answer."""
    return link.post(Call, call_path(call_id, "answer"), answer=answer, person=person)

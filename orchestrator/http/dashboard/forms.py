"""Reading what people type, and sending them on afterwards."""

import re
from typing import Annotated

from fastapi import Form, Query, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from ...service.errors import InvalidRequest
from ...service.requests.inputs import MAX_NAME_CHARS, RunRequest
from ..bodies import json_object
from ..parameters import MAX_ANSWER_CHARS, MAX_REVISION

Text = Annotated[str, Form()]
Remark = Annotated[str, Form(max_length=2000)]
LongText = Annotated[str, Form(max_length=MAX_ANSWER_CHARS)]
Person = Annotated[str, Form(max_length=MAX_NAME_CHARS)]
ModelName = Person
Revision = Annotated[int | None, Form(ge=0, le=MAX_REVISION)]
Filter = Annotated[str, Query(max_length=MAX_NAME_CHARS)]
"""Empty for no filter, as a form sends a blank field."""

# Browsers read `//host` and `/\host` as another site, and drop tabs and newlines first.
_LOCAL_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


def redirect(address: str) -> Response:
    """Go to another page of this site, or to its first page if the address leads elsewhere."""
    return RedirectResponse(address if _LOCAL_ADDRESS.fullmatch(address) else "/", 303)


def read_run_form(input: str, tools: list[str], context: str, model: str) -> RunRequest:
    if not input.strip():
        raise InvalidRequest("input", "Write a question or a task for the model.")
    try:
        return RunRequest(
            input=input.replace("\r\n", "\n"),
            tools=tools,
            context=json_object("context", context) if context.strip() else {},
            model=model.strip() or None,
        )
    except ValidationError as invalid:
        errors = [{**error, "loc": ("body", *error["loc"])} for error in invalid.errors()]
        raise RequestValidationError(errors) from None

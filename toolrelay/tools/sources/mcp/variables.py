"""`${NAME}` from the environment, filled in at the start, and `${secrets.NAME}`, for each call."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from ....errors import ToolDefinitionError
from ...errors import Failure

_PLACE = re.compile(r"\$\{([^{}]*)\}")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-(.*))?", re.DOTALL)
_OF_EDITORS: dict[str, Callable[[], object]] = {
    **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), Path.cwd),
    **dict.fromkeys(("pathSeparator", "/"), lambda: os.sep),
    "workspaceFolderBasename": lambda: Path.cwd().name,
    "userHome": Path.home,
}


class Secret(NamedTuple):
    name: str


Template = tuple[str | Secret, ...]


def read_template(field: str, text: object) -> Template:
    """No error quotes a value, which may be a token."""
    if not isinstance(text, str) or "\0" in text:
        raise ToolDefinitionError(f"{field} must be text.")
    parts = _PLACE.split(text)
    return tuple(_look_up(field, part) if index % 2 else part for index, part in enumerate(parts))


def read_text(field: str, text: object) -> str:
    template = read_template(field, text)
    if has_secret(template):
        raise ToolDefinitionError(
            f"{field} cannot hold a run's secret. Only headers and env can, since they stay out "
            "of logs and of the list of processes."
        )
    return fill(template, {})


def has_secret(template: Template) -> bool:
    return any(isinstance(part, Secret) for part in template)


def fill(template: Template, secrets: Mapping[str, str]) -> str:
    for part in template:
        if isinstance(part, Secret) and not secrets.get(part.name):
            raise unusable_secret("missing_secret", f"The run's secrets have no {part.name}.")
    return "".join(secrets[part.name] if isinstance(part, Secret) else part for part in template)


def unusable_secret(error_type: str, message: str) -> Failure:
    told = "The tool cannot be used in this conversation. Nothing was done."
    return Failure(error_type, message, for_model=told, harmless=True)


def _look_up(field: str, place: str) -> str | Secret:
    if place.startswith("secrets.") and place != "secrets.":
        return Secret(place.removeprefix("secrets."))
    if place in _OF_EDITORS:
        return str(_OF_EDITORS[place]())
    if not (found := _VARIABLE.fullmatch(place)):
        raise ToolDefinitionError(
            f"{field} has a ${{...}} that toolrelay cannot fill in. Write ${{NAME}} for an "
            "environment variable, or ${secrets.NAME} for a run's secret."
        )
    name, default = found.groups()
    value = os.environ.get(name) if default is None else os.environ.get(name) or default
    if value is None:
        raise ToolDefinitionError(f"{field} needs the environment variable {name}: set it.")
    return value

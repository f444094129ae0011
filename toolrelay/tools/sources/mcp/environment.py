"""A server's variables as people write them in a file, in the habits of shells and of editors.

Each becomes the `${NAME}` of `variables`, or its value.

- `${NAME}` and `${env:NAME}` also find the server's own `env` and `envFile`.
- A value that is all `%NAME%` is that variable.
- `${input:api-key}` is `INPUT_API_KEY`, or else that input's `default`.
- `~` and `${userHome}` are the home folder, and `${workspaceFolder}` is the worker's.
- `envFile` is relative to the file, or to the project if the file is in `.vscode` or `.cursor`. Its
  `TOOLRELAY_` settings are not passed on.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....config.envfile import variables_in
from ....errors import ToolDefinitionError, ToolrelayError
from .variables import read_text

_PLACE = re.compile(
    r"\$\{input:(?P<input>[^{}]+)\}|\$\{(?:env:)?(?P<braced>\w+)\}|\$\{[^{}]*\}|"
    r"(?<![\w$])\$(?P<bare>[A-Za-z_]\w*)|^%(?P<windows>[A-Z_][A-Z\d_]*)%$|\{env:(?P<other>\w+)\}",
    re.ASCII,
)
_HOME = re.compile(r"^(--?[\w-]+=)?~(?=/|$)")
_EDITORS_FOLDERS = (".vscode", ".cursor")


class Environment:
    """That of one server."""

    def __init__(self, entry: Mapping[str, Any], inputs: object, folder: Path) -> None:
        self._defaults = {
            str(each.get("id")): str(each["default"])
            for each in (inputs if isinstance(inputs, list) else ())
            if isinstance(each, dict) and each.get("default") is not None
        }
        self.own: dict[str, Any] = {}
        """Its `envFile` and its `env`. They also fill in what the worker's environment lacks."""
        if "envFile" in entry:
            project = folder.parent if folder.name in _EDITORS_FOLDERS else folder
            self._read(project / read_text("envFile", self.fill(entry["envFile"])))

    def add(self, env: Mapping[str, object]) -> None:
        for name, value in env.items():
            self.own[name] = self.fill(value)

    def fill(self, value: object, *, is_argument: bool = False) -> Any:
        """An argument with a space may be a script, whose `$NAME` is for its own shell."""
        if not isinstance(value, str):
            return value
        is_script = is_argument and any(map(str.isspace, value))
        text = _PLACE.sub(lambda found: self._fill(found, is_script), value)
        return _HOME.sub(r"\1${userHome}", text)

    def _read(self, path: Path) -> None:
        try:
            variables = variables_in(path)
        except ToolrelayError as error:
            raise ToolDefinitionError(f"envFile: {error}") from None
        for name, value in variables.items():
            self.own[name] = _PLACE.sub(lambda found: self._fill(found, True), value)

    def _fill(self, found: re.Match[str], only_braced: bool) -> str:
        if found["input"]:
            return self._input(found["input"])
        name = found[found.lastgroup] if found.lastgroup else None
        if name is None or (only_braced and not found["braced"]):
            return found[0]
        if name not in os.environ and isinstance(self.own.get(name), str):
            return str(self.own[name])
        # A password may have a $ too. But a name in capitals, as the last word, is surely meant.
        is_meant = name.isupper() and found.string.rpartition(" ")[2] == found[0]
        return f"${{{name}}}" if name in os.environ or is_meant or found["other"] else found[0]

    def _input(self, key: str) -> str:
        """An editor would ask its user."""
        name = "INPUT_" + re.sub(r"\W", "_", key, flags=re.ASCII).upper()
        if name not in os.environ and (own := self.own.get(name, self._defaults.get(key))):
            return str(own)
        return f"${{{name}}}"

"""Builds toolrelay-client from the same files as toolrelay."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FILES = (
    *("__init__.py", "py.typed", "errors.py", "spelling.py", "client/*.py", "net/*.py"),
    *("records/*.py", "config/__init__.py", "config/envfile.py", "config/textfiles.py"),
    *("telemetry/__init__.py", "telemetry/tracing.py"),
)
# The modules of records/ that no client uses. Some import what this package does not have.
SERVER_ONLY = {
    *("costs.py", "filters.py", "ids.py", "moves.py", "outcome.py", "repeat_keys.py"),
    *("timeline.py", "visibility.py"),
}


class TakeFromToolrelay(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if Path(self.root, "toolrelay").is_dir():  # An sdist has them already.
            return
        repository = Path(self.root).parent
        for pattern in FILES:
            for path in repository.glob(f"toolrelay/{pattern}"):
                if not (path.parent.name == "records" and path.name in SERVER_ONLY):
                    build_data["force_include"][str(path)] = str(path.relative_to(repository))

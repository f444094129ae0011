"""How files pass between a worker and its tool's code, which never talks to the store."""

from dataclasses import dataclass
from pathlib import Path

from ..records import FileInfo
from .names import Owner


@dataclass(slots=True, kw_only=True)
class Workspace:
    """One attempt's directory on the worker's disk, which is made only if it is needed."""

    owner: Owner
    directory: str
    given: dict[str, FileInfo]
    """The run's own files that the call's arguments name."""
    has_store: bool
    max_file_bytes: int

    def place(self, file: FileInfo) -> Path:
        return Path(self.directory, file.id, file.name)

    def make_place(self, file: FileInfo) -> Path:
        place = self.place(file)
        place.parents[2].mkdir(mode=0o700, exist_ok=True)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

"""A file that was uploaded, or that a tool returned."""

import re
import unicodedata
from collections.abc import Sequence

from pydantic import BaseModel, Field

from .transcript import Message

FILES_HEADING = "Files, which tools take by id:"
_MAX_NAME_BYTES = 200


class FileInfo(BaseModel):
    """What is known of a file, without its contents."""

    id: str
    name: str
    media_type: str
    size: int = Field(description="In bytes.")
    customer: str | None = Field(default=None, description="Given only by the routes for files.")

    def as_result(self) -> dict[str, object]:
        """What stands for the file in a tool's result."""
        return self.model_dump(exclude={"customer"})

    def __str__(self) -> str:
        return f"{self.id} ({self.name}, {self.media_type}, {self.size:,} bytes)"


def with_file_list(files: Sequence[FileInfo], messages: list[Message]) -> list[Message]:
    """The messages with a list of the files, where a continuation will have it too."""
    text = "\n".join([FILES_HEADING, *(f"- {file}" for file in files)])
    match messages:
        case [*earlier, {"role": "user", "content": str(said)} as last]:
            return [*earlier, {**last, "content": f"{said}\n\n{text}"}]
        case [*earlier, {"role": "user", "content": list(parts)} as last]:
            return [*earlier, {**last, "content": [*parts, {"type": "text", "text": text}]}]
    return [*messages, {"role": "user", "content": text}]


def safe_name(given: str) -> str:
    """The last part of a path, as one short line that can be saved on any system."""
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", given[-4096:]))[-1]
    name = "".join(c if c.isprintable() and c not in '<>:"|?*' else "_" for c in last).strip(" .")
    stem, dot, suffix = name.rpartition(".")
    if not dot or len(suffix) > 16:
        stem, dot, suffix = name, "", ""
    room = _MAX_NAME_BYTES - len(suffix.encode()) - 1
    return stem.encode()[:room].decode(errors="ignore") + dot + suffix or "file"

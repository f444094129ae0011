"""Files that tools take and return."""

import io
import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, Self

from pydantic_core import core_schema

from ..records import FileInfo
from ..records.files import safe_name
from ..store.media_types import (
    SHOWN_TO_MODELS,
    START_BYTES,
    check_media_type,
    guess_media_type,
    known_by_bytes,
)
from ..store.names import MAX_FILES, is_shown
from ..store.workspace import Workspace

_COPY_BYTES = 2**20


class File:
    """A file in a tool's result, or one that a tool takes as a parameter.

    The model is told its id and name, and passes the id to other tools.

    Its name is made safe, and cut to 200 bytes. One call's arguments, or one result, may have 100
    files, and a run inherits the newest 1,000. Validators and approval hooks run before a
    parameter's file is fetched, so they cannot read it.

    Args:
        content: Its bytes, or a `Path`. The path is opened at once, so it may then be deleted.
        name: By default the path's name.
        media_type: By default guessed from its first bytes and its name.
    """

    name: str
    media_type: str
    size: int
    _content: bytes | io.FileIO | None = None
    _path: Path | None = None
    _id: str | None = None
    _shown = False

    def __init__(
        self,
        content: bytes | bytearray | memoryview | os.PathLike[str],
        name: str | None = None,
        media_type: str | None = None,
    ) -> None:
        if isinstance(content, bytes | bytearray | memoryview):
            self._content = bytes(content)
            self.size = len(self._content)
        elif isinstance(content, os.PathLike):
            self._path = Path(content).absolute()
            if not stat.S_ISREG(self._path.stat().st_mode):
                raise ValueError(f"{self._path} is not a regular file.")
            self._content = io.FileIO(self._path)
            weakref.finalize(self, self._content.close)
            self.size = os.fstat(self._content.fileno()).st_size
        else:
            raise TypeError(
                f"{type(self).__name__} takes bytes or a Path, not {type(content).__name__}. "
                "For text, pass text.encode(). For a file's name, pass Path(name)."
            )
        self.name = safe_name(name or (self._path.name if self._path else "file"))
        if media_type is None:
            self.media_type = guess_media_type(self.name, self._start())
        else:
            self.media_type = check_media_type(media_type)

    @property
    def id(self) -> str | None:
        """None until a tool has returned it."""
        exchange = _current.get(None)
        info = exchange and exchange.returned.get(self)
        return info.id if info else self._id

    @property
    def path(self) -> Path:
        """Where it is on this machine. A parameter's copy is deleted when the call ends."""
        if self._path is None:
            folder = tempfile.mkdtemp(prefix="toolrelay-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self._path = Path(folder, self.name)
            self._path.write_bytes(self.read())
        elif self._content is None and not self._path.exists():
            raise FileNotFoundError(
                f"{self.name} is on this machine only while its tool runs. Validators and "
                "approval hooks can use its id, name, media_type and size."
            )
        return self._path

    def read(self) -> bytes:
        """All of its bytes. For a large file, open `path`."""
        if self._content is None:
            return self.path.read_bytes()
        return self._content if isinstance(self._content, bytes) else b"".join(self._chunks())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}, {self.media_type}, {self.size:,} bytes>"

    def __deepcopy__(self, _: object) -> Self:
        return self

    def _start(self) -> bytes:
        if isinstance(self._content, bytes):
            return self._content[:START_BYTES]
        with self._open() as source:
            return os.pread(source.fileno(), START_BYTES, 0)

    def _chunks(self) -> Iterator[bytes]:
        if isinstance(self._content, bytes):
            yield self._content
            return
        with self._open() as source:
            for start in range(0, self.size, _COPY_BYTES):
                wanted = min(_COPY_BYTES, self.size - start)
                if len(chunk := os.pread(source.fileno(), wanted, start)) < wanted:
                    raise OSError(f"{self.name} became shorter after it was made a File.")
                yield chunk

    def _open(self) -> BinaryIO:
        if isinstance(self._content, io.FileIO):
            return io.FileIO(self._content.fileno(), closefd=False)
        return self.path.open("rb")

    @classmethod
    def _given(cls, info: FileInfo, path: Path) -> Self:
        file = cls.__new__(cls)
        file._id, file._path = info.id, path
        file.name, file.media_type, file.size = info.name, info.media_type, info.size
        return file

    @classmethod
    def _take(cls, file_id: str) -> Self:
        exchange = _current.get(None)
        if exchange is None or (info := exchange.workspace.given.get(file_id)) is None:
            raise ValueError("must be the id of one of this run's files, exactly as it was given")
        if cls is Image and not info.media_type.startswith("image/"):
            raise ValueError(f"must be an image, and that file is {info.media_type}")
        exchange.taken[file_id] = info
        return cls._given(info, exchange.workspace.place(info))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        return core_schema.json_or_python_schema(
            json_schema=core_schema.no_info_after_validator_function(
                cls._take, core_schema.str_schema()
            ),
            python_schema=core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(
                describe, when_used="json"
            ),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        what = "an image" if issubclass(cls, Image) else "a file"
        return {"type": "string", "pattern": "^file_", "description": f"The id of {what}."}


class Image(File):
    """A `File` that the model is shown, if it is a PNG, JPEG, GIF or WebP image.

    One request to a model has the newest 20, each up to 3.75 MB, and 16 MB in all. The model is
    told of the others.
    """

    def __init__(
        self,
        content: bytes | bytearray | memoryview | os.PathLike[str],
        name: str | None = None,
        media_type: str | None = None,
    ) -> None:
        super().__init__(content, name, media_type)
        if self._can_show() and not (name or self._path):
            self.name = f"image.{self.media_type.partition('/')[2]}"

    def _can_show(self) -> bool:
        """If so, it also gets the type that its bytes have."""
        with suppress(FileNotFoundError):  # A validator's parameter is not on this machine yet.
            if (kind := known_by_bytes(self._start()) or "") in SHOWN_TO_MODELS:
                self.media_type, self._shown = kind, True
        return self._shown


class Exchange:
    """The files that one step of an attempt takes from its workspace, and those that it returns."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.taken: dict[str, FileInfo] = {}
        self.returned: dict[File, FileInfo] = {}
        self.left_out: dict[File, str] = {}
        """The files of the result that there is no room for, each with the note in its place."""

    def __enter__(self) -> None:
        """pydantic validates and writes files inside this block, however deeply they are nested."""
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def add(self, file: File) -> FileInfo:
        if file not in self.returned:
            # A parameter that is returned as it is keeps its id, and is not stored again. But an
            # id says whether the model is shown its file, so an upload may need a copy.
            given = self.workspace.given.get(file._id or "")
            if given and isinstance(file, Image) and not is_shown(given.id) and file._can_show():
                given = None
            self.returned[file] = given or FileInfo(
                id=self.workspace.owner.new_file_id(shown=file._shown),
                name=safe_name(file.name),
                media_type=check_media_type(file.media_type),
                size=file.size,
            )
        return self.returned[file]

    def describe(self, file: File) -> dict[str, object] | str:
        if file not in self.returned and (why := self._why_no_room(file)):
            return self.left_out.setdefault(file, f"[Left out: the file {file.name}, {why}]")
        return self.add(file).as_result()

    def _why_no_room(self, file: File) -> str | None:
        workspace, limit = self.workspace, self.workspace.max_file_bytes
        if len(self.returned) >= MAX_FILES:
            return f"since a result may have only {MAX_FILES} files"
        given = workspace.given.get(file._id or "")
        if given and (is_shown(given.id) or not isinstance(file, Image)):
            return None  # It is not stored again.
        if file.size > limit:
            return f"which is over {limit:,} bytes"
        new = (info.size for info in self.returned.values() if info.id not in workspace.given)
        if not workspace.has_store and sum(new) + file.size > limit:
            return f"since a result's files may have only {limit:,} bytes in all"
        return None

    def copy_returned(self) -> None:
        """Put each new file where the worker will look for it. This blocks."""
        for file, info in self.returned.items():
            if info.id not in self.workspace.given:
                with self.workspace.make_place(info).open("wb") as target:
                    target.writelines(file._chunks())


_current: ContextVar[Exchange] = ContextVar("exchange")


def describe(value: object) -> dict[str, object] | str:
    """What stands for a file in JSON."""
    if not isinstance(value, File) or (exchange := _current.get(None)) is None:
        raise TypeError(f"A {type(value).__name__} has no JSON form.")
    return exchange.describe(value)

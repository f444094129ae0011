"""A store in a folder that every process can reach.

obstore's own does not call fsync, so a crash could leave a reference to an empty file.
"""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import SplitResult, unquote

from ..private import keep_private, require_writable
from .base import MARK, Store


class FolderStore(Store):
    outages = (OSError,)

    def __init__(self, url: SplitResult) -> None:
        path = unquote(url.path)
        self._root = Path(path[1:]).expanduser() if path.startswith("/~/") else Path(path)
        super().__init__(str(self._root))

    def _read_identity(self, *, create: bool) -> str | None:
        identity = super()._read_identity(create=create)
        if identity is not None:  # Only a folder that is a store. This shields all that is in it.
            keep_private(self._root)
        return identity

    def _inspect(self) -> str | None:
        require_writable(self._root)
        return super()._inspect()

    def _create_mark(self, identity: bytes) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        draft = _write_draft(self._root / MARK, identity)
        with suppress(FileExistsError):
            os.link(draft, self._root / MARK)
        draft.unlink()
        _sync(self._root)

    def _write(self, path: str, content: bytes | Path) -> None:
        (self._root / MARK).stat()
        target = self._root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        _write_draft(target, content).replace(target)
        for folder in Path(path).parents:
            _sync(self._root / folder)

    def _read(self, path: str, span: range | None) -> bytes | None:
        with suppress(FileNotFoundError), (self._root / path).open("rb") as file:
            file.seek(span.start if span else 0)
            return file.read(-1 if span is None else len(span))
        return None

    def _delete(self, folder: str) -> list[str]:
        (self._root / MARK).stat()
        names = []
        with suppress(FileNotFoundError):
            names = [path.name for path in (self._root / folder).iterdir()]
            shutil.rmtree(self._root / folder)
        return names


def _write_draft(target: Path, content: bytes | Path) -> Path:
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        if isinstance(content, Path):
            shutil.copyfile(content, draft)
        else:
            draft.write_bytes(content)
        _sync(draft)
    except OSError:
        draft.unlink(missing_ok=True)  # On a full disk, each further try would leave another.
        raise
    return draft


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

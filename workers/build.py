"""The name of the code that a worker runs."""

import hashlib
import os
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from toolrelay.errors import ToolrelayError

_NAME = re.compile(r"[A-Za-z0-9][\w.:@+-]{0,127}", re.ASCII)
_NOT_SOURCE = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
# A module may lie in a home directory, or among a million data files.
_MAX_ENTRIES = 20_000
_MAX_FILES = 3_000


def check_build(name: str) -> str:
    """A build's name goes into URLs, labels and commands."""
    if not _NAME.fullmatch(name):
        raise ToolrelayError(
            f"The build {name!r} is not usable: give --build or TOOLRELAY_BUILD up to 128 letters, "
            "digits and . _ - + : @, starting with a letter or a digit, such as a commit's id."
        )
    return name


def default_build(files: Iterable[Path]) -> str:
    """A digest of these files, and of the Python source under their folders, wherever those are.

    The folder of a module in a package is that of the whole package.
    """
    sources: dict[Path, str] = {}
    for file in sorted({file.resolve() for file in files}):
        root = _folder_of(file)
        is_alone = file.suffix != ".py" or _holds_libraries(root)
        for path in (file, *(() if is_alone else islice(_python_files(root), _MAX_FILES))):
            sources.setdefault(path, path.relative_to(root).as_posix())
    parts = []
    for path, name in sources.items():
        with suppress(OSError):
            parts.append(hashlib.sha256(os.fsencode(name) + b"\0" + path.read_bytes()).digest())
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:10]


def _folder_of(file: Path) -> Path:
    folder = file.parent
    while all((each / "__init__.py").is_file() for each in (folder, folder.parent)):
        if folder == folder.parent:
            break
        folder = folder.parent
    return folder


def _holds_libraries(folder: Path) -> bool:
    return folder.name in _NOT_SOURCE or str(folder) in (sys.prefix, sysconfig.get_path("stdlib"))


def _python_files(root: Path) -> Iterator[Path]:
    """The nearest first, and in the same order on every machine."""
    folders, seen = deque([root]), 0
    while folders and seen < _MAX_ENTRIES:
        with suppress(OSError), os.scandir(folders.popleft()) as listing:
            entries = sorted(islice(listing, _MAX_ENTRIES), key=lambda entry: entry.name)
            names = {entry.name for entry in entries}
            if names & {"pyvenv.cfg", "conda-meta"} and seen:  # An environment.
                continue
            seen += len(entries)
            for entry in entries:
                if not entry.name.removesuffix(".py").replace("-", "_").isidentifier():
                    continue
                if entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_SOURCE:
                    folders.append(Path(entry.path))
                elif entry.name.endswith(".py") and entry.is_file():
                    yield Path(entry.path)

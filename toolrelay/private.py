"""Who may use stored data: this process, and not the other users of its machine."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def keep_private(path: Path) -> None:
    """Close a file or folder that everyone can read, as the usual umask leaves it.

    Whoever may write to it keeps their access, since it was shared with them on purpose.
    """
    with suppress(OSError):  # It is missing, or another user's, or its filesystem has no modes.
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & stat.S_IRWXO and not mode & stat.S_IWOTH:
            path.chmod(mode & ~stat.S_IRWXO & ~(0 if mode & stat.S_IWGRP else stat.S_IRWXG))


def require_writable(path: Path) -> None:
    """Raises `OSError` unless this process could write to it or make it. It writes nothing."""
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if not os.access(nearest, os.W_OK) or not (nearest == path or nearest.is_dir()):
        raise PermissionError(f"this user cannot write to {nearest}")

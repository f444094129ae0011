"""Keeping stored data from the other users of a machine."""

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

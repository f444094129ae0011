"""Keeps prefork children from sharing what a module opened as it was imported.

Two children on one connection read each other's replies. So each finds it closed by the other
side, which a connection pool takes as its cue to open another. Two that read one open file move
each other's position in it, so each gets the file opened again.
"""

import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


class _Open(NamedTuple):
    descriptor: int
    inode: int
    """Tells it from a later use of the same descriptor."""
    kind: int


_connections: set[_Open] = set()
_files: set[_Open] = set()


@contextmanager
def noting_descriptors() -> Iterator[None]:
    before = _all_open()
    yield
    # A module may keep a copy of standard error, which under systemd is a socket.
    inherited = {each.inode for each in before if each.kind == stat.S_IFSOCK}
    for each in _all_open() - before:
        is_new_socket = each.kind == stat.S_IFSOCK and each.inode not in inherited
        if is_new_socket and _is_connection(each.descriptor):
            _connections.add(each)
        elif each.kind == stat.S_IFREG and _is_only_read(each.descriptor):
            _files.add(each)


def count_connections() -> int:
    return len(_connections)


def unshare() -> None:
    """Call this in the child. Each descriptor stays in use, since its owner will still close it."""
    still_open = _all_open() if _connections or _files else set()
    for descriptor, _, _ in _connections & still_open:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(os.get_blocking(descriptor))
            os.dup2(ours.fileno(), descriptor, inheritable=False)
    for descriptor, _, _ in _files & still_open:
        # Only Linux can open a file again by its descriptor.
        with suppress(OSError), Path(f"/proc/self/fd/{descriptor}").open("rb", 0) as own:
            own.seek(os.lseek(descriptor, 0, os.SEEK_CUR))
            os.dup2(own.fileno(), descriptor, inheritable=False)


def _all_open() -> set[_Open]:
    found = set()
    with suppress(FileNotFoundError):
        for path in Path("/dev/fd").iterdir():
            with suppress(OSError):
                status = os.fstat(descriptor := int(path.name))
                found.add(_Open(descriptor, status.st_ino, stat.S_IFMT(status.st_mode)))
    return found


def _is_only_read(descriptor: int) -> bool:
    """Writers must go on sharing their position, or they would write over each other."""
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def _is_connection(descriptor: int) -> bool:
    """Not a datagram socket, a listener, or a pair such as an event loop wakes itself with."""
    with suppress(OSError):
        blocking = os.get_blocking(descriptor)
        try:
            with socket.socket(fileno=os.dup(descriptor)) as copy:
                return copy.type == socket.SOCK_STREAM and bool(copy.getpeername())
        finally:
            os.set_blocking(descriptor, blocking)  # A default timeout changes it for both.
    return False

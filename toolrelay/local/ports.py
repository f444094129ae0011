"""Loopback ports for servers that another process will run."""

import socket
import sys

from toolrelay.errors import ToolrelayError

HOST = "127.0.0.1"


class ReservedPort:
    """A port that the kernel gives to no one else, before its server starts or while it is down.

    Linux lets a server bind beside a socket that is bound but not listening, if both set
    SO_REUSEADDR. macOS doesn't, but it hands ports out in turn, so a freed one stays free.
    """

    def __init__(self, number: int = 0) -> None:
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._holder.bind((HOST, number))
        except OSError as error:
            self.release()
            raise ToolrelayError(
                f"Port {number} can't be used ({error.strerror}). Choose another with --port."
            ) from None
        self.number: int = self._holder.getsockname()[1]
        if sys.platform != "linux":
            self.release()

    def release(self) -> None:
        self._holder.close()

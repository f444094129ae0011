"""The client that commands use."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..client import Client


def connect() -> "Client":
    """A client that gives up within a second or so, since a person is waiting."""
    from ..client import Client

    return Client(max_retries=2)

"""Where things are kept in the store.

A path is `SCOPE/OWNER/NAME`. The scope is a digest of a tenant and a customer, and the owner is a
run or an upload. A file's id spells its path, so finding a file takes no index.
"""

import re
import secrets
from typing import NamedTuple

from ..jsontext import digest

MAX_FILES = 100
"""In one request, one call's arguments or one result."""

# The letter is `u` for an upload, and for a result `f`, or `i` if the model is shown it.
FILE_ID = re.compile(r"file_([ufi])([0-9a-f]{16})([0-9a-f]{20})([0-9a-f]{8})")


class Owner(NamedTuple):
    tenant: str
    customer: str | None
    id: str
    """A run's id, or `upload_` and as many digits."""

    @classmethod
    def of_upload(cls, tenant: str, customer: str | None) -> "Owner":
        return cls(tenant, customer, f"upload_{secrets.token_hex(10)}")

    @property
    def folder(self) -> str:
        return f"{scope_of(self.tenant, self.customer)}/{self.id}"

    def new_file_id(self, *, shown: bool = False) -> str:
        kind, _, digits = self.id.partition("_")
        letter = "u" if kind == "upload" else "i" if shown else "f"
        return f"file_{letter}{scope_of(self.tenant, self.customer)}{digits}{secrets.token_hex(4)}"


def scope_of(tenant: str, customer: str | None) -> str:
    return digest(tenant, customer)[:16]


def path_of(file_id: str) -> str | None:
    """None for text that is no file's id."""
    if not (found := FILE_ID.fullmatch(file_id)):
        return None
    letter, scope, digits, name = found.groups()
    return f"{scope}/{'upload' if letter == 'u' else 'run'}_{digits}/{letter}{name}"


def folder_of(file_id: str) -> str:
    return (path_of(file_id) or "").rpartition("/")[0]


def is_shown(file_id: str) -> bool:
    """Whether a tool returned it as an `Image`, of a kind that models can see."""
    return file_id.startswith("file_i")

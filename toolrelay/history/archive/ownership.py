"""Which ledger the database belongs to.

The database remembers the id of the last journal entry that it took. If two ledgers shared it, the
entries of one would make it skip the other's, and usage and audit entries would be lost.
"""

import secrets

from sqlalchemy import Connection, select

from .restores import raise_mark
from .schema import read_meta, write_meta
from .tables import runs


def claim(connection: Connection, ledger: str, known: str | None, take_over: bool) -> str | None:
    """Give the database to this ledger, and return its id. None if it is another ledger's.

    `known` is the id under which this process used it until its Redis was emptied.
    """
    identity, owner = read_meta(connection, "id"), read_meta(connection, "ledger")
    if owner == ledger:
        return identity
    if identity != known and (owner or _has_been_used(connection)):
        if not take_over:
            return None
        identity = secrets.token_hex(16)  # Whatever is left of the old fleet then stops.
        write_meta(connection, "id", identity)
    write_meta(connection, "ledger", ledger)
    write_meta(connection, "journal_taken", "0-0")  # The new Redis's clock may be behind the old.
    if take_over or identity == known:  # Even an earlier release's runs are then caught up with.
        raise_mark(connection, 1)
    return identity


def _has_been_used(connection: Connection) -> bool:
    """Earlier releases recorded no owner."""
    has_runs = connection.scalar(select(runs.c.id).limit(1))
    return bool(has_runs or read_meta(connection, "journal_taken"))

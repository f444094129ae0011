"""The examples' SQLite file. Workers are separate processes, so a dict would not do."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_state_path

_SETUP = (
    """CREATE TABLE IF NOT EXISTS orders (
        id TEXT PRIMARY KEY, customer_id TEXT, item TEXT, total TEXT, status TEXT, reason TEXT
    )""",
    """INSERT OR IGNORE INTO orders VALUES
        ('ORD-1001', 'C-1', 'Wireless headphones', '$79.00', 'shipped', NULL),
        ('ORD-1002', 'C-1', 'Desk lamp', '$34.50', 'pending', NULL),
        ('ORD-2001', 'C-2', 'Espresso cups', '$22.00', 'pending', NULL)""",
    "CREATE TABLE IF NOT EXISTS alarms (key TEXT PRIMARY KEY, time TEXT, label TEXT)",
)


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    """Holds the write lock throughout, so that what was read is still true when it is changed."""
    path = Path(os.environ.get("TOOLRELAY_DEMO_DB") or user_state_path("toolrelay") / "demo.db")
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, timeout=30)) as db, db:
        db.row_factory = sqlite3.Row
        db.execute("BEGIN IMMEDIATE")
        for statement in _SETUP:
            db.execute(statement)
        yield db

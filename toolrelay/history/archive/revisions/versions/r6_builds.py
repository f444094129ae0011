"""Where each call's attempts ran, and the counts of attempts by worker and build."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text, text

revision = "6"
down_revision = "5"


def upgrade() -> None:
    for name, indexed in (("worker", ["worker"]), ("build", ["build"]), ("earlier", [])):
        op.add_column("toolrelay_calls", Column(name, Text))
        where = text(f"{name} IS NOT NULL")
        op.create_index(
            f"toolrelay_calls_by_{name}",
            "toolrelay_calls",
            [*indexed, "position"],
            postgresql_where=where,
            sqlite_where=where,
        )
    op.create_table(
        "toolrelay_attempt_counts",
        Column("span", Integer, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        *(Column(name, Text, primary_key=True) for name in ("tool", "worker", "build")),
        Column("record", Text, nullable=False),
    )

"""The digests by which a request that names no conversation finds the run that it goes on from."""

from alembic import op
from sqlalchemy import Column, Text, text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("toolrelay_runs", Column("asked", Text))
    op.add_column("toolrelay_runs", Column("answer", Text))
    where = text("asked IS NOT NULL")
    op.create_index(
        "toolrelay_runs_by_history",
        "toolrelay_runs",
        ["asked", "answer", "position"],
        postgresql_where=where,
        sqlite_where=where,
    )

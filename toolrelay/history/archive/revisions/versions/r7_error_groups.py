"""Failed calls, and the groups that they fall into."""

from alembic import op
from sqlalchemy import BigInteger, Column, Index, Text

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.create_table(
        "toolrelay_error_groups",
        Column("id", Text, primary_key=True),
        Column("tool", Text, nullable=False),
        Column("type", Text, nullable=False),
        Column("site", Text, nullable=False),
        Column("total", BigInteger, nullable=False),
        Column("first_seen", BigInteger, nullable=False),
        Column("last_seen", BigInteger, nullable=False),
        Column("builds", Text, nullable=False),
        Index("toolrelay_error_groups_by_tool", "tool"),
        Index("toolrelay_error_groups_by_first_seen", "first_seen"),
    )
    op.create_table(
        "toolrelay_failures",
        Column("group_id", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
        Column("run_id", Text, nullable=False),
        Column("call_id", Text, nullable=False),
        Column("tenant", Text, nullable=False),
        Column("customer", Text),
        Column("message", Text, nullable=False),
        Index("toolrelay_failures_by_time", "group_id", "at", "number"),
        Index("toolrelay_failures_by_run", "run_id"),
        Index("toolrelay_failures_by_expiry", "expires_at"),
    )

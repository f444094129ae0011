"""What only Redis used to keep: ended runs that still wait, keys, minutes and erasures."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Text

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("toolrelay_runs", Column("is_open", Boolean))
    op.add_column("toolrelay_calls", Column("in_doubt", Boolean))
    op.create_table(
        "toolrelay_idempotency_keys",
        Column("digest", Text, primary_key=True),
        Column("run_id", Text, nullable=False),
        Column("request", Text, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
        Index("toolrelay_idempotency_keys_by_expiry", "expires_at"),
    )
    op.create_table(
        "toolrelay_minutes",
        Column("tool", Text, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("total_before", Text, nullable=False),
        Column("total_after", Text, nullable=False),
    )
    op.create_table(
        "toolrelay_erasures",
        Column("id", Text, primary_key=True),
        Column("due_at", BigInteger),
        Column("expires_at", BigInteger),
        Column("record", Text, nullable=False),
        Index("toolrelay_erasures_by_due", "due_at"),
    )

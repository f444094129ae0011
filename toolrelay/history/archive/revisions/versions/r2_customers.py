"""Usage, the audit log, and what erasure needs."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text, text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("toolrelay_runs", Column("parent_id", Text))
    has_one = text("parent_id IS NOT NULL")
    op.create_index(
        "toolrelay_runs_by_parent",
        "toolrelay_runs",
        ["parent_id", "position"],
        postgresql_where=has_one,
        sqlite_where=has_one,
    )

    counts = (
        *("runs", "calls", "tool_ms", "prompt_tokens", "completion_tokens", "total_tokens"),
        *("cached_tokens", "cache_write_tokens", "reasoning_tokens"),
        *("priced", "cost_millionths", "cost_trillionths"),
    )
    op.create_table(
        "toolrelay_usage",
        *(
            Column(name, Text, primary_key=True)
            for name in ("day", "tenant", "customer", "model", "tool")
        ),
        *(Column(name, BigInteger, nullable=False) for name in counts),
    )
    op.create_index("toolrelay_usage_by_customer", "toolrelay_usage", ["customer", "day"])

    op.create_table(
        "toolrelay_audit",
        Column("position", BigInteger, primary_key=True, autoincrement=False),
        Column("tenant", Text, nullable=False),
        Column("customer", Text),
        Column("action", Text, nullable=False),
        Column("run_id", Text),
        Column("conversation", Text),
        Column("record", Text, nullable=False),
        Column("content", Text),
    )
    for name in ("tenant", "customer", "action", "run_id", "conversation"):
        op.create_index(f"toolrelay_audit_by_{name}", "toolrelay_audit", [name, "position"])

    op.create_table(
        "toolrelay_erased",
        Column("run_id", Text, primary_key=True),
        Column("expires_at", BigInteger, nullable=False),
    )
    op.create_index("toolrelay_erased_by_expiry", "toolrelay_erased", ["expires_at"])

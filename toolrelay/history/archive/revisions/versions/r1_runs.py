"""Runs, their calls, and tools' figures by the hour."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text, text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "toolrelay_meta",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "toolrelay_runs",
        Column("id", Text, primary_key=True),
        Column("position", BigInteger, nullable=False),
        Column("version", Integer, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
        Column("tenant", Text, nullable=False),
        Column("customer", Text),
        Column("conversation_id", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("call_count", Integer, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("files", Text),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "toolrelay_calls",
        Column("run_id", Text, primary_key=True),
        Column("place", Integer, primary_key=True),
        Column("id", Text, nullable=False),
        Column("position", BigInteger, nullable=False),
        Column("tenant", Text, nullable=False),
        Column("customer", Text),
        Column("tool", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("failed_tool", Text),
        Column("error_type", Text),
        Column("lookup_key", Text, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "toolrelay_pieces",
        Column("run_id", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "toolrelay_folders",
        Column("run_id", Text, primary_key=True),
        Column("folder", Text, primary_key=True),
    )
    op.create_table(
        "toolrelay_toolsets",
        Column("digest", Text, primary_key=True),
        Column("expires_at", BigInteger, nullable=False),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "toolrelay_hours",
        Column("tool", Text, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("total_before", Text, nullable=False),
        Column("total_after", Text, nullable=False),
    )

    op.create_index("toolrelay_folders_by_folder", "toolrelay_folders", ["folder"])
    op.create_index("toolrelay_runs_by_expiry", "toolrelay_runs", ["expires_at"])
    _index("runs", "conversation", "conversation_id")
    for table in ("runs", "calls"):
        _index(table, "position")
        _index(table, "tenant", "tenant")
        _index(table, "status", "status")
        _index(table, "customer", "customer", only_with="customer")
    _index("calls", "tool", "tool")
    _index("calls", "key", "lookup_key")
    _index("calls", "failure", only_with="failed_tool")
    _index("calls", "failed_tool", "failed_tool", only_with="failed_tool")
    _index("calls", "error", "error_type", only_with="error_type")


def _index(table: str, name: str, *columns: str, only_with: str | None = None) -> None:
    where = text(f"{only_with} IS NOT NULL") if only_with else None
    op.create_index(
        f"toolrelay_{table}_by_{name}",
        f"toolrelay_{table}",
        [*columns, "position"],
        postgresql_where=where,
        sqlite_where=where,
    )

"""Sub-agents, which lists leave out."""

from alembic import op
from sqlalchemy import Boolean, Column

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("toolrelay_runs", Column("is_child", Boolean))

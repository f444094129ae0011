"""The archive's tables. A change here needs a revision in `revisions/`, which a test checks.

A run is kept as the text that Redis had. Only what lists filter on has a column of its own.
"""

from pydantic_core import from_json
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, MetaData, Table, Text

from ...jsontext import digest, dumps

REVISION = "7"
VERSION_TABLE = "toolrelay_revision"

metadata = MetaData()

meta = Table(
    "toolrelay_meta",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

runs = Table(
    "toolrelay_runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("version", Integer, nullable=False),
    Column("expires_at", BigInteger, nullable=False),  # In milliseconds.
    Column("tenant", Text, nullable=False),
    Column("customer", Text),
    Column("conversation_id", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("call_count", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("files", Text),
    Column("record", Text, nullable=False),
    Column("parent_id", Text),  # The run that it goes on from, was forked from, or works for.
    Column("is_child", Boolean),  # True for a sub-agent's run, and otherwise null.
    Column("asked", Text),  # This and the next are digests: see ledger/transcripts/histories.py.
    Column("answer", Text),
    Column("is_open", Boolean),  # True while a call, a doubt or a webhook is open, else null.
)

calls = Table(
    "toolrelay_calls",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("place", Integer, primary_key=True),  # Its place among its run's calls.
    Column("id", Text, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("customer", Text),
    Column("tool", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("failed_tool", Text),  # The tool again, if the status counts as a failure.
    Column("error_type", Text),
    Column("lookup_key", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("record", Text, nullable=False),
    Column("in_doubt", Boolean),  # True or null.
    Column("worker", Text),  # This and the next are those of its last attempt.
    Column("build", Text),
    Column("earlier", Text),  # Where its other attempts ran, if elsewhere: see `attempt_mark`.
)

pieces = Table(
    "toolrelay_pieces",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("number", Integer, primary_key=True),  # For events, the id of the last.
    Column("record", Text, nullable=False),
)

idempotency_keys = Table(
    "toolrelay_idempotency_keys",
    metadata,
    # A row outlasts its run's erasure, so that a request that is sent again still starts nothing.
    Column("digest", Text, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("request", Text, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Index("toolrelay_idempotency_keys_by_expiry", "expires_at"),
)

folders = Table(
    "toolrelay_folders",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("folder", Text, primary_key=True),
    Index("toolrelay_folders_by_folder", "folder"),
)

toolsets = Table(
    "toolrelay_toolsets",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("expires_at", BigInteger, nullable=False),
    Column("record", Text, nullable=False),
)


def _periods(name: str) -> Table:
    return Table(
        name,
        metadata,
        Column("tool", Text, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        # Running totals, so that any window is one subtraction.
        Column("total_before", Text, nullable=False),
        Column("total_after", Text, nullable=False),
    )


minutes = _periods("toolrelay_minutes")
hours = _periods("toolrelay_hours")

attempt_counts = Table(
    "toolrelay_attempt_counts",
    metadata,
    Column("span", Integer, primary_key=True),  # In seconds: a minute, an hour or a day.
    Column("start", BigInteger, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in ("tool", "worker", "build")),
    Column("record", Text, nullable=False),
)

USAGE_KEYS = ("day", "tenant", "customer", "model", "tool")
USAGE_COUNTS = (
    *("runs", "calls", "tool_ms", "prompt_tokens", "completion_tokens", "total_tokens"),
    *("cached_tokens", "cache_write_tokens", "reasoning_tokens"),
    # A cost is kept in whole numbers, which both databases add exactly.
    *("priced", "cost_millionths", "cost_trillionths"),
)

usage = Table(
    "toolrelay_usage",
    metadata,
    *(Column(name, Text, primary_key=True) for name in USAGE_KEYS),  # Empty for none.
    *(Column(name, BigInteger, nullable=False) for name in USAGE_COUNTS),
    Index("toolrelay_usage_by_customer", "customer", "day"),
)

audit = Table(
    "toolrelay_audit",
    metadata,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("tenant", Text, nullable=False),
    Column("customer", Text),
    Column("action", Text, nullable=False),
    Column("run_id", Text),
    Column("conversation", Text),  # A digest.
    Column("record", Text, nullable=False),
    Column("content", Text),  # The preview and the reason, which an erasure deletes.
)

erasures = Table(
    "toolrelay_erasures",
    metadata,
    Column("id", Text, primary_key=True),
    Column("due_at", BigInteger),  # Null once it is complete, and the next is null until then.
    Column("expires_at", BigInteger),
    Column("record", Text, nullable=False),  # With its cursor: see history/erasures.py.
    Index("toolrelay_erasures_by_due", "due_at"),
)

erased = Table(
    "toolrelay_erased",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("expires_at", BigInteger, nullable=False),
    Index("toolrelay_erased_by_expiry", "expires_at"),
)

error_groups = Table(
    "toolrelay_error_groups",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tool", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("site", Text, nullable=False),  # A digest of those two, and of where it was raised.
    Column("total", BigInteger, nullable=False),  # The number of its latest failure.
    Column("first_seen", BigInteger, nullable=False),
    Column("last_seen", BigInteger, nullable=False),
    Column("builds", Text, nullable=False),  # A JSON list.
    Index("toolrelay_error_groups_by_tool", "tool"),
    Index("toolrelay_error_groups_by_first_seen", "first_seen"),
)

failures = Table(
    "toolrelay_failures",
    metadata,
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


def _index(table: Table, name: str, *columns: str, only_with: str | None = None) -> None:
    where = table.c[only_with].is_not(None) if only_with else None
    ordered = (table.c[column] for column in (*columns, "position"))
    Index(f"{table.name}_by_{name}", *ordered, postgresql_where=where, sqlite_where=where)


Index("toolrelay_runs_by_expiry", runs.c.expires_at)
_index(runs, "conversation", "conversation_id")
for _table in (runs, calls):
    _index(_table, "position")
    _index(_table, "tenant", "tenant")
    _index(_table, "status", "status")
    _index(_table, "customer", "customer", only_with="customer")
_index(calls, "tool", "tool")
_index(calls, "key", "lookup_key")
_index(calls, "failure", only_with="failed_tool")
_index(calls, "failed_tool", "failed_tool", only_with="failed_tool")
_index(calls, "error", "error_type", only_with="error_type")
_index(calls, "worker", "worker", only_with="worker")
_index(calls, "build", "build", only_with="build")
_index(calls, "earlier", only_with="earlier")
_index(runs, "history", "asked", "answer", only_with="asked")
_index(runs, "parent", "parent_id", only_with="parent_id")
for _name in ("tenant", "customer", "action", "run_id", "conversation"):
    _index(audit, _name, _name)


def attempt_mark(worker: str | None, build: str | None) -> str:
    """What `calls.earlier` holds for an attempt on this worker, of this build, or both."""
    return digest(worker, build)[:16]


def column_text(text: str) -> str:
    """Users' text, escaped as in JSON. PostgreSQL cannot store a NUL."""
    return dumps(text)[1:-1].encode(errors="replace").decode()


def plain_text(stored: str) -> str:
    """The reverse of `column_text`."""
    text: str = from_json(f'"{stored}"')
    return text

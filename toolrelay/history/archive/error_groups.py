"""Failed calls, grouped by cause.

Whatever a user or a tool wrote is in the failure's own row, which goes when its run is erased.
A group's failures are numbered in order, so that no read looks at more than the last few thousand.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, and_, case, distinct, exists, func, select, tuple_

from ...jsontext import digest
from ...records import ErrorGroup, Viewer
from ...stats.errors import OTHER, CustomerCalls, NewError, message_pattern
from .database import insert_all
from .queries import Condition, equal, visible
from .tables import calls, column_text, erased, failures, plain_text
from .tables import error_groups as groups

_GROUPS_PER_SITE = 20
"""A site is a tool, an error type and the place that raised it. Its messages may each hold a
different name, which no pattern can mask, so without a limit each would make a group."""
_GROUPS_PER_TOOL = 200
_BUILDS_PER_GROUP = 20
_RECENT_FAILURES = 10_000
_DELETED_AT_ONCE = 10_000
_SAMPLED_CALLS = 2000
_MAX_NEW_ERRORS = 200
_UPDATE = (
    "ON CONFLICT (id) DO UPDATE SET total = excluded.total, last_seen = excluded.last_seen, "
    "builds = excluded.builds"
)


class _ToolGroups:
    """One tool's groups, while failures are added to them."""

    def __init__(self, connection: Connection, tool: str) -> None:
        self._tool = tool
        found = connection.execute(select(groups).where(groups.c.tool == tool)).mappings()
        self._groups = {row["id"]: dict(row, builds=from_json(row["builds"])) for row in found}
        self._sites = Counter(group["site"] for group in self._groups.values())
        self._changed: set[str] = set()

    def add(self, failure: dict[str, Any]) -> dict[str, Any]:
        group = self._group_for(failure)
        group["total"] += 1
        group["last_seen"] = max(group["last_seen"], failure["at"])
        if build := failure.get("build"):
            others = [name for name in group["builds"] if name != build]
            group["builds"] = [*others, build][-_BUILDS_PER_GROUP:]
        self._changed.add(group["id"])
        return group

    def changed_rows(self) -> list[dict[str, Any]]:
        changed = (self._groups[id] for id in self._changed)
        return [dict(group, builds=to_json(group["builds"]).decode()) for group in changed]

    def _group_for(self, failure: dict[str, Any]) -> dict[str, Any]:
        kind = column_text(failure["type"])
        site = _id(self._tool, kind, failure.get("site"))
        id = _id(site, message_pattern(failure["message"]))
        if id not in self._groups and self._sites[site] >= _GROUPS_PER_SITE:
            id = site
        if id not in self._groups and len(self._groups) >= _GROUPS_PER_TOOL:
            id, kind = _id(self._tool), OTHER
        if id not in self._groups:
            self._sites[site] += 1
            times = dict.fromkeys(("first_seen", "last_seen"), failure["at"])
            about = {"id": id, "tool": self._tool, "type": kind, "site": site}
            self._groups[id] = {**about, **times, "total": 0, "builds": []}
        return self._groups[id]


def _id(*parts: str | None) -> str:
    return f"err_{digest(parts)[:16]}"


def add(connection: Connection, entries: Sequence[dict[str, Any]]) -> None:
    """`entries` are from lua/stats/failures.lua, in order."""
    if not entries:
        return
    run_ids = [entry["call_id"].partition(".")[0] for entry in entries]
    gone = set(connection.scalars(select(erased.c.run_id).where(erased.c.run_id.in_(set(run_ids)))))
    tools = {name: _ToolGroups(connection, name) for name in {entry["tool"] for entry in entries}}
    rows = []
    for run_id, entry in zip(run_ids, entries, strict=True):
        if run_id not in gone:
            group = tools[entry["tool"]].add(entry)
            texts = ("call_id", "tenant", "customer", "message")
            rows.append(
                {name: column_text(entry[name]) if name in entry else None for name in texts}
                | {"group_id": group["id"], "number": group["total"], "run_id": run_id}
                | {"at": group["last_seen"], "expires_at": entry["at"] + int(entry["retention"])}
            )
    insert_all(connection, failures, rows)
    insert_all(connection, groups, [r for t in tools.values() for r in t.changed_rows()], _UPDATE)


def read(
    connection: Connection,
    viewer: Viewer,
    *,
    id: str | None,
    tool: str | None,
    since: int,
    limit: int,
) -> list[ErrorGroup]:
    """The groups with a failure since then, the most recently seen first."""
    mine = [failures.c.group_id == groups.c.id, failures.c.at >= since, *visible(failures, viewer)]
    wanted = select(groups.c.id).where(*equal(groups, id=id, tool=tool), exists().where(*mine))
    wanted = wanted.where(groups.c.last_seen >= since).order_by(groups.c.last_seen.desc())
    ids = connection.scalars(wanted.limit(limit)).all()

    # Only a viewer of all failures can count the older ones by their numbers.
    last_older = groups.c.total - _RECENT_FAILURES
    recent: list[Condition] = [failures.c.number > last_older] if viewer is None else []
    owner = failures.c.tenant + " " + failures.c.customer
    summed = (
        select(
            groups.c.id,
            func.count().label("recent"),
            func.count(distinct(owner)).label("customers"),
            func.max(failures.c.number).label("latest"),
        )
        .where(groups.c.id.in_(ids), *mine, *recent)
        .group_by(groups.c.id)
        .subquery()
    )
    oldest = select(failures.c.number).where(*mine).order_by(failures.c.at, failures.c.number)
    first = oldest.limit(1).scalar_subquery()
    own_first = select(func.min(failures.c.at)).where(mine[0], *visible(failures, viewer))
    example = failures.alias("example")
    rows = connection.execute(
        select(
            *groups.c["id", "tool", "type", "builds"],
            *example.c["message", "call_id"],
            summed.c.customers,
            example.c.at.label("last_seen"),
            (own_first.scalar_subquery() if viewer else groups.c.first_seen).label("first_seen"),
            (
                summed.c.recent
                if viewer
                else summed.c.recent + case((first <= last_older, last_older - first + 1), else_=0)
            ).label("count"),
        )
        .join_from(groups, summed, summed.c.id == groups.c.id)
        .join(example, and_(example.c.group_id == groups.c.id, example.c.number == summed.c.latest))
        .order_by(example.c.at.desc(), groups.c.id)
    ).mappings()
    return [
        ErrorGroup.model_validate(
            {**row, "builds": from_json(row["builds"])}
            | {name: plain_text(row[name]) for name in ("type", "message", "call_id")}
        )
        for row in rows
    ]


def latest_calls(connection: Connection, group_id: str, viewer: Viewer, limit: int) -> list[str]:
    where = equal(failures, group_id=group_id) + visible(failures, viewer)
    newest = select(failures.c.call_id).where(*where).order_by(failures.c.number.desc())
    return list(connection.scalars(newest.limit(limit)))


def members(connection: Connection, group_id: str, run_ids: Sequence[str]) -> set[str]:
    """The calls of these runs that are in the group."""
    # The group is no condition here, or the database might look through all its failures.
    found = select(failures.c.call_id, failures.c.group_id).where(failures.c.run_id.in_(run_ids))
    return {row.call_id for row in connection.execute(found) if row.group_id == group_id}


def find_new(connection: Connection, since: int) -> list[NewError]:
    """The groups that were first seen since then, oldest first."""
    new = select(groups).where(groups.c.first_seen >= since).order_by(groups.c.first_seen.desc())
    return [
        NewError(row.tool, plain_text(row.type), row.id, _only(from_json(row.builds)))
        for row in reversed(connection.execute(new.limit(_MAX_NEW_ERRORS)).all())
    ]


def _only(builds: list[str]) -> str | None:
    return builds[0] if len(builds) == 1 else None


def calls_by_customer(connection: Connection, tool: str, since: int) -> list[CustomerCalls]:
    """How the tool's latest archived calls ended, for each customer."""
    where = [*equal(calls, tool=tool), calls.c.position >= since * 1000]
    newest = select(*calls.c["tenant", "customer", "status"]).where(*where)
    sample = newest.order_by(calls.c.position.desc()).limit(_SAMPLED_CALLS).subquery()
    counted = select(sample, func.count()).group_by(*sample.c)
    found: dict[tuple[str, str | None], Counter[str]] = {}
    for tenant, customer, status, count in connection.execute(counted).all():
        owner = plain_text(tenant), customer and plain_text(customer)
        found.setdefault(owner, Counter())[status] = count
    return [CustomerCalls(*owner, by_status) for owner, by_status in found.items()]


def has_expired(connection: Connection, now: int) -> bool:
    return bool(connection.scalar(select(exists().where(failures.c.expires_at <= now))))


def expire(connection: Connection, now: int) -> None:
    key = failures.c.group_id, failures.c.number
    due = select(*key).where(failures.c.expires_at <= now).limit(_DELETED_AT_ONCE)
    _delete(connection, tuple_(*key).in_(due))


def erase(connection: Connection, run_ids: Sequence[str]) -> None:
    _delete(connection, failures.c.run_id.in_(run_ids))


def _delete(connection: Connection, which: Condition) -> None:
    """A group goes with its last failure, so an error that comes back after that is new again."""
    deleting = failures.delete().where(which).returning(failures.c.group_id)
    if touched := set(connection.scalars(deleting).all()):
        is_empty = ~exists().where(failures.c.group_id == groups.c.id)
        connection.execute(groups.delete().where(groups.c.id.in_(touched), is_empty))

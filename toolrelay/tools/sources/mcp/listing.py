"""Reading a server's list of tools, one entry at a time."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from mcp import Client, MCPError

from ....text import shorten
from .results import as_sent, entries_of, name_of

MAX_TOOLS = 2_000


class Entry(NamedTuple):
    name: str
    description: str
    schema: object
    flaw: str | None = None
    """Why it cannot be offered."""


class Entries(NamedTuple):
    by_name: dict[str, Entry]
    nameless: list[str]
    """The start of each entry that has no name."""

    def add(self, page: dict[str, Any], callable_names: Collection[str]) -> None:
        for given in entries_of(page):
            if (name := name_of(given)) is None:
                self.nameless.append(shorten(json.dumps(given, ensure_ascii=False), 100))
                continue
            entry = _read_entry(name, given)
            if name not in callable_names:
                entry = entry._replace(flaw="its schema has an x-mcp-header that is not allowed.")
            if self.by_name.setdefault(name, entry) != entry:
                self.by_name[name] = entry._replace(flaw="the server lists two tools of this name.")


async def list_tools(client: Client) -> Entries:
    entries = Entries({}, [])
    cursor: str | None = None
    seen: set[str | None] = set()
    while cursor not in seen:
        if len(seen) == MAX_TOOLS or len(entries.by_name) + len(entries.nameless) > MAX_TOOLS:
            break
        seen.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError:
            # It may have only prompts or resources. But some have tools, and do not say so.
            if client.server_capabilities.tools is None and cursor is None:
                return entries
            raise
        entries.add(as_sent(page), {each.name for each in page.tools})
        cursor = page.next_cursor
    if cursor not in seen or len(entries.by_name) > MAX_TOOLS:
        raise ValueError(f"It lists over {MAX_TOOLS:,} tools, or its pages have no end")
    return entries


def _read_entry(name: str, given: dict[str, Any]) -> Entry:
    description = _as_text(given.get("description")) or _as_text(given.get("title"))
    # The last two are what models' own APIs call it.
    fields = ("inputSchema", "input_schema", "parameters")
    schema = next((given[field] for field in fields if given.get(field) is not None), None)
    return Entry(name, description, schema)


def _as_text(said: object) -> str:
    return said.strip() if isinstance(said, str) else json.dumps(said) if said else ""

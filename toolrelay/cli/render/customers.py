"""Usage and the audit log."""

from collections.abc import Sequence

from rich.console import Console

from ...records import AuditPage, UsagePage
from .listings import new_table, print_next
from .text import decider, duration, line, print_hint, print_line


def print_usage(console: Console, page: UsagePage, groups: Sequence[str]) -> None:
    if not page.usage:
        print_hint("Nothing was used in this time.")
        return
    if len({row.tenant for row in page.usage}) > 1 and "tenant" not in groups:
        groups = ["tenant", *groups]
    table = new_table(*groups, ">runs", ">calls", ">tool time", ">tokens in", ">tokens out", "cost")
    for row in page.usage:
        table.add_row(
            *(line(str(getattr(row, name) or "-")) for name in groups),
            *(f"{row.runs:,}", f"{row.calls:,}", duration(row.tool_seconds) if row.calls else "-"),
            *(f"{row.prompt_tokens:,}", f"{row.completion_tokens:,}", row.cost or "-"),
        )
    console.print(table)


def print_audit(console: Console, page: AuditPage) -> None:
    if not page.entries:
        print_hint("No entries match.")
    for entry in page.entries:
        subject = entry.tool or entry.worker or entry.build
        what = " ".join(filter(None, [subject, entry.customer and f"for {entry.customer}"]))
        when = f"{entry.at.astimezone():%Y-%m-%d %H:%M:%S}  "
        by = line(f"by {decider(entry.by, entry.person)}")
        print_line(
            console,
            (when, "dim"),
            line(entry.action, "bold"),
            " ",
            line(what),
            " " * bool(what),
            by,
        )
        for text in filter(None, (entry.preview, entry.reason, entry.call_id or entry.run_id)):
            print_line(console, "  ", line(text, "dim"))
    print_next(page.next)

"""Lists of error groups and alerts."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from ...display import count
from ...records import Alert, Call, ErrorGroup
from .details import print_call
from .text import age, block, line, mark, print_hint, print_line, span

_ENDED_SHOWN = 10


def print_error_groups(console: Console, groups: Sequence[ErrorGroup]) -> None:
    for group in groups:
        _print_group(console, group)
    if groups:
        print_hint("To see one group's traceback: toolrelay errors ID")
        print_hint("To run one group's calls again: toolrelay retry --error-group ID")
    else:
        print_hint("No failed calls match.")


def print_error_group(console: Console, group: ErrorGroup, example: Call | None) -> None:
    _print_group(console, group)
    console.print()
    if example:
        print_call(console, example)
    else:
        print_hint("Its example has expired, or been erased.")
    print_hint(f"\nTo run its calls again: toolrelay retry --error-group {group.id}")


def _print_group(console: Console, group: ErrorGroup) -> None:
    """Not a table: an id must be whole to be copied."""
    error = line(f"{group.type}: {group.message}", "red")
    print_line(console, mark("failed"), " ", line(group.tool, "bold"), "  ", error)
    facts = [count(group.count, "call")]
    if group.customers:
        facts.append(count(group.customers, "customer"))
    if group.builds:
        facts.append(f"build {', '.join(group.builds[-3:])}")
    facts += [f"first {age(group.first_seen)} ago", f"last {age(group.last_seen)} ago"]
    print_line(console, "  ", line(" · ".join(facts)))
    console.print(block(f"  {group.id} · example {group.call_id}", "dim"), soft_wrap=True)


def firing_lines(firing: Sequence[Alert]) -> list[Text]:
    """To go above something else, so it stays short however many there are."""
    if not firing:
        return []
    counted = Counter(alert.name for alert in firing)
    names = ", ".join(name if n == 1 else f"{name} ({n:,})" for name, n in counted.items())
    style = "red" if any(alert.severity == "critical" for alert in firing) else "yellow"
    return [block(f"Firing: {names}. For details: toolrelay alerts", style), Text()]


def print_alerts(console: Console, alerts: Sequence[Alert]) -> None:
    firing = [alert for alert in alerts if not alert.resolved_at]
    if not firing:
        print_hint("No alert is firing.")
    for alert in alerts[: len(firing) + _ENDED_SHOWN]:
        if alert.resolved_at:
            lasted = span((alert.resolved_at - alert.since).total_seconds())
            status, when = "ok", f"ended {age(alert.resolved_at)} ago, after {lasted}"
        else:
            status = "failed" if alert.severity == "critical" else "warning"
            when = f"firing for {age(alert.since)}"
        print_line(console, mark(status), " ", line(alert.name, "bold"), "  ", line(when))
        text = block(alert.text, "dim" if alert.resolved_at else "")
        console.print(Padding(text, (0, 0, 0, 2), expand=False))
        if not alert.resolved_at:
            console.print(block(f"  {alert.url}", "dim"), soft_wrap=True)

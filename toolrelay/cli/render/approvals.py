"""What a person is asked to approve or answer, and the commands that decide."""

from typing import Any

from rich.console import Console, Group
from rich.panel import Panel
from rich.text import Text

from ...records import Call, CallStatus
from .text import block, is_long, line, pretty, print_whole


def print_approval_prompt(
    console: Console, call: Call, edited: dict[str, Any] | None = None
) -> None:
    """Show all that is being approved: nothing here is cut short."""
    # The preview describes the model's arguments, so it would mislead beside edited ones.
    parts = [block(call.preview, "bold")] if call.preview and edited is None else []
    parts = [*_customer(call), *parts, pretty(call.arguments if edited is None else edited)]
    title = Text.assemble(line(call.tool, "bold"), f" needs approval (revision {call.revision})")
    if any(map(is_long, parts)):
        for part in (title, *parts):
            print_whole(console, part)
    else:
        _print_panel(console, title, parts)


def print_prompt(console: Console, call: Call) -> None:
    """For a call that needs a person."""
    if call.status != CallStatus.AWAITING_INPUT:
        return print_approval_prompt(console, call)
    choices = (block(f"{n}. {choice}") for n, choice in enumerate(call.choices or (), 1))
    parts = [*_customer(call), block(call.preview or "", "bold"), *choices]
    title = Text.assemble(line(call.tool, "bold"), " asks")
    return _print_panel(console, title, parts)


def _print_panel(console: Console, title: Text, parts: list[Text]) -> None:
    body = Group(*parts)
    console.print(Panel(body, title=title, title_align="left", border_style="yellow", expand=False))


def _customer(call: Call) -> list[Text]:
    return [] if call.customer is None else [Text.assemble("Customer: ", line(call.customer))]


def call_with_revision(call: Call) -> str:
    """The words to put after `toolrelay approve`, so that it decides only what was shown."""
    return f"{call.id} --revision {call.revision}"


def decision_commands(call: Call) -> str:
    if call.status == CallStatus.AWAITING_INPUT:
        return f"toolrelay answer {call.id} TEXT"
    return "\n".join(f"toolrelay {verb} {call_with_revision(call)}" for verb in ("approve", "deny"))

"""Commands to try against an orchestrator that `demo` or `dev` has just started."""

import json
import shlex
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from ...config.settings import load_settings
from ...records import ToolSpec
from .text import block

_SAMPLES = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


def print_next_steps(console: Console, url: str, commands: Sequence[str]) -> None:
    """Show the dashboard's address, and what to type next."""
    console.print()
    console.print(Text.assemble(("  Dashboard  ", "dim"), (url, "bold cyan")))
    console.print(Text.assemble(("  HTTP API   ", "dim"), (f"{url}/docs", "cyan")))
    console.print("\n  In another terminal:", style="dim")
    if url != load_settings().url:
        console.print(f"    export TOOLRELAY_URL={url}", soft_wrap=True)
    for command in commands:
        console.print(block(f"    {command}"), soft_wrap=True)
    console.print("\n  Ctrl-C stops everything.\n", style="dim")


def call_command(tool: ToolSpec) -> str:
    """A command that calls the tool without a model, with a sample for each required argument."""
    properties = tool.parameters.get("properties", {})
    words = ["toolrelay", "call", tool.name]
    for name in tool.parameters.get("required", ()):
        value = _sample(properties.get(name))
        words.append(
            f"{name}={value}" if isinstance(value, str) else f"{name}:={json.dumps(value)}"
        )
    return shlex.join([*words, "--conversation", "first"] if tool.session else words)


def _sample(schema: Any) -> object:
    if not isinstance(schema, dict):
        return "text"
    return next(iter(schema.get("enum", ())), _SAMPLES.get(str(schema.get("type")), "text"))

import time
from base64 import b64decode
from pathlib import Path

from toolrelay import Image, tool

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def text(name, size):
    return f"<{name}>".ljust(size - len(name) - 3, ".") + f"</{name}>"


@tool(idempotent=True)
def page(name: str, size: int) -> str:
    """Read a page."""
    return text(name, size)


@tool(idempotent=True)
def screenshot(size: int) -> list[Image | str]:
    """Show a page, and give its text."""
    return [Image(b64decode(PIXEL)), text("screen", size)]


@tool(idempotent=True, cache=60)
def rows(count: int) -> list[str]:
    """List rows."""
    return [f"row {n}" for n in range(count)]


@tool(idempotent=True, render=lambda record: record["shown"])
def record(size: int) -> dict[str, str]:
    """Read a record."""
    return {"shown": text("shown", size), "hidden": "not for the model"}


@tool(idempotent=True, cache=60, render=lambda record: record["shown"])
def cached_record(size: int) -> dict[str, str]:
    """Read a record that seldom changes."""
    return {"shown": text("shown", size), "hidden": "not for the model"}


@tool(dedupe=True, render=lambda record: record["shown"])
def order(size: int) -> dict[str, str]:
    """Order once."""
    return {"shown": text("shown", size), "hidden": "not for the model"}


@tool(dedupe=True)
def echo(text: str) -> str:
    """Say it once."""
    return text


@tool(deferred=600)
def job() -> None:
    """Start a job."""


@tool(deferred=600, background=True)
def later_job() -> None:
    """Start a job that outlasts the run."""


@tool
def pay() -> str:
    """Pay."""
    raise RuntimeError("The line dropped.")


@tool
def mail(text: str) -> str:
    """Send a letter."""
    raise RuntimeError("The line dropped.")


@tool(approval=True)
def confirm() -> str:
    """Wait for a person."""
    return "Confirmed."


@tool(detach_after=0.1)
def slow(flag: str) -> str:
    """Wait for a file."""
    while not Path(flag).exists():
        time.sleep(0.05)
    return "Done at last."

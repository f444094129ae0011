"""Tools that take and return files."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from toolrelay import Approval, File, Image, ToolContext, tool

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d49444154789c63f8cfc0f01f00050001ff89993d1d0000000049454e44ae426082"
)


class Scanned(BaseModel):
    text: File
    pages: list[Image]


@tool
def read_scan(scan: File) -> Scanned:
    """Read a scan."""
    with TemporaryDirectory() as folder:
        (text := Path(folder, "scan.txt")).write_bytes(scan.path.read_bytes().upper())
        return Scanned(text=File(text), pages=[Image(PNG)])


@tool(approval=Approval(when=lambda a, _: a["ask"], preview=lambda a, _: a["files"][0].name))
async def describe(files: list[File], ask: bool = False) -> list[object]:
    """Say what these are, and give them back."""
    return [[f.path.name, f.size, hashlib.sha256(f.read()).hexdigest()[:8], f] for f in files]


@tool
async def write(text: str, name: str, times: int = 1) -> File:
    """Make a file."""
    return File(text.encode() * times, name)


@tool
def repeat(text: str, times: int) -> str:
    """Make a long text."""
    return text * times


@tool(idempotent=True, max_attempts=1)
def flaky(label: str, ctx: ToolContext) -> str:
    """Fail until a file exists."""
    return Path(ctx.values["switch"]).read_text() + label


@tool
def draw() -> Image:
    """Draw a chart, and give it the wrong name."""
    return Image(PNG, "chart.jpg")

"""Tools and a model script for the tests of the command line and of the clients."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from toolrelay import Approval, File, Retry, ToolContext, ToolError, session, tool
from toolrelay.testing import ToolCall

HOSTILE = "[red]x[/red] [/oops] :smile: \x1b]0;title\x07 \x1b[2J \x9b2J \u202egnp.exe \r"


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
def whoami(ctx: ToolContext) -> dict:
    """Give back the context."""
    return dict(ctx.values)


@tool(approval=Approval(preview=lambda arguments, context: "Refund an order"))
def refund(order: str, amount: int) -> str:
    """Pay money back."""
    return f"refunded {amount} on {order}"


@tool(approval=Approval(preview=lambda arguments, context: f"Pay {arguments['price']}"))
def pay(price: Annotated[str, AfterValidator(lambda file: Path(file).read_text())]) -> str:
    """Pay the price in a file. If that changes after an approval, the person is asked again."""
    return f"paid {price}"


@tool(approval=True, background=True)
def publish() -> str:
    """Wait for a person, while the run goes on."""
    return "published"


@tool
def crash() -> str:
    """Fail."""
    raise KeyError("no such shelf")


@tool
def flaky(ctx: ToolContext) -> str:
    """Work at the second attempt."""
    if ctx.attempt == 1:
        raise Retry(after=0.01)
    return "fine"


@tool(timeout=0.1)
async def hang() -> str:
    """Be cut off, and so end in doubt."""
    await asyncio.Event().wait()


@tool
async def hold(until: str, ctx: ToolContext) -> str:
    """Run until a file exists."""
    ctx.progress("holding on", 0.5)
    while not Path(until).exists():
        await asyncio.sleep(0.02)
    return "let go"


@tool(description=HOSTILE + "Complain.")
def shout(text: str) -> str:
    raise ToolError(text)


@session
def basket():
    yield []


@tool(session=basket)
def put(thing: str, times: int, ctx: ToolContext) -> int:
    """Put something in the conversation's basket, and count what is there."""
    ctx.session.extend([thing] * times)
    return len(ctx.session)


@tool
def read(document: File) -> str:
    """Read a file."""
    return document.path.read_text()


def asking(*calls):
    """A question that makes `script` ask for these calls, each a name or a name and arguments."""
    return json.dumps([[call, {}] if isinstance(call, str) else call for call in calls])


def script(request):
    if request.turn or not request.question.startswith("[["):
        return "Got: " + ("; ".join(request.results) or request.question)
    return [ToolCall(name, arguments) for name, arguments in json.loads(request.question)]

"""Tools that show whether a call's arguments outlive it. The garbage collector is off."""

import gc
import weakref

from pydantic import BaseModel

from toolrelay import ToolContext, tool

gc.disable()
pages = weakref.WeakValueDictionary()


class Page(BaseModel):
    text: str


@tool
def plain(page: Page):
    """Note the page."""
    pages[id(page)] = page


@tool
async def awaited(page: Page):
    """Note the page."""
    pages[id(page)] = page


@tool(idempotent=True)
async def with_checkpoint(page: Page, ctx: ToolContext):
    """Note the page, and report on the way."""
    pages[id(page)] = page
    ctx.progress("Reading")
    ctx.checkpoint({"read": True})


@tool
async def failing(page: Page):
    """Note the page, and fail."""
    pages[id(page)] = page
    raise ValueError("No")


@tool(idempotent=True)
async def pages_left():
    """Count the pages that are still in memory."""
    return len(pages)

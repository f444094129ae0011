"""A headless Chromium. A worker has one browser, and each conversation has its own tab in it."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from playwright.async_api import Browser, Page, async_playwright

from toolrelay import ToolContext, ToolError, session, tool

SITE = os.environ.get("DESK_SITE", "http://127.0.0.1:8020")


@asynccontextmanager
async def lifespan() -> AsyncIterator[Browser]:
    async with async_playwright() as playwright:
        # With no chromium on PATH, Playwright looks for the one that it has installed.
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            handle_sigint=False,  # It is for the worker to say when a drain is over.
            handle_sigterm=False,
        )
        yield browser
        await browser.close()


@session(idle=300, per_worker=8)
async def tab(ctx: ToolContext) -> AsyncIterator[Page]:
    # A context of its own, so that no other conversation sees its cookies.
    async with await ctx.state.new_context() as context:
        await context.route(lambda url: not url.startswith(f"{SITE}/"), lambda route: route.abort())
        yield await context.new_page()


async def describe(page: Page) -> dict[str, object]:
    return {
        "title": await page.title(),
        "paragraphs": await page.locator("p").all_inner_texts(),
        "links": await page.locator("a").all_inner_texts(),
    }


@tool(session=tab, queue="browser", idempotent=True, timeout=60)
async def open_library(ctx: ToolContext) -> dict[str, object]:
    """Go to the library's front page."""
    await ctx.session.goto(f"{SITE}/")
    return await describe(ctx.session)


@tool(session=tab, queue="browser", idempotent=True, timeout=60)
async def follow_link(text: str, ctx: ToolContext) -> dict[str, object]:
    """Click a link on the open page, and read the page that it leads to."""
    link = ctx.session.get_by_role("link", name=text, exact=True)
    if not await link.count():
        raise ToolError(f"The open page has no link {text!r}. Open the library first.")
    await link.first.click()
    await ctx.session.wait_for_load_state()
    return await describe(ctx.session)

"""A server's tools without a worker."""

import asyncio
import json
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from toolrelay import mcp_tools, tool
from toolrelay.testing import call_tool
from toolrelay.tools.sources.mcp.connections import Owner
from toolrelay.tools.sources.mcp.server import Server


def with_listing(source, use):
    async def main():
        listings = asyncio.Queue()
        serving = asyncio.create_task(Server(source).serve(listings.put_nowait))
        try:
            return await use(await listings.get())
        finally:
            serving.cancel()
            await asyncio.wait([serving])

    return asyncio.run(main())


def with_tools(source, use):
    """As on a worker, each customer's calls are given a session of their own."""
    owners = defaultdict(lambda: Owner(parallel=source.session == "customer"))

    def in_session(call, context, /, **arguments):
        context._session = owners[context.tenant, context.customer]
        return call(context, **arguments)

    def with_sessions(listing):
        for each in listing.tools.values():
            each._function = partial(in_session, each._function)
        return use(listing.tools)

    return with_listing(source, with_sessions)


def listing_of(source):
    return with_listing(source, lambda listing: asyncio.sleep(0, listing))


def scripted(folder, **habits):
    """The server of `scripted.py`."""
    (path := folder / "habits.json").write_text(json.dumps(habits))
    program = Path(__file__).with_name("scripted.py")
    return mcp_tools(command=[sys.executable, "-S", program, path], name="scripted")


def call_that_gave(answer):
    """The call as users see it, from what one of a server's tools returned or raised."""

    def replay():
        if isinstance(answer, BaseException):
            raise answer
        return answer

    return call_tool(tool(replay, description="Replay."))

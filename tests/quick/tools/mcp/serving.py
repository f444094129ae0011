"""A server's tools without a worker."""

import asyncio

from toolrelay.tools.sources.mcp.server import Server


def with_tools(source, use):
    async def main():
        listings = asyncio.Queue()
        serving = asyncio.create_task(Server(source).serve(listings.put_nowait))
        try:
            return await use((await listings.get()).tools)
        finally:
            serving.cancel()
            await asyncio.wait([serving])

    return asyncio.run(main())

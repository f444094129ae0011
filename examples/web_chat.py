"""A web chat's backend, which goes on talking while a slow tool runs.

This program starts a stack of its own, and chats with itself. With --serve, it stays up.
"""

import asyncio
import sys
from typing import Annotated

from fastapi import Body, FastAPI

from toolrelay import AsyncClient, tool


@tool(detach_after=0.2)
async def sales_report(year: int) -> str:
    """Add up a year's sales. It takes a while."""
    await asyncio.sleep(5)  # Stands in for the work.
    return f"Sales in {year}: 42 kettles"


def backend(client: AsyncClient) -> FastAPI:
    """It stores nothing. A real one also checks that the chat is the signed-in user's."""
    app = FastAPI()

    @app.post("/chats")
    async def start(text: Annotated[str, Body(embed=True)]) -> dict[str, str | None]:
        run = await client.run(text, tools=["sales_report"], until_reply=True)
        return {"chat": run.id, "reply": run.output}

    @app.post("/chats/{chat}")
    async def say(chat: str, text: Annotated[str, Body(embed=True)]) -> dict[str, str | None]:
        """The same call serves a run that is under way and one that has ended."""
        run = await client.send_message(chat, text)
        return {"chat": run.id, "reply": run.output}

    @app.get("/chats/{chat}/news")
    async def news(chat: str, after: int = 0) -> dict[str, object]:
        """Wait for what the model says next, which may be because a call has ended."""
        async for event in client.events(chat, after=after):
            if event.type == "run.replied":
                return {"after": event.id, "reply": event.details["text"], "ended": False}
        return {"after": after, "reply": (await client.get_run(chat)).output, "ended": True}

    return app


async def chat_with(app: FastAPI) -> None:
    """What a page would do: write during the slow call, show the replies, and write again."""
    import httpx2

    transport = httpx2.ASGITransport(app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://chat") as page:
        chat = (await page.post("/chats", json={"text": "Sales for 2025?"})).json()["chat"]
        await page.post(f"/chats/{chat}", json={"text": "Thanks"})
        news = {"after": 0, "ended": False}
        while not news["ended"]:
            news = (await page.get(f"/chats/{chat}/news?after={news['after']}")).json()
            print(news["reply"])
        print((await page.post(f"/chats/{chat}", json={"text": "Bye"})).json()["reply"])


if __name__ == "__main__":
    import uvicorn

    from toolrelay.testing import LocalStack, ScriptedModel, ScriptedRequest, ToolCall

    def script(request: ScriptedRequest) -> str | ToolCall:
        if request.results:
            return "I am on it." if "still running" in request.results[-1] else request.results[-1]
        if "sales" in request.question.lower():
            return ToolCall("sales_report", {"year": 2025})
        return f"You said: {request.question}"

    with LocalStack(__file__, model=ScriptedModel(script)) as stack:
        app = backend(AsyncClient(stack.url, api_key=""))
        if "--serve" in sys.argv:
            uvicorn.run(app, port=8080)
        else:
            asyncio.run(chat_with(app))

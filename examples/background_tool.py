"""A tool that outlasts the answer. This program starts a stack of its own."""

import asyncio

from toolrelay import ToolContext, tool


@tool(background=True)
async def render_video(title: str, ctx: ToolContext) -> str:
    """Render a video. It takes a while."""
    for scene in range(3):
        ctx.progress(f"Scene {scene + 1}", scene / 3)
        await asyncio.sleep(0.5)  # Stands in for the work.
    return f"{title}.mp4"


if __name__ == "__main__":
    from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

    model = ScriptedModel([ToolCall("render_video", {"title": "launch"}), "It is on its way."])
    with LocalStack(__file__, model=model) as stack:
        run = stack.client.run("Make a launch video.", tools=["render_video"])
        print(run.output)

        # The run has ended, but its events go on until its calls have too.
        for event in stack.client.events(run.id):
            if event.type == "call.progress":
                print(event.details["message"])
        print(stack.client.get_call(run.calls[0].id).result)

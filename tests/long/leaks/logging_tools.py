"""Tools whose threads and tasks quote a secret in the worker's log."""

import asyncio
import gc
import threading

import structlog

from toolrelay import ToolContext, tool

go_ahead = []


def in_a_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def refuse(text):
    raise PermissionError(text)


@tool
def thread_raises(ctx: ToolContext) -> None:
    """Start a thread that raises."""
    in_a_thread(refuse, f"thread_raises: {ctx.secrets['token']}")


@tool
def thread_logs(ctx: ToolContext) -> None:
    """Start a thread that uses structlog."""
    in_a_thread(structlog.get_logger().info, f"thread_logs: {ctx.secrets['token']}")


@tool
async def task_raises_later(ctx: ToolContext) -> None:
    """Leave a task behind that nobody awaits."""

    async def later(text):
        while not go_ahead:
            await asyncio.sleep(0.01)
        gc.collect()
        refuse(text)

    asyncio.create_task(later(f"task_raises_later: {ctx.secrets['token']}"))  # noqa: RUF006


@tool
async def let_go() -> None:
    """Let that task go on."""
    go_ahead.append(True)

"""Tools whose calls end elsewhere. A job's URL is left in the folder that the context names."""

import os
from pathlib import Path

from celery import Celery

from toolrelay import File, Question, ToolContext, agent_tool, http_tool, tool


@tool(deferred=600, max_result_chars=200)
def render(ctx: ToolContext, then: str = "wait") -> str | None:
    """Start a job."""
    Path(ctx.values["folder"], ctx.call_id).write_text(ctx.completion_url)
    ctx.progress(f"Told {ctx.completion_url}")
    if then == "crash":
        raise ValueError(f"Could not register {ctx.completion_url}")
    return ctx.completion_url if then == "return" else None


@tool
def ask(choices: list[str] | None = None) -> Question:
    """Ask."""
    return Question("Which <b>account</b>?", choices)


@tool(approval=True)
def pay(ctx: ToolContext) -> list:
    """Pay."""
    return [ctx.customer, ctx.values["shop"], ctx.secrets["token"]]


@tool
def shout(file: File) -> File:
    """Copy a file in capitals."""
    return File(file.read().upper(), "loud.txt")


def agent(name, **options):
    return agent_tool(name=name, description="Helps.", instructions="Help.", **options)


agents = [
    agent("helper", tools=["*"]),
    agent("manager", tools=["helper"], approval=True),
    agent("hasty", tools=["render"], max_iterations=1),
    agent("counter", tools=[], output_schema={"type": "object", "required": ["n"]}),
    agent("stranded", tools=["nothing_*"]),
    agent("ping", tools=["pong"], approval=True, max_concurrency=1),
    agent("pong", tools=["ping"], approval=True, max_concurrency=1),
]
if url := os.environ.get("SERVICE_URL"):
    schema = {"type": "object", "properties": {"status": {"type": "integer"}}}
    service = http_tool(
        name="service", url=url, description="Work.", parameters=schema, deferred=600
    )

app = Celery("theirs", broker="memory://", set_as_current=False)


@app.task(bind=True, name="shop.add", autoretry_for=[OSError], rate_limit="3/h")
def add(self, a: int, b: int = 2) -> int:
    """Add two numbers."""
    if a < 0:
        raise OSError("The till is shut.")
    return a + b


add_tool = tool(add)

import asyncio

from opentelemetry import trace

from toolrelay import agent_tool, tool

tracer = trace.get_tracer("mine")


@tool
async def quick(text: str = "") -> str:
    """Make a span of its own."""
    with tracer.start_as_current_span("inside"):
        return text.upper()


@tool
def crash() -> str:
    """Raise."""
    with tracer.start_as_current_span("inside"):
        pass
    raise KeyError("oops")


@tool(approval=True)
def ask() -> str:
    """Need a person."""
    return "ok"


@tool(background=True)
def later() -> str:
    """Outlive the run."""
    return "finished"


@tool(timeout=0.2)
async def stall() -> None:
    """End in doubt."""
    await asyncio.Event().wait()


helper = agent_tool(name="helper", description="Help.", instructions="Help.", tools=["quick"])

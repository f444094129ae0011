from toolrelay import agent_tool, tool


@tool
def read() -> str:
    """Read a page."""
    return "word " * 800


reader = agent_tool(name="reader", description="Reads.", instructions="Read.", tools=["read"])

"""Every function of the leaderboard's cases, as a tool that reports what it was given."""

from tests.quick.orchestrator.providers.bfcl import read_cases
from toolrelay import ToolContext, tool


def echo(name, function):
    async def report(ctx: ToolContext, **arguments):
        return {"id": ctx.tool_call_id, "tool": name, "arguments": arguments}

    return tool(report, name=name, **function)


tools = [echo(name, f) for case in read_cases() for name, f in case.functions.items()]

"""Slow work on a queue of its own, so that it never holds up the quick tools."""

import time
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from toolrelay import ToolContext, ToolError, tool

_SECTIONS = ("Summary", "Figures", "Trends", "Risks", "Next steps")


@dataclass
class Report:
    title: str
    sections: list[str]
    source: str = "sample data, not a real report"


@tool(queue="slow", idempotent=True, timeout=600)
def build_report(
    topic: Annotated[str, Field(min_length=1, max_length=200)],
    ctx: ToolContext,
    seconds: Annotated[float, Field(ge=0, le=300)] = 2,
) -> Report:
    """Build a sample report. It takes a while.

    Args:
        topic: What the report is about.
        seconds: How long to spend on it.
    """
    for done, section in enumerate(_SECTIONS):
        ctx.progress(f"Writing {section}", done / len(_SECTIONS))
        deadline = time.monotonic() + seconds / len(_SECTIONS)
        while (left := deadline - time.monotonic()) > 0:
            # Nothing can stop a thread from outside, so long work looks for itself.
            if ctx.cancelled:
                raise ToolError("The report was stopped before it was finished.")
            time.sleep(min(left, 0.1))  # Stands in for the work.
    return Report(f"Report on {topic}", list(_SECTIONS))

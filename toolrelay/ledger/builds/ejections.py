"""Why workers are ejected. The ledger decides that by itself: see lua/ejection/ejection.lua."""

from collections import defaultdict
from datetime import datetime

from pydantic import BaseModel

from ...display import count
from ...records import Ejection
from ...redis.replies import Script
from ...redis.rows import decode_readable
from ...redis.scripts import Scripts

_READ_EJECTIONS = Script("read_ejections", list[str])


class _Out(BaseModel):
    worker: str
    tool: str
    at: datetime
    failures: int
    error_type: str | None = None
    successes: int
    failed_probes: int = 0

    @property
    def reason(self) -> str:
        error = f", last with {self.error_type}" if self.error_type else ""
        others = "calls of it went on running"
        if self.successes:
            others = f"{count(self.successes, 'attempt')} succeeded"
        said = f"It failed {self.tool} {self.failures} times in a row{error}."
        said += f" On other workers, {others}."
        if self.failed_probes:
            said += f" It has failed {count(self.failed_probes, 'probe')} since."
        return said


async def read_ejections(scripts: Scripts) -> dict[str, list[Ejection]]:
    """By the worker's name."""
    found = defaultdict(list)
    entries = decode_readable(_Out, await scripts.run(_READ_EJECTIONS))
    for out in sorted(entries, key=lambda out: out.tool):
        found[out.worker].append(Ejection(tool=out.tool, since=out.at, reason=out.reason))
    return found

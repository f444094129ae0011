"""The tool that every worker has, for `toolrelay doctor`."""

from toolrelay.ledger.work import PROBE
from toolrelay.tools import tool
from toolrelay.tools.loading import Toolbox


def with_probe(toolbox: Toolbox, worker: str) -> Toolbox:
    async def probe() -> str:
        return worker

    # The probe's own name is one that `tool` refuses, so that no user can take it.
    made = tool(probe, description=PROBE.description)
    made.spec = PROBE
    return Toolbox({**toolbox.tools, PROBE.name: made}, toolbox.lifespans)

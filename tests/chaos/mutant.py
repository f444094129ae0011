"""A copy of the package in which a message is enough to start a call, as in plain Celery."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]

_CUTS = [
    ("records.lua", "call and Records.is_ready(call) and", "call and"),
    ("read_assignment.lua", " or not Records.is_ready(call)", ""),
    # Meant for rolling deploys, but it too would stop a second start.
    ("claim_call.lua", "if previous and not previous.harmless and", "if false and"),
    # A call that has started has no time of queueing, and the script would trip over that.
    ("claim_call.lua", "queued_at = call.queued_at,", "queued_at = Batch.now,"),
]


def without_claim_check(folder):
    """Make the copy, and give the environment in which a process imports it."""
    package = folder / "toolrelay"
    shutil.copytree(ROOT / "toolrelay", package)
    for name in ("orchestrator", "workers"):
        shutil.copytree(ROOT / name, package / name)
    for name, check, replacement in _CUTS:
        [script] = (package / "ledger" / "lua").rglob(name)
        source = script.read_text()
        assert source.count(check) == 1, f"{name} has changed: update the cuts in {__file__}"
        script.write_text(source.replace(check, replacement))
    return {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}"}

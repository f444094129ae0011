"""What is particular to the steps of a sub-agent's run."""

from dataclasses import replace
from itertools import chain

from toolrelay.jsontext import dumps
from toolrelay.ledger.snapshot import Snapshot
from toolrelay.ledger.transcripts.messages import Transcript
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.turns import Ending
from toolrelay.records import CallStatus, RunStatus
from toolrelay.records.outcome import Outcome
from toolrelay.store.names import FILE_ID, MAX_FILES
from toolrelay.text import cut_for_model
from toolrelay.tools.execution.outcomes import NO_TEXT

from .toolset import first_unmatched


async def missing_tool(catalog: Snapshot, plan: Plan) -> str | None:
    """Why a sub-agent cannot start. Any other run was checked when it was admitted."""
    if plan.descent is None or (index := await first_unmatched(catalog, plan.tools, None)) is None:
        return None
    return (
        f"No tool matches {plan.tools[index]!r}, which {plan.descent.tools[-1]} names: start a "
        "worker that has it, or `toolrelay publish` its module."
    )


def with_answer_for_parent(ending: Ending, transcript: Transcript) -> Ending:
    """The parent is given the answer, and those of the run's files that the answer names."""
    answered = ending.status in (RunStatus.COMPLETED, RunStatus.INCOMPLETE)
    if not answered or (descent := transcript.plan.descent) is None:
        return ending
    output = ending.output or ""
    content = descent.note + (cut_for_model(output, descent.max_result_chars) or NO_TEXT)
    if ending.status is RunStatus.INCOMPLETE:
        content += f"\n[This may be incomplete: {ending.stop_reason} cut the sub-agent short.]"
    named = {found[0] for found in FILE_ID.finditer(output)}
    files = {file.id: file for file in chain(*transcript.files().values()) if file.id in named}
    outcome = Outcome(
        status=CallStatus.SUCCEEDED,
        content=content,
        result=output if ending.output_is == "json" else dumps(output),
        whole="" if len(output) > descent.max_result_chars else None,
        files=tuple(files.values())[:MAX_FILES],
    )
    return replace(ending, for_parent=outcome)

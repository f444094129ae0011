"""A sub-agent's run, as its worker prepares it. lua/runs/agents.lua adds what it inherits."""

from dataclasses import replace
from typing import NamedTuple

from ..jsontext import dumps
from ..records import CallStatus
from ..records.files import with_file_list
from ..records.ids import new_run_id
from ..records.outcome import Delegation, Outcome
from ..records.runs import title_of
from ..redis.replies import Script
from ..redis.scripts import Scripts, ms, present
from ..store.names import MAX_FILES, folder_of
from ..store.values import Values
from ..store.workspace import Workspace
from .codec import decode_files
from .transcripts.plan import ParentAgents, Plan
from .transcripts.reader import load_transcript

_NOT_STARTED = Outcome(
    status=CallStatus.FAILED,
    content="The sub-agent could not be started. Nothing was done.",
    harmless=True,
    final=True,
)


class _Parent(NamedTuple):
    plan: str | None
    given_files: str | None


_READ_PLAN = Script("read_plan", _Parent)


async def prepare_child(
    scripts: Scripts, values: Values, asked: Delegation, workspace: Workspace
) -> dict[str, object] | Outcome:
    """The new run, in the form that the script takes, or why there can be none."""
    stored, given = await scripts.run(_READ_PLAN, id=workspace.owner.id)
    transcript = await load_transcript(values, {"plan": stored} if stored else {})
    if transcript.is_lost:
        why = "The messages of the calling run are gone."
        return replace(_NOT_STARTED, error_type="damaged_record", error_message=why)
    parent = transcript.plan
    if (model := asked.model or parent.model or parent.default_model) is None:
        why = f"Give {asked.tool} a model, or set TOOLRELAY_MODEL on the orchestrator."
        return replace(_NOT_STARTED, error_type="model_not_found", error_message=why)

    files = list(({file.id: file for file in decode_files(given)} | workspace.given).values())
    task = [{"role": "user", "content": asked.task}]
    plan = Plan(
        **asked.model_dump(include=Plan.model_fields.keys() - {"model"}),
        input=with_file_list(files[-MAX_FILES:], task) if files else task,
        model=model,
        allowed_tools=parent.allowed_tools,
        descent=ParentAgents(
            tools=[*(parent.descent.tools if parent.descent else ()), asked.tool],
            max_result_chars=asked.max_result_chars,
            note=asked.note,
        ),
    )
    owner = workspace.owner._replace(id=new_run_id())
    writes = values.writes(owner)
    kept, folders = writes.keep(plan.encode()), {folder_of(file.id) for file in files}
    if writes.pending:
        folders.add(owner.folder)
        await values.write(writes)
    listed = [file.as_result() for file in files]
    return {
        "run": present(
            id=owner.id,
            title=title_of(asked.task),
            model=model,
            time_left=ms(asked.run_timeout),
            token_limit=asked.max_total_tokens,
            fail_fast=asked.on_tool_failure == "fail" or None,
        ),
        "fields": present(trace=asked.trace, files=dumps(listed) if listed else None),
        "plan": kept,
        **(
            {"files": listed, "folders": sorted(folders), "own_folder": owner.folder}
            if folders
            else {}
        ),
    }

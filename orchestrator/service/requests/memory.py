"""A chat client's memory.

A chat client sends back only what was said. Where that is exactly what an earlier run said, the new
run goes on from that one, so that its model still has the earlier calls and their results.
"""

from collections.abc import Sequence
from dataclasses import replace

from toolrelay.ledger.calls import Calls
from toolrelay.ledger.new_run import NewRun
from toolrelay.ledger.runs import StoredRun
from toolrelay.ledger.transcripts.messages import instructions_in
from toolrelay.records import Message

from ...offload import offload
from .inheriting import Inheritance, unanswered, with_background_results
from .inputs import RunRequest
from .utterances import exchanges_in, text_of

_MAX_UNANSWERED = 8


def names_a_person(run: NewRun) -> bool:
    """Otherwise two people behind one key, who said the same, could get each other's results."""
    params = run.plan.model_params
    return bool(
        run.customer or run.context or params.get("user") or params.get("safety_identifier")
    )


async def remembering(
    body: RunRequest, run: NewRun, earlier: StoredRun, calls: Calls, size: int
) -> NewRun:
    """The run as a continuation, or as it is if its messages do not extend the earlier run's."""
    sent, kept = run.plan.input, earlier.transcript.history()
    end = max((at for at, m in enumerate(sent, 1) if m["role"] == "assistant"), default=0)
    if not earlier.summary.ended or earlier.summary.parent_run_id or not 0 < end < len(sent):
        return run
    if not (end := await offload(lambda: _count_known(sent, kept, end), size=size)):
        return run

    transcript, owed = await with_background_results(earlier, calls)
    # The client's instructions are today's, and may have the time in them.
    instructions, old = instructions_in(sent), len(instructions_in(kept))
    messages = [*instructions, *transcript.history()[old:], *sent[end:]]
    link = {
        "previous_run_id": earlier.summary.id,
        "branch": earlier.branch,
        "learns_of": unanswered(earlier.summary, transcript),
    }
    run = replace(run, plan=run.plan.model_copy(update={"input": messages}))
    run = Inheritance(body, transcript, link, earlier.given_files, owed).apply(run)
    if moved := len(instructions) - old:
        natives = {at + moved: native for at, native in run.plan.input_natives.items()}
        run = replace(run, plan=run.plan.model_copy(update={"input_natives": natives, "cut": None}))
    return run


def _count_known(sent: Sequence[Message], kept: Sequence[Message], answered: int) -> int:
    """How many of the messages the earlier run has too, or 0 if they do not go on from it.

    Some that follow the first `answered` may be among them, if their runs failed.
    """
    asked = [at + 1 for at in range(answered, len(sent) - 1) if sent[at]["role"] == "user"]
    ends = [answered, *asked[-_MAX_UNANSWERED:]]
    return next((end for end in reversed(ends) if _says_the_same(sent[:end], kept)), 0)


def _says_the_same(sent: Sequence[Message], kept: Sequence[Message]) -> bool:
    """The oldest messages may be missing. A history with edits or with calls is used as it is."""
    ours, theirs = exchanges_in(sent), exchanges_in(kept)
    known = {text_of(message) for message in kept if _instructs(message)}
    later = sent[len(instructions_in(sent)) :]
    return (
        0 < len(ours) <= len(theirs)
        and all(text_of(message) in known for message in later if _instructs(message))
        and all(
            (one.question, one.attachments) == (other.question, other.attachments)
            and (one.has_replies_of(other) or not (one.followed or other.concluded))
            and not one.call_ids
            for one, other in zip(reversed(ours), reversed(theirs), strict=False)
        )
    )


def _instructs(message: Message) -> bool:
    return message["role"] in ("system", "developer")

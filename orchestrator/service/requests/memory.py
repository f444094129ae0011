"""A chat client's memory.

A chat client sends back only what was said. Where that is exactly what an earlier run said, the new
run goes on from that one, so that its model still has the earlier calls and their results.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from toolrelay.ledger.calls import Calls
from toolrelay.ledger.new_run import NewRun
from toolrelay.ledger.runs import StoredRun
from toolrelay.records import Message

from ...offload import offload
from .inheriting import Inheritance, with_background_results
from .inputs import RunRequest
from .utterances import exchanges_in, text_of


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
    if not await offload(lambda: _says_the_same(sent[:end], kept), size=size):
        return run

    transcript, owed = await with_background_results(earlier, calls)
    # The client's instructions are today's, and may have the time in them.
    instructions, old = _instructions(sent), len(_instructions(kept))
    messages = [*instructions, *transcript.history()[old:], *sent[end:]]
    link = {"previous_run_id": earlier.summary.id, "branch": earlier.branch}
    run = replace(run, plan=run.plan.model_copy(update={"input": messages}))
    run = Inheritance(body, transcript, link, earlier.given_files, owed).apply(run)
    if moved := len(instructions) - old:
        natives = {at + moved: native for at, native in run.plan.input_natives.items()}
        run = replace(run, plan=run.plan.model_copy(update={"input_natives": natives, "cut": None}))
    return run


def _says_the_same(sent: Sequence[Message], kept: Sequence[Message]) -> bool:
    """A client may drop the oldest messages. One that edits any, or keeps calls, has its way."""
    ours, theirs = exchanges_in(sent), exchanges_in(kept)
    known = {text_of(message) for message in kept if _instructs(message)}
    later = sent[len(_instructions(sent)) :]
    return (
        0 < len(ours) <= len(theirs)
        and all(text_of(message) in known for message in later if _instructs(message))
        and all(
            (one.question, one.attachments) == (other.question, other.attachments)
            and one.has_replies_of(other)
            and not one.call_ids
            for one, other in zip(reversed(ours), reversed(theirs), strict=False)
        )
    )


def _instructs(message: Message) -> bool:
    return message["role"] in ("system", "developer")


def _instructions(messages: Sequence[Message]) -> list[Message]:
    return list(takewhile(_instructs, messages))

"""Telling the model that a person changed a call's arguments."""

from dataclasses import replace

from toolrelay.records import CallStatus, Policy
from toolrelay.records.outcome import Outcome
from toolrelay.text import shorten

_MAX_EDIT_CHARS = 4_000


def edit_note(edit: str | None, policy: Policy, *, succeeded: bool = True) -> str:
    """The text that goes before the result. The user, who reads a direct result, needs none."""
    if not edit or (policy.return_direct and succeeded):
        return ""
    return f"A person changed the arguments to {shorten(edit, _MAX_EDIT_CHARS)}.\n\n"


def with_edit_noted(outcome: Outcome, edit: str | None, policy: Policy) -> Outcome:
    if not (note := edit_note(edit, policy, succeeded=outcome.status is CallStatus.SUCCEEDED)):
        return outcome
    child = outcome.child and outcome.child.model_copy(update={"note": note})
    return replace(outcome, content=note + outcome.content, child=child)

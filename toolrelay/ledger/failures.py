"""Which failed calls a bulk retry passes over, and why."""

from typing import Any, NamedTuple

from ..redis.replies import Script
from ..redis.scripts import Scripts

UNCERTAIN = "uncertain"

_AFTER_ITS_WORK = {"result_not_serializable", "result_too_large", "render_failed", "file_not_kept"}
"""The errors of a tool that returned, and whose result could not be kept."""
_PLACE = ("id", "iteration", "position", "fingerprint", "context_digest")


class FailedCall(NamedTuple):
    id: str
    run_id: str
    tool: str
    passed_over: str | None
    """The reason, as `Retried.skipped` names it."""


_FIND_SUPERSEDED = Script("find_superseded", list[str])


async def sort_out(scripts: Scripts, calls: list[dict[str, Any]]) -> list[FailedCall]:
    """`calls` are as the scripts store them."""
    places = [
        {name: call[name] for name in _PLACE if name in call}
        for call in calls
        if "fingerprint" in call
    ]
    superseded = set(await scripts.run(_FIND_SUPERSEDED, calls=places)) if places else set()
    return [
        FailedCall(
            id=call["id"],
            run_id=call["id"].partition(".")[0],
            tool=call["tool"],
            passed_over=_reason(call, is_superseded=call["id"] in superseded),
        )
        for call in calls
    ]


def _reason(call: dict[str, Any], *, is_superseded: bool) -> str | None:
    attempts, resolution = call.get("attempts"), call.get("resolution")
    began = attempts and not attempts[-1].get("harmless") and not call.get("idempotent")
    error_type = call.get("error", {}).get("type")
    returned = began and error_type in _AFTER_ITS_WORK
    if call.get("in_doubt"):
        return "in_doubt"
    if resolution["happened"] if resolution else returned:
        return "happened"
    if call.get("retried_by"):
        return "already_retried"
    # It did not run. Retrying it as well as the call that it repeats would make the effect twice.
    if call.get("duplicate_of") or error_type == "history_unavailable":
        return "repeat"
    if is_superseded:
        return "asked_again"
    return UNCERTAIN if began and not resolution else None

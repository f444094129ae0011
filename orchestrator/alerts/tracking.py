"""Which alerts start, go on and end, given the figures and the alerts that are open."""

from collections.abc import Iterator
from typing import NamedTuple

from toolrelay.records.ids import new_token
from toolrelay.stats.alerts import Change, StoredAlert, alert_key

from .conditions import CONDITIONS, Finding
from .figures import Figures
from .wording import without_markup

_MAX_OPEN_PER_CONDITION = 100
_MAX_STARTS_PER_CHECK = 20
"""Each has its cause looked up. The others stay pending until a later check."""


class Decision(NamedTuple):
    change: Change
    finding: Finding | None


def new_alert_id() -> str:
    return f"alert_{new_token()}"


def decide(figures: Figures) -> Iterator[Decision]:
    now, starts = figures.now, 0
    for name, severity, seconds, find in CONDITIONS:
        found: dict[str, Finding] = {}
        for finding in find(figures):
            found.setdefault(alert_key(name, finding.labels), finding)
        known = {key: alert for key, alert in figures.open.items() if alert.name == name}
        for key in known.keys() - found.keys():
            ended = known.pop(key).model_copy(update={"resolved_at": now})
            yield Decision(Change("resolved" if ended.fired_at else "dropped", ended), None)

        room = _MAX_OPEN_PER_CONDITION - len(known)
        for key, finding in found.items():
            if key not in known and (room := room - 1) < 0:
                continue
            alert = known.get(key) or StoredAlert(
                id=new_alert_id(), name=name, severity=severity, labels=finding.labels, since=now
            )
            facts = {"value": round(finding.value, 3), "baseline": finding.baseline}
            alert = alert.model_copy(update=facts)
            wait = seconds if finding.seconds is None else finding.seconds
            is_due = not alert.fired_at and (now - alert.since).total_seconds() >= wait
            if is_due and (starts := starts + 1) <= _MAX_STARTS_PER_CHECK:
                said = {"fired_at": now, "text": without_markup(finding.text), "page": finding.page}
                yield Decision(Change("firing", alert.model_copy(update=said)), finding)
            elif alert != known.get(key):
                yield Decision(Change("updated" if key in known else "pending", alert), finding)

"""The transcripts that an orchestrator has read, so that a run's next step reads one turn only.

Each is kept under the claim that read it. The ledger names that claim when it sends only what is
new, so a transcript is never joined to a history that another orchestrator or a failover changed.
"""

from typing import NamedTuple

from cachetools import FIFOCache

_MAX_CHARS = 16 * 2**20
_MAX_CHARS_OF_ONE = _MAX_CHARS // 8


class _Kept(NamedTuple):
    token: str
    fields: dict[str, str]
    chars: int


class KeptTranscripts:
    """When it is full, the transcript that has waited longest is forgotten."""

    def __init__(self) -> None:
        self._by_run: FIFOCache[str, _Kept] = FIFOCache(_MAX_CHARS, lambda kept: kept.chars)

    def keep(self, run_id: str, token: str, fields: dict[str, str]) -> None:
        self.forget(run_id)
        chars = sum(map(len, fields)) + sum(map(len, fields.values()))
        if chars <= _MAX_CHARS_OF_ONE:
            self._by_run[run_id] = _Kept(token, fields, chars)

    def joined(self, run_id: str, token: str, gained: dict[str, str]) -> dict[str, str]:
        """The fields that this claim read, and those gained since. Empty if they are not kept."""
        kept = self._by_run.get(run_id)
        return kept.fields | gained if kept and kept.token == token else {}

    def forget(self, run_id: str) -> None:
        self._by_run.pop(run_id, None)

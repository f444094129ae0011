"""The transcripts that an orchestrator has read, so that a run's next step reads one turn only.

Each is kept under the claim that read it. The ledger names that claim when it sends only what is
new, so a transcript is never joined to a history that another orchestrator or a failover changed.
"""

from typing import NamedTuple

from cachetools import FIFOCache

from .messages import Transcript

_MAX_CHARS = 16 * 2**20
_MAX_CHARS_OF_ONE = _MAX_CHARS // 8


class _Kept(NamedTuple):
    token: str
    transcript: Transcript
    chars: int


class KeptTranscripts:
    """When it is full, the transcript that has waited longest is forgotten."""

    def __init__(self) -> None:
        self._by_run: FIFOCache[str, _Kept] = FIFOCache(_MAX_CHARS, lambda kept: kept.chars)

    def keep(self, run_id: str, token: str, transcript: Transcript) -> None:
        self.forget(run_id)
        fields = transcript.fields
        chars = sum(map(len, fields)) + sum(map(len, fields.values()))
        if chars <= _MAX_CHARS_OF_ONE:
            self._by_run[run_id] = _Kept(token, transcript, chars)

    def joined(self, run_id: str, token: str, turn: dict[str, str]) -> Transcript:
        """What this claim read, and the turn that it has gained since. Empty if it is not kept."""
        kept = self._by_run.get(run_id)
        return kept.transcript.with_turn(turn) if kept and kept.token == token else Transcript({})

    def forget(self, run_id: str) -> None:
        self._by_run.pop(run_id, None)

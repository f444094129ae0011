"""The results that wait on this worker for the store, and have given up their slots.

There are limits to their number, their memory and their files. Past those a result keeps its slot,
so the worker stops making results that it has nowhere to put.
"""

from toolrelay.records.outcome import Outcome

MAX_WAITING_RESULTS = 1000
_MAX_CHARS = 128 * 2**20
_MAX_FILE_BYTES = 2**30


class WaitingResults:
    def __init__(self) -> None:
        self._sizes: dict[str, tuple[int, int]] = {}
        self._chars = self._file_bytes = 0

    def admit(self, token: str, outcome: Outcome) -> bool:
        """False if there is no room for it."""
        chars = len(outcome.content) + len(outcome.result or "")
        file_bytes = sum(file.size for file in outcome.files)
        if self._sizes and (
            len(self._sizes) >= MAX_WAITING_RESULTS
            or self._chars + chars > _MAX_CHARS
            or self._file_bytes + file_bytes > _MAX_FILE_BYTES
        ):
            return False
        self._sizes[token] = chars, file_bytes
        self._chars += chars
        self._file_bytes += file_bytes
        return True

    def discard(self, token: str) -> None:
        chars, file_bytes = self._sizes.pop(token, (0, 0))
        self._chars -= chars
        self._file_bytes -= file_bytes

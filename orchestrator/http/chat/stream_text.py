"""Turns a run's deltas, which a retry may void, into text that can only be added to."""

from collections.abc import Iterable

from toolrelay.records import Event, EventType

from ...service.drafts import draft_after

_BETWEEN_TURNS = "\n\n"


class TextWithdrawn(Exception):
    """Text that has been sent is no longer part of the answer."""


class StreamText:
    """The text is what the model said before its calls, its replies, and then the output."""

    def __init__(self, *, replies: bool = True) -> None:
        self._has_replies = replies
        self._last_reply: str | None = None
        """Unless the model has written since. It stays the output of a run that says no more."""
        self._earlier_turns: list[str] = []
        self._turn = ""
        self._sent = ""

    def take(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.type == EventType.MODEL_RESPONDED and event.details["calls"]:
                self._earlier_turns.append(self._turn)
            elif event.type == EventType.RUN_REPLIED and self._has_replies:
                self._last_reply = event.details["text"]
                self._earlier_turns.append(event.details["text"])
            elif event.type == EventType.MODEL_DELTA:
                self._last_reply = None
            self._turn = draft_after(self._turn, [event])

    def more(self) -> str:
        """What to send now. A model that starts again may yet catch up with what was sent."""
        text = self._with(self._turn)
        return "" if self._sent.startswith(text) else self._advance(text)

    def rest(self, output: str | None) -> str:
        """What is left to send, once the run has ended."""
        return self._advance(self._with("" if output == self._last_reply else output or ""))

    def _with(self, last: str) -> str:
        return _BETWEEN_TURNS.join(text for text in [*self._earlier_turns, last] if text.strip())

    def _advance(self, text: str) -> str:
        if not text.startswith(self._sent):
            raise TextWithdrawn
        added, self._sent = text[len(self._sent) :], text
        return added

"""What the three APIs' streams have in common."""

from typing import Any, Protocol

import orjson

from .failures import MAX_REPLY_BYTES, ErrorType, ModelError, too_large
from .untrusted import as_json, well_formed


class Joiner(Protocol):
    """Joins the events of a stream into the body that a plain request would have got."""

    finished: bool
    """The last event or `[DONE]` has come, so there is no need to wait for a hang-up."""

    def add(self, event: object) -> str:
        """Take one event, and return the text that it adds to the answer."""

    def whole(self) -> dict[str, Any]: ...


class SizeLimit:
    """Counts what a stream adds to its reply. The events around that can be many times larger."""

    def __init__(self) -> None:
        self._size = 0

    def count(self, kept: object) -> None:
        try:
            self._size += len(orjson.dumps(kept))
        except TypeError:  # It has a flaw, which is for the reply's reader to judge.
            self._size += len(as_json(kept))
        if self._size > MAX_REPLY_BYTES:
            raise too_large()


class TextDeltas:
    """Holds back half a surrogate pair: servers that count in UTF-16 split them."""

    def __init__(self) -> None:
        self._half_character = ""

    def whole(self, text: str) -> str:
        text, self._half_character = self._half_character + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half_character = text[:-1], text[-1]
        return well_formed(text)


def ended_early() -> ModelError:
    return ModelError(
        ErrorType.CUT_OFF,
        "The model's stream ended before its reply did: "
        "check the server, and the timeouts of any proxy in front of it.",
    )

"""What the user said in a list of messages, whichever way a client has spelled it."""

from collections.abc import Sequence

from toolrelay.jsontext import digest
from toolrelay.records import Message
from toolrelay.records.files import FILES_HEADING
from toolrelay.records.transcript import CORRECTION


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return " ".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def is_from_user(message: Message) -> bool:
    """A run adds two kinds of message with the user's role, which no user wrote."""
    return message["role"] == "user" and not text_of(message).startswith(
        (CORRECTION, FILES_HEADING)
    )


def words_of(message: Message) -> str:
    """A user's text, without its white space and the list of files that a run adds to it."""
    return "".join(text_of(message).partition(FILES_HEADING)[0].split())


def said_in(messages: Sequence[Message]) -> str | None:
    """A digest that changes when the user writes again. None if no user has written."""
    own = [message for message in messages if is_from_user(message)]
    return digest(len(own), words_of(own[-1]))[:12] if own else None

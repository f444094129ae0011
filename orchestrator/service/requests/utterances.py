"""What was said in a list of messages, whichever way a client has spelled it.

Texts are compared without their white space, since clients trim and join them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from toolrelay.jsontext import digest
from toolrelay.records import Message
from toolrelay.records.files import FILES_HEADING
from toolrelay.records.transcript import CORRECTION, READ_RESULT


@dataclass(slots=True)
class Exchange:
    """One message of the user, and all that followed it before the next."""

    question: str
    attachments: list[object]
    """The parts of the user's message that are not text."""
    replies: list[str] = field(default_factory=list)
    call_ids: list[str] = field(default_factory=list)
    answer: str = ""
    """The last reply, with its white space."""
    followed: bool = False
    """Any message of the assistant came after the question."""
    concluded: bool = False
    """The assistant had the last word, as it does not in a run that failed."""

    def has_replies_of(self, other: "Exchange") -> bool:
        """A client may keep only the last reply, or all of them joined, as a stream sends them."""
        same_last = self.replies[-1:] == other.replies[-1:]
        return same_last or "".join(self.replies) == "".join(other.replies)

    def could_be(self, other: "Exchange") -> bool:
        """Also true where one side has no reply, or only a part of the other's."""
        return self.question == other.question and (
            not (self.replies and other.replies)
            or self.replies[-1] in "".join(other.replies)
            or other.replies[-1] in "".join(self.replies)
        )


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


def question_of(message: Message) -> str:
    """A user's text, without the list of files that a run adds to it."""
    return _squeeze(text_of(message).partition(FILES_HEADING)[0])


def said_in(messages: Sequence[Message]) -> str | None:
    """A digest that changes when the user writes again. None if no user has written."""
    own = [message for message in messages if is_from_user(message)]
    return digest(len(own), question_of(own[-1]))[:12] if own else None


def preamble_of(messages: Sequence[Message]) -> str:
    """What comes before the user's first message: a system prompt, or a greeting."""
    return _squeeze("".join(map(text_of, takewhile(lambda m: not is_from_user(m), messages))))


def exchanges_in(messages: Sequence[Message]) -> list[Exchange]:
    starts = [index for index, message in enumerate(messages) if is_from_user(message)]
    ends = [*starts[1:], len(messages)]
    return [_exchange(*messages[start:end]) for start, end in zip(starts, ends, strict=False)]


def _exchange(asking: Message, *following: Message) -> Exchange:
    parts = asking["content"] if isinstance(asking["content"], list) else ()
    exchange = Exchange(question_of(asking), [part for part in parts if "text" not in part])
    turns = [message for message in following if message["role"] == "assistant"]
    # Where tools had the last word, as with `return_direct`, their results are the answer.
    results = list(takewhile(lambda m: m["role"] == "tool", reversed(following)))
    if results and turns and _only_reads_results(turns[-1]):
        results = []
    for text in (*map(text_of, turns), "\n\n".join(map(text_of, reversed(results)))):
        if reply := _squeeze(text):
            exchange.replies.append(reply)
            exchange.answer = text
    exchange.call_ids = [call["id"] for turn in turns for call in turn.get("tool_calls") or ()]
    exchange.followed = bool(turns)
    exchange.concluded = bool(turns) and following[-1] is turns[-1]
    return exchange


def _only_reads_results(turn: Message) -> bool:
    functions = [call.get("function") for call in turn.get("tool_calls") or ()]
    return all(isinstance(each, dict) and each.get("name") == READ_RESULT for each in functions)


def _squeeze(text: str) -> str:
    return "".join(text.split())

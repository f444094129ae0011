"""Leaves out the images that a server refuses, and tells the model in their place."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from toolrelay.records import Message

from ..attachments import inline_data, longest_side
from ..records import Adjustment, Adjustments
from ..untrusted import as_json, as_list, as_object, as_str

_SAMPLED_CHARS = 2048
_SINGLE_GUESSES = 8


class Shown(NamedTuple):
    message: int
    part: int
    url: str

    @property
    def digest(self) -> str:
        sample = [len(self.url), self.url[:_SAMPLED_CHARS], self.url[-_SAMPLED_CHARS:]]
        return hashlib.sha256(as_json(sample).encode(errors="replace")).hexdigest()[:16]

    def is_in(self, text: str) -> bool:
        return self.url[-100:].rpartition(",")[2] in text


def shown_images(messages: list[Message], adjustments: Adjustments) -> list[Shown]:
    """The images that a request with these adjustments has, oldest first."""
    return [image for image, why in _judged(messages, adjustments) if not why]


def without_refused_images(messages: list[Message], adjustments: Adjustments) -> list[Message]:
    changed: dict[int, list[object]] = {}
    for image, why in _judged(messages, adjustments):
        if why:
            parts = changed.setdefault(image.message, list(messages[image.message]["content"]))
            text = f"(There is an image here, which you cannot be shown: {why}.)"
            parts[image.part] = {"type": "text", "text": text}
    return [
        {**message, "content": _as_content(changed[index])} if index in changed else message
        for index, message in enumerate(messages)
    ]


def guesses(messages: list[Message], images: list[Shown]) -> Iterator[list[Shown]]:
    """Which images to leave out when the server does not say. The fewest come first."""
    last_reply = max((i for i, m in enumerate(messages) if m.get("role") == "assistant"), default=0)

    def suspicion(image: Shown) -> tuple[bool, bool, int]:
        side = longest_side(image.url)
        is_unreadable = side is None and inline_data(image.url) is not None
        return image.message >= last_reply, is_unreadable, side or 0

    suspects = sorted(images, key=suspicion, reverse=True)
    yield from ([image] for image in suspects[:_SINGLE_GUESSES])
    yield from (suspects[:count] for count in (2, 4, 8, len(suspects)))


def _judged(messages: list[Message], adjustments: Adjustments) -> list[tuple[Shown, str | None]]:
    """Each image, with the reason if it is left out."""
    refused = Adjustment.NO_IMAGE.subjects(adjustments)
    most, side = (kind.least(adjustments) for kind in (Adjustment.MAX_IMAGES, Adjustment.MAX_SIDE))
    if not refused and most is None and side is None:
        return [(image, None) for image in _images(messages)]
    judged, kept = [], 0
    for image in reversed([*_images(messages)]):
        why = None
        if side is not None and (longest_side(image.url) or 0) > side:
            why = f"it is over {side} pixels on one side"
        elif refused and image.digest in refused:
            why = "your server refused it"
        elif most is not None and kept >= most:
            why = f"your server takes only the newest {most}" if most else "your server takes none"
        kept += not why
        judged.append((image, why))
    return judged[::-1]


def _images(messages: list[Message]) -> Iterator[Shown]:
    for index, message in enumerate(messages):
        for at, part in enumerate(map(as_object, as_list(message.get("content")))):
            if part.get("type") == "image_url":
                image = part.get("image_url")
                yield Shown(index, at, as_str(image) or as_str(as_object(image).get("url")))


def _as_content(parts: list[object]) -> str | list[object]:
    """A server that takes no images often takes no list of parts either."""
    fields = [as_object(part) for part in parts]
    if all(part.get("type") == "text" for part in fields):
        return "\n".join(as_str(part.get("text")) for part in fields)
    return parts

"""Makes one list of calls from a stream, whose events may describe each call several times.

A call's arguments can come when it begins, in pieces, when it ends, and in a closing copy of the
whole reply. Servers leave any of these blank or out. A call runs only on whole arguments that no
other part of the stream contradicts, and a call that any part names is kept.
"""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .calls import Disputed
from .history import Item
from .untrusted import as_json, as_str, joined

_BLANK = ("", "{}", "null", '""', '"{}"')
_MAX_VERSIONS = 8


@dataclass(slots=True, eq=False)
class StreamedCall:
    """All that a stream has said of one call."""

    id: str = ""
    item_id: str = ""
    name: str = ""
    fields: Item = field(default_factory=dict)
    """The call as its API writes it."""
    pieces: list[str] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    """Each text that was given as the whole of its arguments."""
    ended: bool = True
    disputed: bool = False

    def describe(self, fields: Item, call_id: object, name: object, arguments: object) -> None:
        """Take a description of the whole call. What it leaves blank stays as it was."""
        self.fields |= {key: value for key, value in fields.items() if value not in (None, "")}
        self.disputed |= bool(self.name and as_str(name) and name != self.name)
        self.id, self.name = as_str(call_id) or self.id, as_str(name) or self.name
        self.versions.append(as_text(arguments))

    def arguments(self) -> str:
        given = [joined(self.pieces), *self.versions]
        texts = [text for text in dict.fromkeys(given) if not _is_blank(text)]
        if not texts:
            blank = next(filter(None, reversed(given)), "")
            return blank if self.ended and not self.disputed else Disputed(blank)
        if len(texts) == 1 and not self.disputed:
            return texts[0]
        if len(texts) > _MAX_VERSIONS:
            return Disputed(texts[-1])
        best = max(reversed(texts), key=lambda text: (_value(text) is not None, len(text)))
        value, letters = _value(best), _letters(best)
        agree = all(text is best or _agrees(text, value, letters) for text in texts)
        return best if agree and not self.disputed else Disputed(best)

    def absorb(self, other: "StreamedCall") -> None:
        self.describe(other.fields, other.id, other.name, joined(other.pieces))
        self.versions += other.versions
        self.ended |= other.ended
        self.disputed |= other.disputed


def as_text(arguments: object) -> str:
    """Some servers send an object where the API has text."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else as_json(arguments)


def drop_placeholder(pieces: list[str], following: str) -> None:
    """Gateways pass on the {} that opens a call of Anthropic's, and then the real arguments."""
    if following.startswith("{") and pieces == ["{}"]:
        pieces.clear()


def reconcile(
    streamed: Sequence[StreamedCall], listed: Sequence[StreamedCall]
) -> list[StreamedCall]:
    """The calls of the stream's events, and those `listed` in a copy of the reply, each once."""
    twins = _pair(streamed, listed)
    known = {(call.id, _content(call)) for call in listed if call.id}
    following: dict[StreamedCall | None, list[StreamedCall]] = defaultdict(list)
    last = None
    for call in streamed:
        if call in twins:
            last = twins[call]
            call.absorb(last)
        elif known and (call.id, _content(call)) in known:
            continue  # It was streamed twice.
        following[last].append(call)
    calls = following[None] + [call for each in listed for call in following.get(each, [each])]
    return _with_strays_settled(calls)


def in_place_of_calls(items: Sequence[Item], kind: str, calls: Sequence[Item]) -> list[Item]:
    """The items, with these calls where those of this type were, and any more at the end."""
    left = deque(calls)
    placed = [
        left.popleft() if item.get("type") == kind else item
        for item in items
        if left or item.get("type") != kind
    ]
    return [*placed, *left]


def _pair(
    streamed: Sequence[StreamedCall], listed: Sequence[StreamedCall]
) -> dict[StreamedCall, StreamedCall]:
    twins: dict[StreamedCall, StreamedCall] = {}

    def by(
        key: Callable[[StreamedCall], Hashable], only: Callable[..., bool] | None = None
    ) -> None:
        taken = set(twins.values())
        free: dict[Hashable, deque[StreamedCall]] = defaultdict(deque)
        for call in listed:
            if call not in taken and (value := key(call)):
                free[value].append(call)
        for call in streamed:
            same = free.get(key(call)) if free and call not in twins else None
            if same and (only is None or only(call, same[0])):
                twins[call] = same.popleft()

    by(lambda call: call.id and (call.id, _content(call)))
    by(lambda call: call.id)
    keeps_ids = bool(twins)
    # Some servers make up new ids for the copy. To take that for more calls would run each twice.
    by(_content)
    by(lambda call: call.item_id, lambda one, other: not (keeps_ids and one.id and other.id))
    by(lambda call: call.name, lambda one, other: not (keeps_ids and one.id and other.id))
    return twins


def _with_strays_settled(calls: list[StreamedCall]) -> list[StreamedCall]:
    """Arguments that came with no call may be those that another call lacks."""
    strays = [call for call in calls if not (call.name or call.id)]
    if not strays:
        return calls
    named = [call for call in calls if call.name or call.id]
    lost = "".join(text for call in strays if not _is_blank(text := call.arguments()))
    blank = [call for call in named if _is_blank(call.arguments())]
    # They may only be the pieces of calls whose arguments came whole in another part.
    given_whole = "".join(call.arguments() for call in named if not any(call.pieces))
    if not lost or (not blank and _is_within(_letters(lost), _letters(given_whole))):
        return named
    for call in blank:
        call.disputed = True
    return calls


def _content(call: StreamedCall) -> tuple[str, str]:
    text = call.arguments()
    return call.name, "" if _is_blank(text) else _value(text) or text


def _agrees(text: str, value: str | None, letters: str) -> bool:
    """The same value, or what is left of it when pieces are lost or the whole is sent again."""
    if (own := _value(text)) is not None:
        return own == value
    rest = _letters(text).removeprefix("{}").replace(letters, "")
    return _is_within(rest, letters)


def _value(text: str) -> str | None:
    """One spelling for each JSON object. None if the text is not a whole one."""
    try:
        value: Any = _decode(text)
        value = _decode(value) if isinstance(value, str) else value  # Encoded twice.
        return json.dumps(value, sort_keys=True) if isinstance(value, dict) else None
    except (ValueError, RecursionError):
        return None


def _decode(text: str) -> Any:
    """A gateway in JavaScript writes 1.0 as 1 when it copies a call."""
    return json.loads(text, parse_float=lambda n: int(f) if (f := float(n)).is_integer() else f)


def _letters(text: str) -> str:
    return "".join(text.split())


def _is_blank(text: str) -> bool:
    return _letters(text) in _BLANK


def _is_within(part: str, whole: str) -> bool:
    rest: Iterator[str] = iter(whole)
    return all(letter in rest for letter in part)

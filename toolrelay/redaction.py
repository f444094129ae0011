"""Finding secrets in text, in the forms that programs usually quote them in."""

import base64
import html
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from urllib.parse import quote, quote_plus

from .completion_tokens import hide_tokens
from .jsontext import dumps

REDACTED = "[redacted]"
MIN_SECRET_CHARS = 12
"""A shorter one could match ordinary words, and so change a result."""

_WITH_SCHEME = re.compile(r"(Bearer|Basic|Token|Bot|OAuth|Api-?Key|Key|SSWS) +(\S+)", re.IGNORECASE)
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')
_PERCENT_ESCAPE = re.compile(r"%[0-9A-F]{2}")

_configured: frozenset[str] = frozenset()


def add_configured(credentials: Iterable[str]) -> None:
    """From now on this process hides these too, whichever tool quotes them."""
    global _configured
    _configured |= spellings_of(credentials, MIN_SECRET_CHARS)


class Secrets:
    """Hides some secrets, the configured credentials and completion tokens."""

    def __init__(self, values: Iterable[str] = (), *, shortest: int = MIN_SECRET_CHARS) -> None:
        self.spellings = spellings_of(values, shortest) if values else frozenset()

    def joined(self, others: Iterable["Secrets"]) -> "Secrets":
        joined = Secrets()
        joined.spellings = self.spellings.union(*(other.spellings for other in others))
        return joined

    def hide(self, text: str) -> str:
        if not (self.spellings or _configured):
            return hide_tokens(text)
        return _replace(hide_tokens(text), self._found_in(text))

    def hide_in_json(self, text: str) -> str:
        """The text stays valid JSON. A number that holds a secret becomes a string."""
        text = hide_tokens(text)
        if not (self.spellings or _configured):
            return text
        escaped = (_in_json(each) for each in chain(self.spellings, _configured) if "\\" in each)
        if not (self._found_in(text) or any(each in text for each in chain(*escaped))):
            return text

        def hidden(scalar: re.Match[str]) -> str:
            value = json.loads(scalar[0]) if scalar[0].startswith('"') else scalar[0]
            return scalar[0] if (clean := self.hide(value)) == value else json.dumps(clean)

        return _JSON_SCALAR.sub(hidden, text)

    def hide_in_bytes(self, data: bytes) -> bytes:
        return self.hide(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _found_in(self, text: str) -> list[str]:
        return [spelling for spelling in chain(self.spellings, _configured) if spelling in text]


def spellings_of(values: Iterable[str], shortest: int) -> frozenset[str]:
    parts = {part for value in values for part in _parts(value) if len(part) >= shortest}
    return frozenset(chain.from_iterable(map(_spellings, parts)))


def _parts(value: str) -> Iterator[str]:
    """The value, and what a server would quote of it: "Bearer X" without its first word."""
    yield value
    yield value.strip()
    if found := _WITH_SCHEME.fullmatch(value.strip()):
        yield found[2]
        if found[1].lower() == "basic":
            with suppress(ValueError):
                yield base64.b64decode(found[2], validate=True).decode().partition(":")[2]


def _spellings(value: str) -> set[str]:
    data = value.encode(errors="replace")
    in_urls = {quote(data), quote(data, safe=""), quote_plus(data)}
    in_urls |= {_PERCENT_ESCAPE.sub(lambda found: found[0].lower(), each) for each in in_urls}
    once = {value, repr(value)[1:-1], html.escape(value), *in_urls, *_in_json(value)}
    once.add(json.dumps(value)[1:-1].replace("/", r"\/"))  # As PHP writes JSON.
    if len(value) >= MIN_SECRET_CHARS:
        once.add(base64.b64encode(data).decode().rstrip("="))
    # Each may be inside a JSON string in turn, as a service's answer is in a result or a log line.
    return once.union(*map(_in_json, once))


def _in_json(text: str) -> set[str]:
    return {dumps(text)[1:-1], json.dumps(text)[1:-1]}


def _replace(text: str, spellings: Collection[str]) -> str:
    if not spellings:
        return text
    # Longest first, as one value may hold another. A short one counts only as a whole word.
    patterns = [
        re.escape(value) if len(value) >= 8 else rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
        for value in sorted(spellings, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), REDACTED, text)

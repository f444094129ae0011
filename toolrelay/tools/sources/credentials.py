"""Telling the credentials in a service's headers, environment, arguments and URL from its settings.

A setting, such as a region or a media type, must stay in the results that mention it.

A credential is a value whose name says so, or a URL's password. Outside the arguments, so is
anything that looks like a random token.
"""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from urllib.parse import parse_qsl, unquote, urlsplit

from ...redaction import Secrets, add_configured

_CREDENTIAL = re.compile(
    r"auth(?!or(?!iz))|key(?!word|space|board)|token(?!izer)|secret|passw|passphrase|pwd|cookie|"
    r"credential|signature|session|jwt|bearer|(?<![a-z])(pat|pass|sig)(?![a-z])"
)
_PLACE = re.compile(r"(file|path|dir|url|uri|host|sock)$")
_SETTING = re.compile(
    r"(domain|endpoint|issuer|audience|realm|region|provider|type|method|mode|scopes?|version|"
    r"agent|name|user|email|(client|project|tenant).?id)$"
)
"""Such as AUTH_METHOD or X-Auth-Email, whose names only mention a credential."""
_IDENTIFIER = re.compile(
    r"(ids?|version|agent|type|name|org|organization|project|account|tenant|workspace|base|sheet|"
    r"folder|bucket)$"
)
"""Its value may look random, and is no credential for that."""
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}")
_MAY_BE_A_KEY = re.compile(r"(?=\D*\d).{16,}")
_NAME_AND_VALUE = re.compile(r"([\w-]+)(?:=|: ?(?!//))(.+)")


def hide_credentials(values: Mapping[str, str], url: str | None = None) -> None:
    """Keep the credentials among these headers or variables out of results, errors and logs."""
    found = [each for name, value in values.items() for each in _credentials(name.lower(), value)]
    add_configured([*found, *_in_url(url or "")])


def hide_credentials_in_command(words: Sequence[str]) -> None:
    """As in `--token X`, `--token=X`, `--header "Authorization: X"` or a database's URL."""
    for before, word in pairwise(words):
        named = _NAME_AND_VALUE.fullmatch(word)
        name, value = named.groups() if named else (before, word)
        add_configured(_in_url(value))
        has_name = (named or before.startswith("-")) and not value.startswith(("-", "/"))
        if has_name and _CREDENTIAL.search(name.lower()):
            hide_credentials({name: value})


def keys_in_path(url: str) -> Secrets:
    """To hide in an error page, which often quotes the path that it was asked for.

    A webhook's key cannot be told from a record's id there, so results keep both.
    """
    parts = urlsplit(url).path.split("/")
    return Secrets(filter(_MAY_BE_A_KEY.match, {*parts, *map(unquote, parts)}))


def _credentials(name: str, value: str) -> Iterator[str]:
    if "://" in value:
        yield from _in_url(value)
    if _PLACE.search(name):
        return
    looks_random = _RANDOM.search(value) and not value.startswith(("/", "http:", "https:"))
    if _CREDENTIAL.search(name):
        if looks_random or not _SETTING.search(name):
            yield value
    elif looks_random and not _IDENTIFIER.search(name):
        yield value
    if name == "cookie":
        yield from (pair.partition("=")[2] for pair in value.split(";"))


def _in_url(url: str) -> Iterator[str]:
    with suppress(ValueError):
        parts = urlsplit(url)
        yield (password := unquote(parts.password or ""))
        if parts.username or password:  # As the header `Authorization: Basic` has them.
            yield b64encode(f"{unquote(parts.username or '')}:{password}".encode()).decode()
        for name, value in parse_qsl(parts.query):
            yield from _credentials(name.lower(), value)

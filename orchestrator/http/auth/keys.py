"""The API keys, and the caller that each stands for."""

import hashlib
import hmac
from collections.abc import Mapping, Sequence
from typing import get_args

from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError

from ...service.caller import Caller, Scope
from .keys_file import Key, flaw_in_secret, read_keys_file
from .webhook_secrets import webhook_secrets

ALL_SCOPES: frozenset[Scope] = frozenset(get_args(Scope))
ANONYMOUS = Caller(name="anonymous", tenant="default", scopes=ALL_SCOPES)
_OWNER = Caller(name="api-key", tenant="default", scopes=ALL_SCOPES)


class Keyring:
    """With no `keys`, every caller that the middleware admits is `ANONYMOUS`."""

    def __init__(self, keys: Sequence[Key], webhook_secrets: Mapping[str, bytes]) -> None:
        self.webhook_secrets = webhook_secrets
        """By tenant."""
        self.keys = tuple(keys)
        """No two have the same secret or the same `caller.name`."""
        self._digests = [(_digest(key.secret), key.caller) for key in keys]

    def find(self, secret: str) -> Caller | None:
        """Takes the same time whichever key matches, and however nearly."""
        offered, found = _digest(secret), None
        for digest, caller in self._digests:
            if hmac.compare_digest(digest, offered):
                found = caller
        return found


def load_keyring(settings: Settings) -> Keyring:
    """A key setting that is present but unusable is an error, never an empty keyring."""
    keys = []
    if settings.api_key is not None:
        secret = settings.api_key.get_secret_value().strip()
        if flaw := flaw_in_secret(secret):
            raise ToolrelayError(f"TOOLRELAY_API_KEY {flaw}.")
        keys.append(Key(_OWNER, secret))
    if settings.keys_file is not None:
        keys += read_keys_file(settings.keys_file, beside=keys)
    for variable in ("TOOLRELAY_API_KEY", "TOOLRELAY_KEYS_FILE"):
        if not keys and variable in settings.left_empty:
            raise ToolrelayError(
                f"{variable} is set but empty: give it a value, or remove it to serve without keys."
            )
    return Keyring(keys, webhook_secrets(keys, settings))


def _digest(secret: str) -> bytes:
    """Digests are all one length, so a comparison does not give away that of a key."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()

"""Which secret signs each tenant's webhooks.

No two tenants share one. Otherwise one could name another's receiver as its `webhook_url`, and
that receiver would take the webhook for its own.
"""

import base64
from collections.abc import Sequence

from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError

from .keys_file import Key

_MIN_SECRET_BYTES = 24
_MAKE_ONE = "make one with `echo whsec_$(openssl rand -base64 32)`"
_FORM = f"to hold {_MIN_SECRET_BYTES} or more random bytes in base64: {_MAKE_ONE}"


def webhook_secrets(keys: Sequence[Key], settings: Settings) -> dict[str, bytes]:
    """By tenant. A tenant that is left out cannot have webhooks."""
    secrets: dict[str, bytes] = {}
    for key in keys:
        if key.webhook_secret is not None:
            where = f"the `webhook_secret` of the key {key.caller.name!r}"
            _add(secrets, key.caller.tenant, _decode(key.webhook_secret, where), where)
    if not settings.webhook_hosts:
        return {}

    starting_runs = {key.caller.tenant for key in keys if "run" in key.caller.scopes}
    several = len(starting_runs) > 1
    tenant = starting_runs.pop() if len(starting_runs) == 1 else "default"
    has_use = tenant not in secrets and (tenant in starting_runs or not several)
    if has_use and (settings.webhook_secret or not (secrets or several)):
        where, given = "TOOLRELAY_WEBHOOK_SECRET", settings.webhook_secret
        _add(secrets, tenant, _decode(given.get_secret_value() if given else "", where), where)
    if not secrets:
        raise ToolrelayError(
            "With several tenants, webhooks need a `webhook_secret` in TOOLRELAY_KEYS_FILE, on a "
            f"key of each tenant that uses them: {_MAKE_ONE}."
        )
    return secrets


def alert_secret(settings: Settings) -> bytes | None:
    """Alerts are about the whole fleet, so no secret from the keys file signs them."""
    if settings.alert_urls and settings.webhook_secret:
        return _decode(settings.webhook_secret.get_secret_value(), "TOOLRELAY_WEBHOOK_SECRET")
    return None


def _decode(secret: str, where: str) -> bytes:
    try:
        decoded = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        decoded = b""
    if len(decoded) < _MIN_SECRET_BYTES:
        raise ToolrelayError(f"Webhooks need {where} {_FORM}.")
    return decoded


def _add(secrets: dict[str, bytes], tenant: str, secret: bytes, where: str) -> None:
    if secrets.setdefault(tenant, secret) != secret:
        raise ToolrelayError(
            f"The tenant {tenant} has two webhook secrets: remove {where}, or make them the same."
        )
    for other, theirs in secrets.items():
        if other != tenant and theirs == secret:
            raise ToolrelayError(
                f"The tenants {other} and {tenant} have the same webhook secret. Change {where}: "
                f"{_MAKE_ONE}."
            )

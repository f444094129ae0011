"""Which secret signs each tenant's webhooks."""

import base64

import pytest

from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError
from toolrelay.orchestrator.http.auth.keys import load_keyring

A, B, SHARED = (bytes([number]) * 32 for number in range(3))


def written(secret):
    return f"whsec_{base64.b64encode(secret).decode()}"


@pytest.fixture
def secrets_for(tmp_path):
    def secrets_for(*keys, shared=SHARED, **settings):
        """Each key is a tenant, a scope and a secret or None."""
        tables = [
            f'[[keys]]\nname = "k{n}"\nkey = "s3cret-0123456789-{n}"\ntenant = "{tenant}"\n'
            f'scopes = ["{scope}"]\n' + (f'webhook_secret = "{written(own)}"\n' if own else "")
            for n, (tenant, scope, own) in enumerate(keys)
        ]
        (path := tmp_path / "keys.toml").write_text("".join(tables))
        settings |= {"keys_file": path if keys else None, "webhook_hosts": ["127.0.0.1"]}
        given = Settings(webhook_secret=shared and written(shared), **settings)
        return load_keyring(given).webhook_secrets

    return secrets_for


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([], {"default": SHARED}),
        ([("a", "run", None), ("ops", "operate", None)], {"a": SHARED}),
        ([("a", "run", None), ("a", "approve", A)], {"a": A}),
        ([("a", "run", A), ("b", "run", B), ("b", "run", B)], {"a": A, "b": B}),
        ([("a", "run", SHARED), ("b", "run", None)], {"a": SHARED}),
    ],
)
def test_the_settings_secret_signs_for_one_tenant_at_most(secrets_for, keys, expected):
    assert secrets_for(*keys) == expected


def test_the_api_keys_tenant_keeps_the_settings_secret(secrets_for):
    owner = {"api_key": "s3cret-0123456789-owner"}
    assert secrets_for(("a", "run", None), **owner) == {"default": SHARED}
    assert secrets_for(("a", "run", A), shared=None, **owner) == {"a": A}
    with pytest.raises(ToolrelayError, match="a and default have the same webhook secret"):
        secrets_for(("a", "run", SHARED), **owner)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ([("a", "run", None), ("b", "run", None)], "several tenants.*`webhook_secret`"),
        ([("a", "run", A), ("b", "run", A)], "a and b have the same webhook secret"),
        ([("a", "run", A), ("a", "run", B)], "a has two webhook secrets"),
        ([("a", "run", b"short")], "`webhook_secret` of the key 'k0' to hold 24 or more"),
    ],
)
def test_secrets_that_would_not_keep_tenants_apart_are_refused(secrets_for, keys, said):
    with pytest.raises(ToolrelayError, match=said) as refusal:
        secrets_for(*keys)
    assert not any(written(secret) in str(refusal.value) for _, _, secret in keys if secret)

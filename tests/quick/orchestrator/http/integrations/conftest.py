import secrets
from pathlib import Path

import pytest
from openai import OpenAI

from tests.quick.orchestrator.http.integrations.scene import (
    ANN,
    APPROVER,
    BOB,
    KIOSK,
    OWNER,
    Parcel,
)
from toolrelay.testing import LocalStack, ScriptedModel

KEYS = f"""
[[keys]]
name = "kiosk"
key = "{KIOSK}"
tenant = "shop"
scopes = ["run"]
tools = ["whoami", "add"]
context = {{ customer = "pinned" }}

[[keys]]
name = "approver"
key = "{APPROVER}"
tenant = "shop"
scopes = ["approve"]

[[keys]]
name = "ann"
key = "{ANN}"
tenant = "bank"
customer = "ann"
scopes = ["run"]

[[keys]]
name = "bob"
key = "{BOB}"
tenant = "bank"
customer = "bob"
scopes = ["run"]
"""
SCRIPTS = {}


def follow_script(request):
    reply = SCRIPTS[request.question][request.turn]
    return reply(request) if callable(reply) else reply


@pytest.fixture(scope="package")
def model():
    with ScriptedModel(follow_script) as model:
        yield model


@pytest.fixture(scope="package")
def stack(model, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.toml"
    keys.write_text(KEYS)
    env = {
        "TOOLRELAY_API_KEY": OWNER,
        "TOOLRELAY_KEYS_FILE": str(keys),
        "TOOLRELAY_LOG_LEVEL": "debug",
        "TOOLRELAY_MAX_BODY_BYTES": "100000",
        "TOOLRELAY_LEASE_SECONDS": "4",
    }
    tools = Path(__file__).with_name("tools.py")
    with LocalStack(tools, model=model, orchestrators=2, env=env) as stack:
        yield stack
        assert not any("request.failed" in each.logs() for each in stack.orchestrators)


@pytest.fixture
def openai(stack):
    with OpenAI(base_url=f"{stack.url}/v1", api_key=OWNER) as client:
        yield client


@pytest.fixture
def asking():
    """A request to which the model gives these replies, or what these functions return."""

    def request(*replies):
        SCRIPTS[question := secrets.token_hex(8)] = replies
        return {"model": "scripted", "messages": [{"role": "user", "content": question}]}

    return request


@pytest.fixture
def parcel(tmp_path):
    parcel = Parcel(tmp_path / "parcel")
    yield parcel
    parcel.let_through()

import secrets
from pathlib import Path

import pytest

from toolrelay.testing import LocalStack, ScriptedModel

TOOLS = Path(__file__).with_name("tools.py")
APIS = ["chat", "responses", "anthropic"]


class Scripts(dict):
    """One strict model for a whole stack: each question has a script of its own."""

    def __init__(self):
        self.model = ScriptedModel(lambda request: self[request.question](request), strict=True)

    def add(self, script):
        question = secrets.token_hex(4)
        self[question] = script if callable(script) else lambda request: script[request.turn]
        return question

    def seen(self, question):
        assert len(self.model.accepted) == len(self.model.requests), "A request was refused."
        return [request for request in self.model.accepted if request.question == question]

    def requests(self, question):
        """In the form of Chat Completions."""
        return [request.body for request in self.seen(question)]


@pytest.fixture(scope="module")
def scripts():
    return Scripts()


@pytest.fixture(scope="module")
def models_file():
    """A model for each API, named after it. The first is the default."""
    return "".join(f'[models.{api}]\napi = "{api}"\n' for api in APIS)


@pytest.fixture(scope="module")
def stack(scripts, models_file, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "models.toml"
    path.write_text(models_file)
    env = {
        "TOOLRELAY_LEASE_SECONDS": "2",
        "TOOLRELAY_MODELS_FILE": str(path),
        "TOOLRELAY_MODEL": "",
    }
    with LocalStack(TOOLS, model=scripts.model, orchestrators=2, env=env) as stack:
        yield stack


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def ask(stack, scripts, api):
    def ask(script, **options):
        question = scripts.add(script)
        run = stack.client.run(question, **{"tools": ["*"], "model": api, **options})
        return run, scripts.requests(question)

    return ask

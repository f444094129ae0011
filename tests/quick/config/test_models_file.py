"""The models file, as people save it and as they get it wrong."""

import re

import pytest

from tests.docs import read_page
from toolrelay.config.models import model_from_environment
from toolrelay.config.models_file import read_models_file
from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError
from toolrelay.records import Usage

FILE = """\
[models.smart]
api = "responses"
model = "größer"
base_url = "http://127.0.0.1:9/v1"
api_key_env = "SMART_KEY"
fallback = ["backup"]
rate_limit = "500/m"
price = { input = 2.0, cached_input = 0.2, cache_write = 2.5, output = 8.0 }

[models.backup]
base_url = "http://127.0.0.1:10/v1"
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("SMART_KEY", "sk-s3cret")

    def load(content, **settings):
        path = tmp_path / "models.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_models_file(path, Settings(**settings))

    return load


@pytest.mark.parametrize(
    "content",
    [
        FILE.replace("\n", "\r\n"),
        "\ufeff" + FILE,
        FILE.strip(),
        FILE.replace('"responses"', '" responses" # new'),
        FILE.replace('"responses"', '"Responses"'),
        FILE.replace('"responses"', '"RESPONSES"'),
        FILE.replace('"500/m"', '"500 / m"'),
        FILE.replace('"500/m"', '"500/M"'),
    ],
    ids=[
        "CRLF",
        "BOM",
        "no last newline",
        "a comment",
        "a capital",
        "capitals",
        "spaces",
        "a unit",
    ],
)
def test_it_reads_the_same_however_it_was_saved(load, content):
    assert load(content) == load(FILE)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"responses"', "“responses”", "line 2"),
        ('"responses"', '"gemini"', r"\[models.smart\]: `api` must be"),
        ("fallback", "fallbacks", "use `fallback`"),
        ('["backup"]', '["smart"]', "`fallback` must name the other models"),
        ('["backup"]', '"backup"', "`fallback` must be a list"),
        ('"500/m"', "500", "`rate_limit` must be"),
        (", output = 8.0", "", r"`price` must be .*\(see `output`\)"),
        ('"SMART_KEY"', '"sk-s3cret"', "not the key itself"),
        ('"SMART_KEY"', '"OTHER_KEY"', "OTHER_KEY, which is not set"),
        ("[models.backup]", "[models.smart]", "line 10"),
        ("[models.smart]", "[models.gpt-5.6]", "quote the name"),
        (FILE, "", "names no model"),
    ],
)
def test_a_mistake_names_its_line_or_field_and_never_a_key(load, old, new, said):
    with pytest.raises(ToolrelayError, match=said) as mistake:
        load(FILE.replace(old, new))
    assert "s3cret" not in str(mistake.value)


def test_the_default_model_must_be_one_of_its_names(load):
    with pytest.raises(ToolrelayError, match="one of smart, backup"):
        load(FILE, model="größer")


def test_the_environments_key_goes_to_no_other_server(load):
    assert load(FILE, OPENAI_API_KEY="sk-for-openai")["backup"].server.key == ""


def test_a_cost_is_exact(load):
    usage = Usage(
        prompt_tokens=1000, cached_tokens=600, cache_write_tokens=100, completion_tokens=1
    )
    assert f"{load(FILE)['smart'].price.cost(usage):f}" == "0.000978"


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        (Usage(prompt_tokens=1000, completion_tokens=10), "0.00208"),
        (Usage(prompt_tokens=1001, completion_tokens=10), "0.004124"),
        (Usage(prompt_tokens=2000, cached_tokens=1500), "0.0026"),
        (Usage(prompt_tokens=2000, cache_write_tokens=2000), "0.01"),
    ],
)
def test_a_long_prompt_has_its_own_prices_for_the_whole_request(load, usage, cost):
    tier = ", long_prompt = { above = 1000, input = 4, cached_input = 0.4, output = 12 } }"
    assert f"{load(FILE.replace(' }', tier))['smart'].price.cost(usage):f}" == cost


def test_the_example_in_the_manual_is_a_models_file(load, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    page = read_page("docs/guides/connect-a-model.md")
    [example] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert load(example, ANTHROPIC_API_KEY="unused")["smart"].fallback == ("backup",)


@pytest.mark.parametrize(
    ("given", "api"),
    [
        ({"OPENAI_API_KEY": "k"}, "chat"),
        ({"ANTHROPIC_API_KEY": "k"}, "anthropic"),
        ({"ANTHROPIC_API_KEY": "k", "OPENAI_API_KEY": "k"}, "chat"),
        ({"ANTHROPIC_API_KEY": "k", "OPENAI_API_KEY": "k", "model_api": "Anthropic"}, "anthropic"),
    ],
)
def test_without_a_file_the_keys_choose_the_api(given, api):
    assert model_from_environment(Settings(**given)).api == api

"""The models file, as people save it and as they get it wrong."""

import re

import pytest

from tests.docs import read_page
from toolrelay.config.models import ANTHROPIC_URL, OPENAI_URL, model_from_environment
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
        ("[models.smart]", "[models.openai.gpt]", "quote the name"),
        ("fallback =", 'headers = { X-Team = "a" }\nfallback =', "`headers` is unknown"),
        ("fallback =", "model_params = { top_p = nan }\nfallback =", "`model_params` must be"),
        ("input = 2.0", "input = true", r"`price` must be .*\(see `input`\)"),
        ("api =", "api\u00a0=", r"line 2.*invisible character U\+00A0"),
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


@pytest.mark.parametrize(
    ("short", "rates"),
    [
        ("input = 2, cached_input = 0.2", ("0.4", "5")),
        ("input = 2, cache_write = 2", ("4", "4")),
        ("input = 2", ("4", "5")),
        ("input = 0", ("4", "5")),
    ],
)
def test_the_cache_keeps_its_share_of_the_price_in_a_long_prompt(load, short, rates):
    tier = "long_prompt = { above = 1000, input = 4, output = 12 }"
    file = f"[models.m]\nprice = {{ {short}, output = 8, {tier} }}"
    price = load(file, OPENAI_API_KEY="k")["m"].price
    million = 10**6
    read = price.cost(Usage(prompt_tokens=million, cached_tokens=million))
    written = price.cost(Usage(prompt_tokens=million, cache_write_tokens=million))
    assert (f"{read:f}", f"{written:f}") == rates


LOCAL = "http://127.0.0.1:9/v1"
OPENAI, ANTHROPIC = {"OPENAI_API_KEY": "k"}, {"ANTHROPIC_API_KEY": "k"}


@pytest.mark.parametrize(
    ("entry", "given", "api", "url"),
    [
        ("", OPENAI, "chat", OPENAI_URL),
        ("", ANTHROPIC, "anthropic", ANTHROPIC_URL),
        ("", OPENAI | {"model_api": "responses"}, "responses", OPENAI_URL),
        ('api = "chat"', OPENAI | {"model_api": "responses"}, "chat", OPENAI_URL),
        ('api_key_env = "TEAM_ANTHROPIC_KEY"', OPENAI, "anthropic", ANTHROPIC_URL),
        ('api_key_env = "TEAM_ANTHROPIC_KEY"', {"OPENAI_BASE_URL": LOCAL}, "chat", LOCAL),
        ('api_key_env = "SMART_KEY"', ANTHROPIC, "chat", OPENAI_URL),
        (f'base_url = "{ANTHROPIC_URL}"', OPENAI | ANTHROPIC, "anthropic", ANTHROPIC_URL),
        (f'base_url = "{LOCAL}"', ANTHROPIC, "chat", LOCAL),
    ],
)
def test_an_entry_with_no_api_gets_it_as_without_a_file(load, monkeypatch, entry, given, api, url):
    monkeypatch.setenv("TEAM_ANTHROPIC_KEY", "k")
    model = load(f"[models.m]\n{entry}", **given)["m"]
    assert (model.api, model.server.url) == (api, url)


@pytest.mark.parametrize(
    ("api", "variable", "key"),
    [
        ("chat", "CLAUDE_KEY", "sk-ant-s3cret"),
        ("responses", "ANTHROPIC_API_KEY", "s3cret"),
        ("anthropic", "OPENAI_API_KEY", "s3cret"),
        ("anthropic", "GPT_KEY", "sk-proj-s3cret"),
    ],
)
def test_one_providers_key_is_not_sent_to_the_other(load, monkeypatch, api, variable, key):
    monkeypatch.setenv(variable, key)
    file = f'[models.m]\napi = "{api}"\napi_key_env = "{variable}"\n'
    with pytest.raises(ToolrelayError, match="another provider's") as mistake:
        load(file)
    assert "s3cret" not in str(mistake.value)
    assert load(f'{file}base_url = "{LOCAL}"')["m"].server.key == key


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

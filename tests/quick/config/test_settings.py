"""Settings, `.env` as people save it, and the page that lists them."""

import re
from pathlib import Path

import pytest

from tests.docs import read_page
from toolrelay.config.envfile import variables_for_tools
from toolrelay.config.settings import VARIABLES, Settings, load_settings
from toolrelay.errors import ToolrelayError

FILE = "# For the café\n\nTOOLRELAY_API_KEY=s3cret\nTOOLRELAY_WEBHOOK_HOSTS=a.test, b.test\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOOLRELAY_ENV_FILE")

    def load(content):
        Path(".env").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings()

    return load


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(FILE, id="plain"),
        pytest.param(FILE.partition("\n\n")[2].replace("\n", "\r\n").encode("utf-8-sig"), id="BOM"),
        pytest.param(re.sub("=(.*)", r'="\1"', FILE), id="double quotes"),
        pytest.param(re.sub("=(.*)", r"='\1' # Hm", FILE).rstrip(), id="single quotes"),
        pytest.param(FILE.replace("TOOL", "export TOOL"), id="export"),
        pytest.param(re.sub("(.*)=(.*)", "  \\1 = \\2\u00a0\t", FILE), id="stray spaces"),
        pytest.param(FILE.lower(), id="lower case"),
        pytest.param(FILE + 'DATABASE_URL="two\nlines"\nTOOLRELAY_PORT=1', id="others' names"),
    ],
)
def test_dotenv_is_read_however_it_was_saved(load, content):
    settings = load(content)
    assert settings.api_key.get_secret_value() == "s3cret"
    assert settings.webhook_hosts == ["a.test", "b.test"]
    assert settings.warnings == ()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (FILE.replace("KEY=", "KEY: "), "line 3: write NAME=value"),
        (FILE.replace("KEY=", "KEY:"), "line 3: write NAME=value"),
        (FILE.replace("KEY=", 'KEY="'), "line 3: write NAME=value"),
        (FILE.replace("TOOL", "set TOOL"), "line 3: write NAME=value"),
        (FILE.replace("TOOL", "\ufeffTOOL"), "line 3: write NAME=value"),
        (FILE.replace("KEY=", "KEY=\n"), "line 4: write NAME=value"),
        (f'A="1\n{FILE}B=2"', "line 1: write NAME=value"),
        (FILE.encode("utf-16"), "line 1: not UTF-8"),
        ("TOOLRELAY_API_KEY=s3cret".encode("utf-16-le"), "line 1: not UTF-8"),
        (FILE + "TOOLRELAY_LEASE_SECONDS=s3cret", r"LEASE_SECONDS \(.env, line 5\) is not usable"),
    ],
    ids=range(10),
)
def test_a_mistake_in_dotenv_names_its_line_and_never_quotes_it(load, content, said):
    with pytest.raises(ToolrelayError, match=said) as refusal:
        load(content)
    assert "s3cret" not in str(refusal.value)


def test_an_unknown_or_repeated_name_is_a_warning(load):
    names = ["TOOLRELAY_APIKEY", "TOOLRELY_MODEL", "TOOLRELAY_COLOUR", *["TOOLRELAY_MODEL"] * 2]
    settings = load("".join(f"{name}={number}\n" for number, name in enumerate(names)))
    assert settings.model == "4"
    assert settings.warnings == (
        ".env, line 1: TOOLRELAY_APIKEY is not a setting. Did you mean TOOLRELAY_API_KEY?",
        ".env, line 2: TOOLRELY_MODEL is not a setting. Did you mean TOOLRELAY_MODEL?",
        ".env, line 3: TOOLRELAY_COLOUR is not a setting.",
        ".env, line 5: TOOLRELAY_MODEL is set again, and this value wins.",
    )


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("TOOLRELAY_APIKEY", "TOOLRELAY_API_KEY"),
        ("TOOLRELAY_KEY_FILE", "TOOLRELAY_KEYS_FILE"),
        ("TOOLRELY_API_KEY", "TOOLRELAY_API_KEY"),
        ("TOOLRELAY_SERVICE_HOST", None),
        ("TOOLRELAY_PORT_8000_TCP", None),
        ("TOOLRELAY_PORT", None),
    ],
)
def test_a_near_miss_in_the_environment_is_a_warning(load, monkeypatch, name, meant):
    monkeypatch.setenv(name, "x")
    said = f"The variable {name} is not a setting. Did you mean {meant}?"
    assert load_settings().warnings == ((said,) if meant else ())


def test_the_environment_wins_unless_it_is_empty(load, monkeypatch):
    monkeypatch.setenv("TOOLRELAY_MODEL", "outer")
    monkeypatch.setenv("TOOLRELAY_API_KEY", "")
    settings = load(FILE + "TOOLRELAY_MODEL=inner\nOPENAI_API_KEY=k\nTOOLRELAY_KEYS_FILE=")
    assert (settings.model, settings.api_key.get_secret_value()) == ("outer", "s3cret")
    assert settings.openai_api_key.get_secret_value() == "k"
    assert (settings.keys_file, settings.left_empty) == (None, {"TOOLRELAY_KEYS_FILE"})


def test_a_value_is_taken_as_written(load):
    settings = load("c=1\nTOOLRELAY_API_KEY='ab${c}de'\nTOOLRELAY_MODEL=${c}")
    assert (settings.api_key.get_secret_value(), settings.model) == ("ab${c}de", "${c}")
    assert settings.warnings == (
        ".env, line 3: ${...} in TOOLRELAY_MODEL is not filled in. Write the value.",
    )


def test_tools_get_what_is_neither_a_setting_nor_in_the_environment(load, monkeypatch):
    monkeypatch.setenv("SHOP_REGION", "outer")
    content = FILE + "SHOP_REGION=inner\nSHOP_KEY=k\nTOOLRELAY_DEMO_DB=a.db"
    assert "only `toolrelay dev` passes TOOLRELAY_DEMO_DB" in load(content).warnings[0]
    assert variables_for_tools() == {"SHOP_KEY": "k", "TOOLRELAY_DEMO_DB": "a.db"}
    monkeypatch.setenv("TOOLRELAY_DEMO_DB", "a.db")
    assert load(content).warnings == ()


def test_a_named_file_must_exist_but_dotenv_need_not_be_a_file(load, monkeypatch):
    assert load_settings().api_key is None
    Path(".env").mkdir()
    assert load_settings().api_key is None
    monkeypatch.setenv("TOOLRELAY_ENV_FILE", "prod.env")
    with pytest.raises(ToolrelayError, match=r"Cannot read prod\.env"):
        load_settings()


def test_the_docs_list_every_setting_with_its_default(load):
    page = read_page("docs/reference/settings.md")
    rows = dict(re.findall(r"^\| `([A-Z_]+)` \| (?:`(.*?)`|none) \|", page, re.MULTILINE))
    assert rows.keys() == VARIABLES.keys()
    documented = load("".join(f"{name}={default}\n" for name, default in rows.items()))
    assert documented.model_dump() == Settings().model_dump()


def test_a_variable_that_reaches_tools_unfilled_is_a_warning(load, monkeypatch):
    content = "SHOP_USER=ana\nSHOP_URL=db://${SHOP_USER}@host\nSHOP_KEY='a${b}'"
    assert load(content).warnings == ()
    for name, value in variables_for_tools().items():  # As `toolrelay dev` does.
        monkeypatch.setenv(name, value)
    assert load(content).warnings == (
        ".env, line 2: ${...} in SHOP_URL is not filled in. Write the value.",
    )


def test_a_list_may_be_written_as_json(load):
    settings = load('TOOLRELAY_STRIP_FIELDS=["a", "b"]\nTOOLRELAY_WEBHOOK_HOSTS=[::1]:80')
    assert (settings.strip_fields, settings.webhook_hosts) == (["a", "b"], ["[::1]:80"])


def test_a_file_may_be_named_from_the_home_folder(load):
    settings = load("TOOLRELAY_KEYS_FILE=~/keys.toml\nTOOLRELAY_MODELS_FILE=~/models.toml")
    assert settings.keys_file == Path.home() / "keys.toml"
    assert settings.models_file == Path.home() / "models.toml"


def test_the_older_name_for_a_models_server_is_a_warning(load, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    [warning] = load("OPENAI_API_BASE=http://127.0.0.1:1/v1").warnings
    assert warning.startswith("OPENAI_API_BASE (.env, line 1) is not read.")
    assert load("OPENAI_API_BASE=a\nOPENAI_BASE_URL=http://127.0.0.1:1/v1").warnings == ()
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:1/v1")
    assert "OPENAI_BASE_URL" in load("").warnings[0]

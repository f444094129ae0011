"""The keys file and TOOLRELAY_API_KEY, as people save them and as they get them wrong."""

import re

import pytest

from tests.docs import read_page
from toolrelay.config.settings import load_settings
from toolrelay.errors import ToolrelayError
from toolrelay.orchestrator.http.auth.keys import load_keyring
from toolrelay.orchestrator.service.caller import Caller

FILE = """\
[[keys]]
name = "shop"
key = "s3cret-0123456789-a"
tenant = "shop"
scopes = ["run"]
tools = ["get_*"]
context = { region = "Zürich" }

[[keys]]
name = "ops"
key = "s3cret-0123456789-b"
tenant = "ops"
scopes = ["approve", "operate"]
"""
SHOP = Caller(
    name="shop",
    tenant="shop",
    scopes=frozenset({"run"}),
    tools=["get_*"],
    context={"region": "Zürich"},
)


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(content=None, **variables):
        if content is not None:
            path = tmp_path / "keys.toml"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            variables["KEYS_FILE"] = str(path)
        for name, value in variables.items():
            monkeypatch.setenv(f"TOOLRELAY_{name}", value)
        return load_keyring(load_settings())

    return load


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(FILE, id="plain"),
        pytest.param(FILE.replace("\n", "\r\n").encode("utf-8-sig"), id="Notepad"),
        pytest.param(FILE.replace('"', "'").rstrip(), id="single quotes"),
        pytest.param(re.sub(r'= "(.*)"\n', r'\t=  " \1 "  # Hm\n', FILE), id="stray spaces"),
    ],
)
def test_a_key_finds_its_caller_however_the_file_was_saved(load, content):
    keyring = load(content, API_KEY=" s3cret-0123456789-c\r")
    assert keyring.find("s3cret-0123456789-a") == SHOP
    assert keyring.find("s3cret-0123456789-b").scopes == {"approve", "operate"}
    owner = keyring.find("s3cret-0123456789-c")
    assert owner.tenant == "default"
    assert owner.scopes == {"run", "approve", "operate", "monitor", "erase"}
    assert [keyring.find(wrong) for wrong in ("", "s3cret-0123456789-", "\udcff")] == [None] * 3
    assert "s3cret" not in repr(keyring.keys)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"s3cret-0123456789-a"', "s3cret-0123456789-a", "line 3, column 7: not valid TOML"),
        ('"s3cret-0123456789-a"', "“s3cret-0123456789-a”", "line 3, column 7: not valid TOML"),
        ('tenant = "ops"', 'key = "s3cret"', "line 12, .*not valid TOML"),
        ("[[keys]]", "[s3cret]", "line 9, .*not valid TOML"),
        ("[[keys]]", "[[keys]", "line 1, .*Expected ']]'"),
        ("[[keys]]", "[[key]]", "`key` outside any"),
        ('scopes = ["run"]', 'scope = ["run"]', "table 1: `scope` is unknown"),
        ("tools =", "tool =", "table 1: `tool` is unknown"),
        ('key = "s3cret-0123456789-a"', "s3cret-0123456789-a = 1", "table 1: a field is unknown"),
        ('tenant = "ops"\n', "", "table 2: `tenant` is missing"),
        ('tenant = "ops"', 'tenant = "ops|all"', "table 2: `tenant` must be"),
        ('["run"]', '"run"', "table 1: `scopes` must be a list"),
        ('["run"]', '["admin"]', "table 1: `scopes` must be"),
        ('["run"]', "[]", "table 1: `scopes` must be"),
        ('["get_*"]', '"get_*"', "table 1: `tools` must be a list"),
        ('"Zürich"', "2030-01-01", "table 1: `context` must be"),
        ('"Zürich"', "nan", "table 1: `context` must be"),
        ('"s3cret-0123456789-b"', "12345", "table 2: `key` must be the secret, in quotes"),
        ("s3cret-0123456789-b", " ", "table 2: `key` is empty"),
        ("s3cret-0123456789-b", "s3cret\u200b", "table 2: `key` must be one line of ASCII"),
        ("-b", "-a", "table 2: `key` repeats that of table 1"),
        ("-b", "-c", "table 2: `key` repeats that of TOOLRELAY_API_KEY"),
        ('name = "ops"', 'name = "shop"', "table 2: `name` repeats that of table 1"),
    ],
)
def test_a_mistake_names_its_line_or_field_and_never_the_secret(load, old, new, said):
    with pytest.raises(ToolrelayError, match=rf"keys\.toml.*{said}") as refusal:
        load(FILE.replace(old, new), API_KEY="s3cret-0123456789-c")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"content": ""}, r"no \[\[keys]] table"),
        ({"content": "keys = []"}, r"no \[\[keys]] table"),
        ({"content": FILE.encode("utf-16")}, "line 1: not UTF-8"),
        ({"content": FILE.encode("cp1252")}, "line 7: not UTF-8"),
        ({"KEYS_FILE": "/nonesuch/keys.toml"}, "No such file"),
        ({"KEYS_FILE": "/"}, "Is a directory"),
        ({"KEYS_FILE": ""}, "TOOLRELAY_KEYS_FILE is set but empty"),
        ({"API_KEY": "", "ALLOW_ANONYMOUS": "1"}, "TOOLRELAY_API_KEY is set but empty"),
        ({"API_KEY": " "}, "TOOLRELAY_API_KEY is empty"),
        ({"API_KEY": "“s3cret”"}, "TOOLRELAY_API_KEY must be one line of ASCII"),
    ],
)
def test_an_unusable_key_setting_never_leaves_the_door_open(load, setting, said):
    with pytest.raises(ToolrelayError, match=said):
        load(**setting)


def test_with_no_key_setting_there_are_no_keys(load):
    assert load().keys == ()


def test_the_example_in_the_docs_is_a_keys_file(load):
    page = read_page("docs/guides/secure-a-fleet.md")
    [example] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    with pytest.raises(ToolrelayError, match="table 1: `key` is a placeholder"):
        load(example)
    filled = example.replace("replace-me-with-a-random-secret", "s3cret-0123456789")
    assert len(load(filled).keys) == example.count("[[keys]]")


@pytest.mark.parametrize(
    ("key", "said"),
    [
        ("x", "16 characters"),
        ("s3cret-01234567", "16 characters"),
        ("s3cret" + " " * 16, "16 characters"),
        ("${KEY}", "not filled in"),
        ("${TOOLRELAY_PRODUCTION_KEY}", "not filled in"),
        ("shop-${TOOLRELAY_KEY:-s3cret}", "not filled in"),
        ("$TOOLRELAY_PRODUCTION_KEY", "not filled in"),
        ("$(openssl rand -hex 32)", "not filled in"),
        ("{{ secrets.toolrelay_key }}", "not filled in"),
        ("replace-me-with-a-random-secret-1", "placeholder"),
        ("CHANGE_ME_IN_PRODUCTION", "placeholder"),
        ("your-api-key-here", "placeholder"),
        ("<paste the key here>", "placeholder"),
    ],
)
def test_a_key_that_anyone_could_guess_is_refused(load, key, said):
    with pytest.raises(ToolrelayError, match=f"table 2: `key` .*{said}") as refusal:
        load(FILE.replace("s3cret-0123456789-b", key))
    assert "s3cret" not in str(refusal.value)
    with pytest.raises(ToolrelayError, match=f"TOOLRELAY_API_KEY .*{said}"):
        load(API_KEY=key)


@pytest.mark.parametrize(
    "key",
    [
        "0123456789abcdef",
        "$2b$12$R9h/cIPz0gi.URNN",
        "k{7}#x$Y<9>%q&Lm2",
        "exchange-metrics-8f3a91c0",
    ],
)
def test_a_long_key_may_hold_any_sign(load, key):
    assert load(API_KEY=key).find(key)


def test_a_name_may_hold_a_joined_emoji_but_nothing_that_disguises_it(load):
    name = "ops \U0001f469\u200d\U0001f4bb"
    assert load(FILE.replace('name = "ops"', f'name = "{name}"')).keys[1].caller.name == name
    with pytest.raises(ToolrelayError, match=r"invisible character U\+202E"):
        load(FILE.replace('name = "ops"', 'name = "ops\u202e"'))

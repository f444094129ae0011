"""`mcp.json` as people save it, and the mistakes that they make in it."""

import json
import sys

import pytest
from structlog.testing import capture_logs

from toolrelay import ToolrelayError, mcp_tools
from toolrelay.tools.loading import load_tools
from toolrelay.tools.sources.mcp.naming import combine
from toolrelay.workers.offer import Offer

FILE = """{
  "globalShortcut": "",
  "mcpServers": {
    "git": {
      "command": "sh", "args": ["--port", 8080], "autoApprove": [], "timeout": 60000,
      "env": {"TOKEN": "${env:MY_TOKEN}", "ZONE": "${MY_ZONE:-Zürich}", "DEBUG": true},
      "toolrelay": {"dedupe": {"arguments": ["id"], "per_customer": false, "seconds": 5}}
    },
    "off": {"command": "not-installed", "disabled": true},
    "web": {"type": "streamable-http", "serverUrl": "http://127.0.0.1:1/mcp//"}
  }
}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "s3cret")

    def load(content):
        (tmp_path / "mcp.json").write_bytes(content.encode() if type(content) is str else content)
        return load_tools([str(tmp_path / "mcp.json")]).servers

    return load


@pytest.mark.parametrize(
    "content",
    [
        FILE,
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.replace("mcpServers", "servers").replace("}\n  }", "}, // Mine.\n  },"),
    ],
    ids=["clean", "Notepad", "VS Code"],
)
def test_the_file_reads_however_it_was_saved(load, content):
    git, web = load(content)
    assert git.address.command[1:] == ("--port", "8080")
    assert git.address.for_listing == {"TOKEN": "s3cret", "ZONE": "Zürich", "DEBUG": "true"}
    assert (git.options["dedupe"].seconds, "timeout" in git.options) == (5, False)
    assert web.address.url == "http://127.0.0.1:1/mcp//"
    assert "s3cret" not in repr(git)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (FILE.replace('"sh",', '"sh" s3cret'), "line 5, column 23: not JSON"),
        (FILE.replace('"off"', '"git"'), 'Duplicate key "git"'),
        (FILE.encode("utf-16"), "line 1: not UTF-8"),
        (FILE.replace("--port", r"s3cret\d+"), "line 5, column 40: write this backslash twice"),
        (FILE.replace('"sh"', r"'C:\Programs'"), "line 5, column 21: write this backslash"),
        ("", "must list its servers"),
        ("[" * 5000, "nested too deeply"),
        (FILE + " " * 2_000_000, "is over 200,000 characters"),
        ('{"mcpServers": {}}', "no server that is enabled"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_says_where(load, content, said):
    with pytest.raises(ToolrelayError, match=said) as raised:
        load(content)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"command": "no-such-program"}, "no-such-program was not found. Install it"),
        ({"command": "npx-x server --key s3cret"}, "Put its arguments apart"),
        ({"command": None}, "give either url or command"),
        ({"agrs": [], "arg": []}, "no field arg. Did you mean args"),
        ({"args": "-y"}, "args must be a list"),
        ({"approval": True}, 'approval belongs inside "toolrelay"'),
        ({"toolRelay": {}}, "Did you mean toolrelay"),
        ({"toolrelay": {"aproval": True}}, "Did you mean approval"),
        ({"toolrelay": {"approval": "true"}}, "approval must be True or"),
        ({"toolrelay": {"breaker": {"rate": 1}}}, "fields of breaker are failure_rate"),
        ({"toolrelay": {"overrides": {"a*": {"timeout": 0}}}}, "overrides for 'a\\*': timeout"),
        ({"toolrelay": {"include": "get_*"}}, "include must be a list"),
        ({"toolrelay": {"deferred": 60}}, "drop deferred"),
        ({"env": {"A": "${UNSET_VARIABLE}"}}, "env.A needs the environment variable UNSET_"),
        ({"env": {"A": "${input:key}"}}, "env.A needs the environment variable INPUT_KEY"),
        ({"env": {"A": "$UNSET_VARIABLE"}}, "env.A needs the environment variable UNSET_"),
        ({"env": {"A": "${command:pick}"}}, "env.A has a"),
        ({"envFile": "none.env"}, "envFile: Cannot read .*none.env"),
        ({"args": ["${secrets.key}"]}, "command cannot hold a run's secret"),
        ({"cwd": "nowhere"}, "nowhere, which is not a folder"),
        ({"sandboxEnabled": True}, "sandboxEnabled looks like a restriction"),
        ({"isActive": False}, "isActive looks like a restriction"),
        ({"readOnly": True}, "readOnly looks like a restriction"),
        ({"allowedDirectories": []}, "allowedDirectories looks like a restriction"),
        ({"allow_network": False}, "allow_network looks like a restriction"),
        ({"requiresConfirmation": ["wipe"]}, "requiresConfirmation looks like a restriction"),
        ({"security": {"deny": ["wipe"]}}, "security looks like a restriction"),
        ({"tools": {"wipe": {"approval_mode": "prompt"}}}, "tools must be a list of names"),
        ({"alowedTools": ["read"]}, "Did you mean allowedTools"),
        ({"session": "shared"}, 'session belongs inside "toolrelay"'),
        ({"toolrelay": {"session": "tenant"}}, 'session must be "customer", '),
        ({"toolrelay": {"overrides": {"a": {"session": "shared"}}}}, "to the whole server"),
        ({"toolrelay": {"per_worker": 0}}, "per_worker must be a whole number"),
        ({"type": "sse"}, "SSE transport is not supported"),
        ({"disabled": "false"}, "disabled must be true or false"),
        ({"command": None, "url": "http://a", "headers": {"A": "s3cret\n"}}, "the header 'A'"),
    ],
)
def test_a_mistake_names_its_server_and_its_field(load, entry, said):
    with pytest.raises(ToolrelayError, match=f"mcp.json: MCP server 'git': .*{said}") as raised:
        load(json.dumps({"mcpServers": {"git": {"command": "sh", **entry}}}))
    assert "s3cret" not in str(raised.value)


def document(entry, **top):
    return json.dumps({"mcpServers": {"fs": {"command": "sh", **entry}}, **top})


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        ("$MY_TOKEN", "s3cret"),
        ("Bearer $MY_TOKEN", "Bearer s3cret"),
        ("%MY_TOKEN%", "s3cret"),
        ("{env:MY_TOKEN}", "s3cret"),
        ("$HOME/bin:/bin", "/home/ana/bin:/bin"),
        ("~/notes", "/home/ana/notes"),
        ("${input:api-key}", "typed"),
        ("${input:zone}", "north"),
        *[(text, text) for text in ("pa$MY_TOKEN", "$ecret", "$2b$10$ABC", "a~/b", "100%A%")],
    ],
)
def test_a_variable_is_filled_in_however_it_is_written(load, monkeypatch, written, filled):
    monkeypatch.setenv("HOME", "/home/ana")
    monkeypatch.setenv("INPUT_API_KEY", "typed")
    servers = {
        "program": {"command": "sh", "env": {"A": written}},
        "web": {"url": "http://127.0.0.1:1", "headers": {"A": written}},
    }
    found = load(json.dumps({"servers": servers, "inputs": [{"id": "zone", "default": "north"}]}))
    assert [each.address.for_listing for each in found] == [{"A": filled}] * 2


def test_arguments_are_filled_in_but_for_a_scripts_own_variables(load, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ana")
    filled = {
        "~/notes": "/home/ana/notes",
        "--root=~": "--root=/home/ana",
        "$HOME/notes": "/home/ana/notes",
        "Authorization:${AUTH}": "Authorization:Bearer s3cret",
        "exec server $MY_TOKEN": "exec server $MY_TOKEN",
    }
    [server] = load(document({"args": list(filled), "env": {"AUTH": "Bearer $MY_TOKEN"}}))
    assert list(server.address.command[1:]) == list(filled.values())


def test_arguments_reach_the_server_as_they_are_written(load):
    [server] = load(
        r"""{"mcpServers": {"a": { // Ana's, from C:\Users
            "command": "sh", "args": [3.10, 1700000000.123450, 1e3, "\\d+\/\u00e9\"", "http://a"],
            /* "\d" */ "toolrelay": {"timeout": 2.50}}}}"""
    )
    written = ("3.10", "1700000000.123450", "1e3", r'\d+/é"', "http://a")
    assert (server.address.command[1:], server.options["timeout"]) == (written, 2.5)


def test_of_two_urls_that_for_streamable_http_is_used(load):
    entry = {"command": None, "url": "http://127.0.0.1:1/sse", "httpUrl": "http://127.0.0.1:1/mcp"}
    assert load(document(entry))[0].address.url == entry["httpUrl"]


def test_an_env_file_gives_variables_but_none_of_toolrelays_settings(load, tmp_path):
    lines = "A=file\nB='pa$HOME'\nexport C=${A}-${MY_TOKEN}\nTOOLRELAY_API_KEY=ours\n"
    (tmp_path / "server.env").write_text(lines)
    servers = {
        "program": {"command": "sh", "envFile": "server.env", "env": {"A": "env"}},
        "web": {"url": "http://127.0.0.1:1", "envFile": "server.env", "headers": {"A": "${A}"}},
    }
    program, web = load(json.dumps({"mcpServers": servers}))
    assert program.address.for_listing == {"A": "env", "B": "pa$HOME", "C": "file-s3cret"}
    assert web.address.for_listing == {"A": "file"}


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "sh", "env": {"KEY": "${input:key}"}},
        {"command": "no-such-program"},
        {"url": "http://127.0.0.1:1/sse", "type": "sse"},
        {"command": "sh", "sandboxEnabled": True},
        "sh",
    ],
    ids=str,
)
def test_a_server_that_cannot_be_used_is_reported_and_stops_no_other(tmp_path, entry):
    servers = {"odd": entry, "good": {"command": "sh"}}
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with capture_logs() as logs:
        toolbox = load_tools([str(path)])
    assert [server.name for server in toolbox.servers] == ["good"]
    [problem] = Offer(toolbox, ["other"], max_result_bytes=1).problems
    assert "MCP server 'odd'" in problem
    assert [(each["log_level"], each["detail"]) for each in logs] == [("error", problem)]


@pytest.mark.parametrize(
    ("content", "offered"),
    [
        *[
            (document({field: ["read"]}), ["read"])
            for field in ("tools", "allowedTools", "includeTools", "enabled_tools")
        ],
        *[
            (document({field: ["w*"]}), ["read"])
            for field in ("disabledTools", "disabled_tools", "blockedTools", "disallowedTools")
        ],
        (document({"tools": ["*"]}), ["read", "write", "wipe"]),
        (document({"tools": []}), []),
        (document({"tools": ["read", "wipe"], "allowedTools": ["read", "write"]}), ["read"]),
        (document({"includeTools": ["read"], "toolrelay": {"include": ["*"]}}), ["read"]),
        (document({"allowedTools": ["mcp__fs__read"]}), ["read"]),
        (document({"disabledTools": ["fs_wipe", "mcp__fs__write"]}), ["read"]),
        (document({}, excludeTools=["wipe"], tools={"exclude": ["write"]}), ["read"]),
    ],
)
def test_every_apps_list_of_tools_is_honoured(load, content, offered):
    [server] = load(content)
    assert list(server.names_for(["read", "write", "wipe"])) == offered


@pytest.mark.parametrize(
    "top",
    [{"mcp": {"allowed": ["a"]}}, {"mcp": {"excluded": ["b"]}}, {"disabledMcpjsonServers": ["b"]}],
)
def test_a_list_of_servers_is_honoured(load, top):
    servers = {"a": {"command": "sh"}, "b": {"command": "sh"}}
    assert [each.name for each in load(json.dumps({"mcpServers": servers, **top}))] == ["a"]


@pytest.mark.parametrize(
    "top",
    [
        {"sandbox": {"network": {"allowedDomains": []}}},
        {"permissions": {"deny": ["mcp__fs__wipe"]}},
        {"tools": {"sandbox": "docker"}},
        {"allowedTools": ["read"]},
        {"approval": True},
    ],
)
def test_a_restriction_at_the_top_that_cannot_be_enforced_is_refused(load, top):
    with pytest.raises(ToolrelayError, match=f"mcp.json: {next(iter(top))}"):
        load(document({}, **top))


def test_a_field_that_has_no_effect_is_logged_without_its_value(load):
    unused = {
        "autoApprove": ["read"],
        "alwaysAllow": [],
        "timeout": 60,
        "transportType": "stdio",
        "trust": False,
        "sandboxEnabled": False,
        "gallery": True,
        "dev": {"watch": "*.py"},
        "oauth": {"enabled": True, "clientSecret": "s3cret"},
        "startup_timeout_sec": 20,
    }
    top = {"globalShortcut": "", "autoCompactEnabled": False, "preferences": {"allowDrag": False}}
    with capture_logs() as logs:
        load(document({**unused, "description": "Files"}, **top, inputs=[]))
    assert [(each["log_level"], each.get("server"), each["fields"]) for each in logs] == [
        ("warning", None, list(top)),
        ("warning", "fs", list(unused)),
    ]
    assert "s3cret" not in str(logs)


def test_listing_uses_its_own_headers_and_no_secret():
    address = mcp_tools(
        url="http://127.0.0.1:1",
        headers={"Authorization": "Bearer ${secrets.a}", "X-User": "${secrets.b}", "X-App": "1"},
        list_headers={"Authorization": "Bearer list"},
    ).address
    assert address.for_listing == {"X-App": "1", "Authorization": "Bearer list"}


def test_a_name_never_passes_from_one_server_to_another():
    first, second = (mcp_tools(command=[sys.executable], name=name) for name in "ab")
    owners = {}
    assert combine({first: {}, second: {"x": 2}}, [], owners) == ({"x": 2}, [])
    tools, [clash] = combine({first: {"x": 1}, second: {}}, [], owners)
    assert tools == {}
    assert "server a has a tool named x, and so has the server b" in clash


@pytest.mark.parametrize("written", ["$MY_TOKEN", "${MY_TOKEN}", "${input:key}"])
def test_the_headers_for_listing_are_filled_in_like_the_others(load, monkeypatch, written):
    monkeypatch.setenv("INPUT_KEY", "s3cret")
    options = {"list_headers": {"Authorization": f"Bearer {written}"}}
    entry = {"url": "http://127.0.0.1:1/mcp", "toolrelay": options}
    [server] = load(json.dumps({"mcpServers": {"web": entry}}))
    assert server.address.for_listing == {"Authorization": "Bearer s3cret"}


def test_an_emoji_that_a_program_has_escaped_is_one_character(load):
    entry = {"command": "sh", "args": ["🙂"], "env": {"ICON": "🙂"}}
    [server] = load(json.dumps({"mcpServers": {"chat": entry}}))
    assert (server.address.command[1:], server.address.for_listing) == (("🙂",), {"ICON": "🙂"})

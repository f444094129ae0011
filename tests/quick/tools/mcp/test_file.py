"""`mcp.json` as people save it, and the mistakes that they make in it."""

import json
import sys

import pytest
from structlog.testing import capture_logs

from toolrelay import ToolrelayError, mcp_tools
from toolrelay.tools.loading import load_tools
from toolrelay.tools.sources.mcp.naming import combine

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
        ("", "must list its servers"),
        ("[" * 5000, "nested too deeply"),
        (FILE + " " * 2_000_000, "is over 200,000 characters"),
        ('{"mcpServers": {}}', "no server that is enabled"),
    ],
    ids=range(7),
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
        ({"env": {"A": "${input:key}"}}, "env.A has a"),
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

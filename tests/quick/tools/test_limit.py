"""Defining a `Limit`, and asking for its pause."""

import json

import pytest

from toolrelay import Limit, LimitPolicy, Retry, ToolDefinitionError, tool
from toolrelay.orchestrator.service.doctor import _unlike_limits
from toolrelay.tools.execution.outcomes import from_exception
from toolrelay.tools.loading import load_tools
from toolrelay.tools.sources.statuses import error_for_status
from toolrelay.workers.attempt.policy import stricter


def find():
    """Find."""


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: Limit("a vendor"), "name must be 1 to 64 ASCII letters"),
        (lambda: Limit("12/s"), "name must be"),
        (lambda: Limit("vendor", rate_limit=12), 'like "10/s"'),
        (lambda: Limit("vendor", max_concurrency=0), "a whole number from 1"),
        (lambda: tool(find, limit="vendor"), "Limit(name, rate_limit=, max_concurrency=)"),
        (lambda: tool(find, limit=[Limit("a"), Limit("b")]), "limit must be Limit("),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(make, remedy):
    with pytest.raises(ToolDefinitionError) as refused:
        make()
    assert remedy in str(refused.value)


def test_a_call_made_under_a_limit_keeps_it_on_a_version_with_none():
    plain, limited = tool(find).spec, tool(find, limit=Limit("vendor", rate_limit="1/s")).spec
    assert plain.version == tool(find, limit=None).spec.version != limited.version
    assert stricter(plain, limited).limit == LimitPolicy(name="vendor", rate_limit="1/s")


@pytest.mark.parametrize("in_overrides", [False, True])
def test_two_definitions_of_one_name_are_refused_unless_they_are_equal(tmp_path, in_overrides):
    module = tmp_path / f"limited_{in_overrides}.py"
    module.write_text(
        "from toolrelay import Limit, tool\n"
        "find = tool(lambda: 1, name='find', description='F', limit=Limit('v', rate_limit='2/s'))"
    )

    def load(**limit):
        options = {"limit": {"name": "v", **limit}}
        options = {"overrides": {"*": options}} if in_overrides else options
        file = tmp_path / "mcp.json"
        file.write_text(
            json.dumps({"mcpServers": {"web": {"command": "sh", "toolrelay": options}}})
        )
        return load_tools([str(module), str(file)])

    assert load(rate_limit="2/s").servers[0].options_for("x")["limit"] == Limit(
        "v", rate_limit="2/s"
    )
    with pytest.raises(ToolDefinitionError, match="find has 2/s, and the MCP server web has 3 at"):
        load(max_concurrency=3)
    with pytest.raises(ToolDefinitionError, match=r"fields of limit are name, rate_limit, max_c"):
        load(rate="2/s")


@pytest.mark.parametrize(
    ("error", "pauses"),
    [
        (Retry(after=8, pause_limit=True), True),
        (Retry(after=8), False),
        (error_for_status("It", 429, {}, ""), True),
        (error_for_status("It", 521, {"server": "cloudflare"}, ""), False),
    ],
)
def test_only_a_429_or_the_tool_itself_asks_for_a_pause(error, pauses):
    assert from_exception(tool(find), error, context={}).pause_limit is pauses


def test_doctor_names_the_tools_whose_workers_define_one_limit_differently():
    limits = {"a": Limit("v", rate_limit="2/s"), "b": Limit("v"), "c": Limit("w"), "d": Limit("w")}
    (warning,) = _unlike_limits(tool(find, name=n, limit=each).spec for n, each in limits.items())
    assert warning.name == "limit v"
    assert warning.detail.startswith("a defines it as 2/s. b defines it as no maximum.")

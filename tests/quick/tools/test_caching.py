"""The option `cache`, as it is checked at import."""

import pytest

from toolrelay import Cache, ToolDefinitionError, agent_tool, mcp_tools, session, tool
from toolrelay.testing import call_tool


def find(name: str):
    """Find a company."""
    return name


@session
def browser():
    yield


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"idempotent": False}, "Say idempotent=True"),
        ({"cache": True}, "a number of seconds, or Cache"),
        ({"cache": "10m"}, "a number of seconds, or Cache"),
        ({"cache": 0}, "above 0"),
        ({"cache": float("nan")}, "above 0"),
        ({"dedupe": True}, "Drop cache or dedupe"),
        ({"deferred": 60}, "Drop cache or deferred"),
        ({"session": browser}, "Drop one of the two"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(options, remedy):
    with pytest.raises(ToolDefinitionError, match=remedy):
        tool(find, **{"idempotent": True, "cache": 60, **options})


def test_so_is_a_cache_for_what_has_state_of_its_own():
    cached = {"idempotent": True, "cache": 60}
    with pytest.raises(ToolDefinitionError, match="tools that it calls"):
        agent_tool(name="help", description="Help.", instructions="", tools=["*"], **cached)
    with pytest.raises(ToolDefinitionError, match='Drop cache or session="conversation"'):
        mcp_tools(url="http://127.0.0.1:1/mcp", session="conversation", overrides={"*": cached})
    with pytest.raises(ToolDefinitionError, match="Cache's per_customer must be True or False"):
        Cache(seconds=1, per_customer="no")


def test_it_is_part_of_the_version_only_where_it_is_set():
    caches = (None, 60, Cache(seconds=60), Cache(seconds=60, per_customer=False))
    none, short, long, shared = (tool(find, idempotent=True, cache=each) for each in caches)
    assert none.spec.version == tool(find, idempotent=True).spec.version
    assert none.spec.version != short.spec.version == long.spec.version != shared.spec.version
    assert call_tool(short, {"name": "Acme"}).result == "Acme"

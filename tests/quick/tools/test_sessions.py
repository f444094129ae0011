"""Defining a session, and calling its tools with no fleet."""

import sqlite3
from contextlib import contextmanager

import pytest

from tests.docs import python_blocks
from toolrelay import (
    ToolContext,
    ToolDefinitionError,
    ToolError,
    agent_tool,
    http_tool,
    mcp_tools,
    session,
    tool,
)
from toolrelay.testing import Conversation, call_tool
from toolrelay.tools.loading import load_tools


def plain():
    yield 1


def needs_more(ctx: ToolContext, url):
    yield 1


def returns():
    return 1


def peek(ctx: ToolContext) -> object:
    """Give the session."""
    return ctx.session


OPTIONS = {"name": "it", "description": "It.", "session": session(plain)}


@pytest.mark.parametrize(
    ("define", "remedy"),
    [
        (lambda: session(returns), "must be a generator"),
        (lambda: session(contextmanager(plain)), "Remove @contextmanager"),
        (lambda: session(needs_more), "only parameter can be"),
        (lambda: session(900), "by keyword"),
        (lambda: session(plain, idle=0), "idle must be a number of seconds"),
        (lambda: session(plain, per_worker=1.5), "per_worker must be a whole number"),
        (lambda: session(plain, timeout=3), "only idle and per_worker"),
        (lambda: tool(peek, session=plain), "a generator under @session"),
        (lambda: tool(peek, session="conversation"), "a generator under @session"),
        (lambda: tool(tool(peek, session=session(plain))), "session would be lost"),
        (lambda: http_tool(url="http://127.0.0.1:9/", parameters={}, **OPTIONS), "session"),
        (lambda: agent_tool(instructions="", tools=["*"], **OPTIONS), "session"),
        (
            lambda: mcp_tools(
                url="http://127.0.0.1:9/", session="conversation", overrides={"a": {"queue": "b"}}
            ),
            "same queue",
        ),
    ],
)
def test_a_mistake_fails_at_import_and_says_how_to_mend_it(define, remedy):
    with pytest.raises(ToolDefinitionError, match=remedy):
        define()


MODULE = """
from toolrelay import ToolContext, session, tool

def define():
    @session
    def tab():
        yield

    return tab

def use(ctx: ToolContext):
    "Use it."

tab = define()
tools = [tool(use, name="a", session=tab), tool(use, name="b", {})]
"""


@pytest.mark.parametrize(
    ("options", "remedy"),
    [("session=define()", "Two sessions are named tab"), ("session=tab, queue='q'", "same queue")],
)
def test_tools_whose_sessions_cannot_work_together_are_not_loaded(tmp_path, options, remedy):
    (module := tmp_path / f"sessions_{len(options)}.py").write_text(MODULE.format(options))
    with pytest.raises(ToolDefinitionError, match=remedy):
        load_tools([str(module)])


def test_call_tool_opens_and_closes_the_session_around_a_call_even_if_it_fails():
    seen = []

    @session
    async def tab(ctx: ToolContext):
        yield ctx.state
        seen.append("closed")

    @tool(session=tab)
    def fail(ctx: ToolContext) -> None:
        """Fail."""
        raise ToolError(ctx.session)

    assert (call_tool(fail, state="No.").content, seen) == ("No.", ["closed"])
    assert (call_tool(fail, session="Mine.").content, seen) == ("Mine.", ["closed"])


def test_a_conversation_keeps_a_session_on_its_thread_for_each_customer():
    exec("\n".join(python_blocks("docs/guides/keep-state-in-a-session.md")), guide := {})
    guide["test_notes_are_numbered"]()

    def save(**options):
        return call_tool(guide["save_note"], {"text": "Hi"}, **options).result

    with Conversation() as one, Conversation() as two:
        assert [save(conversation=chat) for chat in (one, one, two, one)] == [1, 2, 1, 3]
        assert save(conversation=one, customer="ana") == 1


def test_a_conversation_tries_again_to_open_a_session_and_closes_them_all_at_its_end():
    seen = []

    @session
    async def tab(ctx: ToolContext):
        seen.append(ctx.values["name"])
        yield ctx.values["name"]
        seen.append("closed")
        raise OSError("Stuck.")

    def name(ctx: ToolContext) -> str:
        """Say what the session holds."""
        return ctx.session

    named, chat = tool(name, session=tab), Conversation()
    assert call_tool(named, conversation=chat).status == "failed"
    for given in "ab":
        assert call_tool(named, conversation=chat, context={"name": given}).result == "a"
    call_tool(named, conversation=chat, context={"name": "c"}, customer="ana")
    assert seen == ["a", "c"]
    with pytest.raises(OSError, match="Stuck"):
        chat.close()
    assert seen == ["a", "c", "closed", "closed"]


def test_a_session_that_does_not_open_fails_the_call_before_it_starts():
    @session
    def never():
        return
        yield

    call = call_tool(tool(peek, session=never))
    assert (call.status, "Nothing was done" in call.content) == ("failed", True)


def test_a_tool_without_a_session_is_told_how_to_get_one():
    assert "session=" in call_tool(tool(peek)).error.message


def test_the_guides_tool_runs_on_its_sessions_thread_or_with_a_given_value():
    exec(python_blocks("docs/guides/keep-state-in-a-session.md")[0], guide := {})
    assert [call_tool(guide["save_note"], {"text": "Hi"}).result for _ in range(2)] == [1, 1]
    mine = sqlite3.connect(":memory:", check_same_thread=False)
    results = [call_tool(guide["save_note"], {"text": "Hi"}, session=mine).result for _ in range(2)]
    mine.close()
    assert results == [1, 2]

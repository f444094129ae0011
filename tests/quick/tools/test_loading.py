import asyncio
import calendar
import sys
import textwrap

import pytest

from toolrelay import ToolrelayError
from toolrelay.testing import call_tool
from toolrelay.tools.loading import load_tools

HEAD = "from contextlib import *\nfrom toolrelay import *\n"


def defining(name):
    return f"@tool(description='Does.')\ndef {name}(): return {name!r}\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])

    def write(name, *parts):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEAD + "".join(map(textwrap.dedent, parts)))
        return name

    before = set(sys.modules)
    yield write
    for name in set(sys.modules) - before:
        if str(tmp_path) in repr(sys.modules[name]):
            del sys.modules[name]


def states_of(toolbox):
    async def enter():
        async with toolbox.lifespan() as states:
            return states

    return asyncio.run(enter())


def test_tools_are_found_in_attributes_collections_and_instances(write):
    write(
        "shop.py",
        defining("plain"),
        """
        alias = plain
        make = lambda name: tool(lambda: name, name=name, description="Does.")
        listed, keyed = [make("a"), 1], {"key": make("b")}
        class Base:
            @tool(description="Does.")
            def method(self): return self.answer
        class Desk(Base):
            answer = 42
        _desk = Desk()
        again = _desk.method
        _desk.held = make("c")
        class Guard:
            def __init__(self, inner): self.inner = inner
            def __call__(self): raise PermissionError
        guarded = Guard(make("d"))
        class Lazy:
            def __getattribute__(self, name): raise RuntimeError("woken")
        proxy = Lazy()
        """,
    )
    tools = load_tools(["shop"]).tools
    results = {name: call_tool(found).result for name, found in tools.items()}
    assert results == {"plain": "plain", "a": "a", "b": "b", "c": "c", "method": 42}


def test_a_file_called_workers_may_import_its_siblings(write):
    write("app/sibling.py", defining("theirs"))
    write("app/workers.py", "from sibling import theirs\n", defining("mine"))
    assert set(load_tools(["app/workers.py", "app/sibling.py"]).tools) == {"mine", "theirs"}


def test_a_file_in_a_package_may_import_relatively(write):
    write("src/pkg/__init__.py")
    write("src/pkg/inner.py", defining("inner"))
    assert set(load_tools([write("src/pkg/outer.py", "from .inner import inner")]).tools) == {
        "inner"
    }


def test_files_may_share_a_name_with_each_other_and_with_the_standard_library(write):
    files = [write(f"{name}/calendar.py", defining(name)) for name in ("one", "two")]
    assert set(load_tools(files).tools) == {"one", "two"}
    assert sys.modules["calendar"] is calendar


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("", "has no tools"),
        (
            "class Desk:\n @tool(description='D.')\n def f(self): ...",
            "make an instance there: `it = Desk()`",
        ),
        (defining("a") + "b = tool(lambda: 1, name='a', description='D.')", "Two tools are named"),
        ("@tool(description='D.')\ndef f(self): ...", "takes self"),
        ("@tool\ndef f(): ...", "shop.py:3: Tool 'f': the model needs"),
        (defining("a") + "def lifespan(app): ...", "without parameters"),
        (defining("a") + "async def lifespan(): ...", "asynccontextmanager"),
        (defining("a") + "@contextmanager\ndef lifespan(): yield", "asynccontextmanager"),
        (defining("a") + "def lifespan(): return 1", "asynccontextmanager"),
    ],
)
def test_a_mistake_in_a_module_is_a_sentence_with_no_traceback(write, source, told):
    with pytest.raises(ToolrelayError) as refused:
        states_of(load_tools([write("shop.py", source)]))
    assert told in str(refused.value)
    assert refused.value.__cause__ is None


@pytest.mark.parametrize("target", ["absent", "absent.inner", "absent.py", "", ".relative"])
def test_a_module_that_is_not_there_is_named(write, target):
    with pytest.raises(ToolrelayError, match=r"no module|no Python file|not a module") as refused:
        load_tools([target])
    assert target in str(refused.value)
    assert refused.value.__cause__ is None


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent_library", ModuleNotFoundError),
        ("def (", SyntaxError),
        ("raise SystemExit(2)", SystemExit),
        (defining("a") + "async def lifespan(): yield 1 / 0", ZeroDivisionError),
    ],
)
def test_what_the_users_code_raised_is_the_cause(write, source, cause):
    write("shop.py", source)
    with pytest.raises(ToolrelayError) as refused:
        states_of(load_tools(["shop"]))
    assert isinstance(refused.value.__cause__, cause)


def test_each_tool_gets_its_own_modules_state_or_else_that_of_the_one_that_gathers_it(write):
    def lifespan(name):
        return f"""
            @asynccontextmanager
            async def lifespan():
                steps = ["enter {name}"]
                yield steps
                steps.append("exit")
        """.rstrip(" ")

    write("own.py", defining("a"), defining("b"), lifespan("own"))
    write("web.py", defining("c"), "async def lifespan(app): yield")
    write("every.py", "from own import a, b\nfrom web import c\n", lifespan("every"))
    write("alone.py", defining("d"))
    states = states_of(load_tools(["every", "own", "alone"]))
    assert states["a"] is states["b"]
    assert states["a"] == ["enter own", "exit"]
    assert (states["c"], states["d"]) == (["enter every", "exit"], None)


LOGGED = """
import functools
def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
"""


@pytest.mark.parametrize(
    "source",
    [
        "@logged\n" + defining("find"),
        "@functools.cache\n@logged\n" + defining("find"),
        "class Shop:\n @logged\n @tool(description='D.')\n def find(self): ...\nshop = Shop()",
    ],
)
def test_a_decorator_above_a_tool_is_refused_rather_than_hiding_it(write, source):
    with pytest.raises(ToolrelayError, match=r"'find' in shop is hidden.*Put @tool on top"):
        load_tools([write("shop.py", LOGGED, defining("other"), source)])


def test_a_tool_that_is_served_may_also_be_wrapped(write):
    module = write("shop.py", LOGGED, defining("find"), "logged_find = logged(find)")
    assert list(load_tools([module]).tools) == ["find"]

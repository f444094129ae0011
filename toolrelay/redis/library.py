"""Joins the files in `ledger/lua/` into one library of Redis functions.

Each subject has a folder. A file directly in it returns a module table, and names what it needs
with `require`. A file one level down returns a script: a function that Python calls by the file's
name. Those in `queries/` only read. Only those in `startup/` and `migrations/` may run on a ledger
of an earlier format, and those in `startup/` leave such a ledger as it is.

A script sent with EVAL would define all its helpers anew on every call, which took half of Redis's
time. A library defines them once.

Redis refuses to load a library while it is at `maxmemory`. The libraries of earlier releases stay.
`FUNCTION FLUSH` clears them, and running processes load theirs again.
"""

import hashlib
import re
from bisect import bisect
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from .connection import Send

LUA = Path(__file__).parent.parent / "ledger/lua"

FORMAT = 7
"""The stored format that the library writes. core/format.lua has the same number."""

# Redis finds each global through a metatable, which is slow. So the scripts get these as locals,
# which `bind_globals` fills in, since the globals do not exist yet while a library is loading.
_GLOBALS = "redis, cjson, string, table, math, type, pairs, ipairs, pcall, unpack, tonumber"
_PRELUDE = """\
#!lua name={name}
local function globals() return {globals} end
local {globals} = redis
local function bind_globals() {globals} = globals() end
local LIBRARY, modules = '{name}', {{}}
local function require(name) return modules[name] end
"""


class Library(NamedTuple):
    name: str
    """It holds a digest of the code, so that two releases can share a Redis during a deploy."""
    source: str
    files: list[tuple[int, str]]
    """The line of `source` on which each file starts, and the file's path within `lua/`."""
    queries: frozenset[str]

    def function(self, script: str) -> str:
        return f"{self.name}_{script}"

    def locate(self, message: str) -> str:
        """Replace each line number of the library in an error by its file and line."""

        def place(found: re.Match[str]) -> str:
            line = int(found[1])
            start, path = self.files[bisect(self.files, line, key=lambda file: file[0]) - 1]
            return f"{path}:{line - start + 1}"

        return re.sub(r"@?user_function:(\d+)", place, message)


def flags(path: Path) -> list[str]:
    """A full Redis refuses only new runs, so that those which it has accepted can finish."""
    if path.parent.name == "queries":
        return ["no-cluster", "no-writes"]
    return ["no-cluster"] if path.stem == "create_run" else ["no-cluster", "allow-oom"]


def _modules_in_order(folder: Path) -> list[Path]:
    paths = {path.stem: path for path in sorted(folder.glob("*/*.lua"))}
    needs = {
        name: re.findall(r"require\('(\w+)'\)", path.read_text()) for name, path in paths.items()
    }
    return [paths[name] for name in TopologicalSorter(needs).static_order()]


def _opening(path: Path, *, is_script: bool) -> str:
    """Each file is the body of a function, so that its locals are its own."""
    if not is_script:
        return f"modules.{path.stem} = (function()"
    listed = ", ".join(map(repr, flags(path)))
    name, kind = f"LIBRARY .. '_{path.stem}'", repr(path.parent.name)
    return f"require('runner').register({name}, {{{listed}}}, {kind}, (function()"


def build(folder: Path) -> Library:
    scripts = sorted(folder.glob("*/*/*.lua"))
    lines: list[str] = []
    files = []
    for path in [*_modules_in_order(folder), *scripts]:
        lines.append(_opening(path, is_script=path in scripts))
        files.append((_PRELUDE.count("\n") + len(lines) + 1, str(path.relative_to(folder))))
        lines += [*path.read_text().splitlines(), "end)())" if path in scripts else "end)()"]
    code = "\n".join(lines)
    name = f"toolrelay_{hashlib.sha256(code.encode()).hexdigest()[:12]}"
    queries = frozenset(path.stem for path in folder.glob("*/queries/*.lua"))
    return Library(name, _PRELUDE.format(name=name, globals=_GLOBALS) + code, files, queries)


@cache
def library() -> Library:
    return build(LUA)


async def ensure_loaded(send: Send) -> None:
    """Redis keeps a library across restarts, and would refuse to load one again when it is full."""
    if not await send("FUNCTION", "LIST", "LIBRARYNAME", library().name):
        await send("FUNCTION", "LOAD", "REPLACE", library().source)

"""Rules that hold for all the Lua."""

import re

import pytest

from tests.quick.ledger.desk import spec
from toolrelay.records import EventType, WaitReason
from toolrelay.redis.errors import ScriptFailed
from toolrelay.redis.library import FORMAT, LUA

CODE = {
    path.relative_to(LUA).as_posix(): re.sub(r"--.*", "", path.read_text())
    for path in LUA.rglob("*.lua")
}
ALL = "\n".join(CODE.values())


def declared(kind):
    table = re.search(rf"DECLARED\.{kind} = {{(.*?)\n}}", CODE["core/fields.lua"], re.DOTALL)
    return set(re.findall(r"(\w+) = '", table[1]))


@pytest.mark.parametrize("kind", ["run", "call", "attempt"])
def test_the_fields_that_scripts_use_are_those_that_are_declared(kind):
    # Event types, such as 'run.created', are in quotes.
    used = set(re.findall(rf"(?<![\w.']){kind}\.(\w+)", ALL))
    assert used - declared(kind) == set()
    elsewhere = ALL.replace(CODE["core/fields.lua"], "") + (LUA.parent / "new_run.py").read_text()
    assert {name for name in declared(kind) if not re.search(rf"\b{name}\b", elsewhere)} == set()


def test_commands_go_through_the_module_that_survives_a_damaged_key():
    assert {path for path, code in CODE.items() if "redis.call" in code} == {
        "core/batch.lua",
        "core/db.lua",
    }


def test_python_and_the_scripts_agree_on_the_format_the_events_and_the_waits():
    assert f"Format.CURRENT = {FORMAT}\n" in CODE["core/format.lua"]
    assert set(re.findall(r"'((?:run|call|model|webhook)\.\w+)'", ALL)) <= set(EventType)
    assert set(re.findall(r"park\(call, '(\w+)'", ALL)) == set(WaitReason)


def test_an_error_in_a_script_names_its_file_and_line(desk):
    with pytest.raises(ScriptFailed) as failure:
        desk.script("renew_runs", runs=7)
    path, line = re.search(r"([\w/]+\.lua):(\d+)", str(failure.value)).groups()
    assert path == "runs/commands/renew_runs.lua"
    assert "ipairs(args.runs)" in CODE[path].splitlines()[int(line) - 1]
    assert "runs/commands/renew_runs.lua" in desk.stats.damaged()[0].error
    assert desk.work(*desk.start(spec())).status == "succeeded"

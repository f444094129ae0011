"""Builds the library with checked_moves.lua around every script."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from toolrelay.records import moves
from toolrelay.redis.library import build

_RUN = "pcall(script, args)"
_RUN_CHECKED = "pcall(require('checked_moves').run, script, args)"


def build_checked(folder):
    table = {
        "moves": {state: dict.fromkeys(to, True) for state, to in moves.MOVES.items()},
        "anywhere": dict.fromkeys(moves.FROM_ANYWHERE, True),
        "with_session": dict.fromkeys(moves.WITH_ITS_SESSION, True),
        "reported": dict.fromkeys(moves.ON_A_JOBS_REPORT, True),
    }
    checker = Path(__file__).with_suffix(".lua").read_text()
    with TemporaryDirectory() as temporary:
        copy = shutil.copytree(folder, Path(temporary, "lua"))
        runner = (copy / "core/runner.lua").read_text()
        assert runner.count(_RUN) == 1
        (copy / "core/runner.lua").write_text(runner.replace(_RUN, _RUN_CHECKED))
        filled = checker.replace("@TABLE@", json.dumps(table, sort_keys=True))
        (copy / "core/checked_moves.lua").write_text(filled)
        return build(copy)

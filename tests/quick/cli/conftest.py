import sys
from types import SimpleNamespace

import pytest

from toolrelay.cli import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, as if its output were piped."""

    def cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["toolrelay", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exited.value.code, out=out, err=err)

    return cli

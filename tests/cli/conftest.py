import io
import sys
from functools import cache
from types import SimpleNamespace

import pytest
from typer.main import get_command

from tokentree.cli import main

_built_once = cache(get_command)


@pytest.fixture
def run(monkeypatch, capfdbinary, tmp_path_factory):
    """Runs the command in this process, on the given model."""
    monkeypatch.setattr("typer.main.get_command", _built_once)
    environment = {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("state"))}

    def run(model, *arguments, stdin=b"", variables=None):
        monkeypatch.setattr("tokentree.model.load", lambda **_: model)
        monkeypatch.setattr("os.environ", environment | (variables or {}))
        monkeypatch.setattr(sys, "argv", ["tokentree", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as caught:
            main()
        out, err = capfdbinary.readouterr()
        return SimpleNamespace(code=caught.value.code, out=out.decode(), err=err.decode())

    return run

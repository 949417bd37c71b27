import json
import sys
from types import SimpleNamespace

import pytest

from toolcrib._cli import main


@pytest.fixture
def toolcrib(capsys, monkeypatch):
    """Runs the command in this process. With `columns`, its output goes to a terminal that wide."""

    def run(*words, columns=None):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["toolcrib", *map(str, words)])
            if columns:
                patch.setenv("COLUMNS", str(columns))
                patch.setattr(sys.stdout, "isatty", lambda: True)
            with pytest.raises(SystemExit) as ended:
                main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return run


@pytest.fixture
def config(tmp_path):
    def write(**servers):
        path = tmp_path / "mcp.json"
        path.write_text(json.dumps({"mcpServers": servers}))
        return path

    return write

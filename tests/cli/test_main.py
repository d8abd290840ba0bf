import subprocess
import sys

import pytest
import typer

from slaterank.cli.main import app

COMMANDS = typer.main.get_command(app).commands
HEAVY = {"duckdb", "dvc", "feast", "numpy", "pyarrow", "pydantic", "rich", "torch"}


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


def test_help_loads_no_heavy_library():
    shown = python("-X", "importtime", "-m", "slaterank", "--help")
    loaded = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "init" in shown.stdout
    assert "typer" in loaded
    assert loaded & HEAVY == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_shows_an_example(name, capsys):
    app([name, "--help"], prog_name="slaterank", standalone_mode=False)
    assert f"slaterank {name}" in capsys.readouterr().out.partition("Example")[2]


def test_a_user_error_is_one_line_and_exit_status_1(tmp_path):
    failed = python("-m", "slaterank", "stage", "ingest", cwd=tmp_path)
    [line] = failed.stderr.splitlines()
    assert failed.returncode == 1
    assert "slaterank init" in line

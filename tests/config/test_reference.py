"""docs/params.md is what the config classes say."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_reference_is_current(capsys):
    runpy.run_path(str(ROOT / "scripts" / "params_reference.py"), run_name="__main__")
    page = (ROOT / "docs" / "params.md").read_text(encoding="utf-8")
    assert page == capsys.readouterr().out, "run `make docs`"


def test_every_key_has_a_meaning():
    lines = (ROOT / "docs" / "params.md").read_text(encoding="utf-8").splitlines()
    keys = [line for line in lines if line.startswith("| `")]
    assert any(line.startswith("| `tasks.NAME.given` |") for line in keys)
    assert [line for line in keys if line.endswith("|  |")] == []

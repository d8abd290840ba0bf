"""docs/params.md is what the config classes say."""

import runpy
from pathlib import Path

from slaterank.config.section import Section

ROOT = Path(__file__).parents[2]


def test_the_reference_is_current(capsys):
    runpy.run_path(str(ROOT / "scripts" / "params_reference.py"), run_name="__main__")
    page = (ROOT / "docs" / "params.md").read_text(encoding="utf-8")
    assert page == capsys.readouterr().out, "run `make docs`"


def test_every_key_has_a_meaning():
    lines = (ROOT / "docs" / "params.md").read_text(encoding="utf-8").splitlines()
    keys = [line for line in lines if line.startswith("| `")]
    named = {part for line in keys for part in line.split("`")[1].split(".")}
    sections = [one for one in Section.__subclasses__() if ".config." in one.__module__]
    assert {field for section in sections for field in section.model_fields} <= named
    assert [line for line in keys if line.endswith("|  |")] == []

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "walkthrough.md"


@pytest.mark.soak
def test_its_commands_do_what_it_says(tmp_path, ten_ports):
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", PAGE.read_text()))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = ["sh", "-ec", script.replace("8080", str(ten_ports()))]
    with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True) as shell:
        try:
            assert shell.wait(500) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    first, last = (
        json.loads((tmp_path / f"shop/{n}.json").read_text()) for n in ("answer", "after")
    )
    assert first["items"][0]["reasons"][0]["feature"] == "brand"
    assert first["model_version"] != last["model_version"]
    stocked = {f"p{n}" for n in range(6, 60)} - {first["items"][0]["item_id"]}
    assert {item["item_id"] for item in last["items"]} == stocked

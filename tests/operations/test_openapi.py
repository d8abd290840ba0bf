"""The service keeps to its description."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from tests.sites import HTTP

pytestmark = pytest.mark.slow

CHECKS = "not_a_server_error," + ",".join(
    f"{part}_conformance" for part in ("status_code", "content_type", "response_schema")
)


def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(shop, tmp_path):
    served = HTTP.request("GET", f"http://127.0.0.1:{shop.port + 6}/openapi.json").json()
    assert served == json.loads(shop.output("openapi"))
    (tmp_path / "openapi.json").write_text(json.dumps(served))
    command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", "--seed=0"]
    command += [f"--url=http://127.0.0.1:{shop.port}", f"--checks={CHECKS}", "--max-examples=60"]
    command += ["--phases=coverage,fuzzing", "--header", f"Authorization: Bearer {shop.token}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]

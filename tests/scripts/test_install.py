"""The install scripts on other systems, whose programs are played by small scripts."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"

APT = """
for package; do :; done
[ "$1" = update ] && exit
case " {available} " in *" $package "*) ;; *) exit 100 ;; esac
[ "$2" = --simulate ] || echo "$package" >> installed
"""


def run(script, folder, programs):
    """Nothing is on PATH but `programs` and a few harmless tools."""
    for tool in ("cat", "env", "grep"):
        (folder / tool).symlink_to(shutil.which(tool))
    for name, text in programs.items():
        program = folder / name
        program.write_text(f"#!/bin/sh\n{text}\n")
        program.chmod(0o755)
    command = ["/bin/sh", SCRIPTS / script, "dev"]
    return subprocess.run(command, cwd=folder, env={"PATH": folder}, capture_output=True, text=True)


@pytest.mark.parametrize(("versions", "chosen"), [([17, 21], 17), ([21], 21), ([], None)])
def test_java_comes_from_apt_as_17_or_else_21(tmp_path, versions, chosen):
    available = " ".join(f"openjdk-{version}-jre-headless" for version in versions)
    programs = {
        "id": "echo 0",
        "apt-get": APT.format(available=available),
        "java": "[ -e installed ] && echo openjdk 21.0.1",
        "redis-server": "",
    }
    result = run("install-servers.sh", tmp_path, programs)
    if chosen:
        assert result.returncode == 0
        assert (tmp_path / "installed").read_text() == f"openjdk-{chosen}-jre-headless\n"
    else:
        assert result.returncode == 1
        assert "  sudo apt-get install openjdk-21-jre-headless\n" in result.stderr


@pytest.mark.parametrize(
    ("processor", "macos", "message"),
    [
        ("x86_64", "15.1", "this is macOS 15.1 on x86_64"),
        ("arm64", "13.6.1", "this is macOS 13.6.1 on arm64"),
        ("arm64", "14.0", "python3 was asked for -m venv"),
    ],
)
def test_a_mac_that_torch_does_not_support_is_told_so(tmp_path, processor, macos, message):
    programs = {
        "uname": f'[ "$1" = -s ] && echo Darwin || echo {processor}',
        "sw_vers": f"echo {macos}",
        "python3": 'echo "python3 was asked for $*" >&2; exit 1',
        "mktemp": "echo starter",
        "rm": "",
    }
    (tmp_path / ".python-version").write_text("3.14\n")
    result = run("install-python.sh", tmp_path, programs)
    assert result.returncode == 1
    assert message in result.stderr


def test_postgresql_is_installed_only_when_asked_for(tmp_path):
    programs = {"id": "echo 0", "apt-get": APT.format(available="postgresql"), "redis-server": ""}
    programs["java"] = "echo openjdk 21.0.1"
    assert run("install-servers.sh", tmp_path, programs).returncode == 0
    assert not (tmp_path / "installed").exists()
    command = ["/bin/sh", SCRIPTS / "install-servers.sh", "tests"]
    subprocess.run(command, cwd=tmp_path, env={"PATH": tmp_path}, capture_output=True)
    assert (tmp_path / "installed").read_text() == "postgresql\n"

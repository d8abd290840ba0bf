"""Child processes that cannot outlive this one."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from slaterank.errors import SlaterankError

HOST = "127.0.0.1"

# The shell becomes the program, and leaves a watcher on a pipe from us. However we end, SIGKILL
# included, the pipe closes and the watcher kills the process group, itself with it.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'


class Child:
    """A program and all that it starts, in a process group of their own."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        """Run `command` in the folder of `log`, which takes its output."""
        self.log = log
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env=env,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until(self, ready: Callable[[], bool], name: str, seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if not self.alive or time.monotonic() > deadline:
                raise SlaterankError(f"{name} did not start; the cause is in {self.log}.")
            time.sleep(0.05)

    def ask_to_stop(self, seconds: float) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def stop(self) -> None:
        """Kill the whole group, and wait until its ports are free."""
        if self._process.stdin is None or self._process.stdin.closed:
            return
        family = psutil.Process(self.pid).children(recursive=True) if self.alive else []
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.communicate()
        deadline = time.monotonic() + 10
        while any(map(is_running, family)) and time.monotonic() < deadline:
            time.sleep(0.01)


def is_running(process: psutil.Process) -> bool:
    """A dead orphan may stay listed for good, where nothing reaps it."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def find_program(name: str, package: str) -> Path:
    """On PATH, or beside the interpreter, where set-up links what it installs."""
    found = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    if found is None:
        raise SlaterankError(f"`{name}` is not on PATH: install {package}, or run `make setup`.")
    return Path(found).absolute()


def is_listening(port: int, host: str = HOST) -> bool:
    with socket.socket() as client:
        return client.connect_ex((host, port)) == 0


def require_free(ports: Iterable[int], host: str = HOST) -> None:
    for port in ports:
        try:
            socket.create_server((host, port)).close()
        except OSError as error:
            raise SlaterankError(
                f"Port {port} cannot be used ({os.strerror(error.errno or 0).lower()}): "
                f"choose ten other ports with `--port`{', or another `--host`' * (host != HOST)}."
            ) from None

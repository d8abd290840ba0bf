"""A real PostgreSQL on loopback, and a clock that tests can set."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import pytest
from tests.store.posting import wait_until

from slaterank.store.feedback.database import URL_VARIABLE


class Postgres:
    def __init__(self, folder, port):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs, self._folder, self._port = Path(found).resolve().parent, folder, port
        self._how = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.getuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._how |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=trust", "--username=test"]
        subprocess.run([self._programs / "initdb", *options, folder], check=True, **self._how)

    def url(self, database="postgres"):
        return f"postgresql://test@127.0.0.1:{self._port}/{database}"

    def start(self):
        options = ["-h", "127.0.0.1", "-p", str(self._port), "-k", "", "-F", "-D", self._folder]
        self._server = subprocess.Popen([self._programs / "postgres", *options], **self._how)
        wait_until(self._answers)

    def crash(self):
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def new_log(self):
        """The URL of an empty schema."""
        name = f"log_{uuid.uuid4().hex}"
        with psycopg.connect(self.url()) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def _answers(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


@pytest.fixture(scope="session")
def postgres(free_port):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder, free_port())
        server.start()
        yield server
        server.crash()


@pytest.fixture
def in_postgres(postgres, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, postgres.new_log())


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def either_log(request):
    if request.param == "postgresql":
        request.getfixturevalue("in_postgres")


class Clock:
    """It starts on an hour that lies ahead, so that nothing expires in Redis during a test."""

    def __init__(self):
        self.now = (int(time.time()) // 3600 + 2) * 3600.0


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.now)
    monkeypatch.setattr(time, "time_ns", lambda: round(clock.now * 1e6) * 1000)
    return clock

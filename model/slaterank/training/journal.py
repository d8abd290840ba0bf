"""Optuna's journal file, made to outlive a writer that was killed or ran out of disk."""

import os
from pathlib import Path

from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage


def journal_storage(path: Path) -> JournalStorage:
    return JournalStorage(JournalFileBackend(str(path), _TrimmingLock(path)))


class _TrimmingLock(JournalFileOpenLock):
    """Held for each write, and freed by the system if its process is killed.

    Optuna reads past half a line at the end, but would append to it and so spoil the journal.
    """

    def __init__(self, journal: Path) -> None:
        self.journal, self.lock = journal, FileLock(journal.with_suffix(".write"))

    def acquire(self) -> bool:
        self.lock.acquire()
        os.truncate(self.journal, self.journal.read_bytes().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self.lock.release()

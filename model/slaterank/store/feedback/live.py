"""Taking feedback in: on disk first, then in Redis."""

import logging
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from typing import Self

import pyarrow as pa
from duckdb import DuckDBPyConnection

from slaterank.database import connect
from slaterank.features.messages import FeatureReader, RequestError
from slaterank.folder import Project
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.messages import Receipt, parse_feedback
from slaterank.store.feedback.updates import Publication, lock, published, published_queries
from slaterank.store.materialize import fill
from slaterank.store.redis.connection import REDIS_ERRORS
from slaterank.store.redis.keyspace import Keyspace

logger = logging.getLogger(__name__)

_INTERVAL_S = 1.0
_REST_FACTOR = 9  # catching up takes at most a tenth of the time, however slow it is
_MAX_REST_S = 60.0


class FeedbackUnavailableError(RequestError):
    """The feedback was not stored, and may be sent again."""

    status = 503


class LiveFeedback:
    """Any number of these may work on one project at once. With no Redis, one only stores."""

    def __init__(self, project: Project, redis_url: str | None) -> None:
        self._project, self._log = project, FeedbackLog(project.feedback)
        self._redis = Keyspace(redis_url) if redis_url else None
        self._redis_answers = True
        self._stores = self._keeps_up = True
        self._awaited = 0, 0.0  # a number of the log that is to be applied, and since when
        self._closing = threading.Event()
        self._resources = ExitStack()
        self._db = self._resources.enter_context(connect(project.state))
        self._db.execute("SET threads = 1; SET parquet_metadata_cache = true")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._resources.close()

    def post(self, body: bytes | bytearray, retired_context: Collection[str] = ()) -> Receipt:
        """Store the feedback in a JSON body, and apply it unless Redis is known to be away."""
        [result] = self.post_together([body], retired_context)
        if isinstance(result, RequestError):
            raise result
        return result

    def post_together(
        self, bodies: Iterable[bytes | bytearray], retired_context: Collection[str] = ()
    ) -> list[Receipt | RequestError]:
        """`post` for bodies that wait at once: they share one update, which is most of the cost."""
        queries = published_queries(self._project)
        reader = FeatureReader(queries.of, queries.sizes, retired_context)
        results: list[Receipt | RequestError] = []
        for body in bodies:
            try:
                rows = parse_feedback(body, queries.of, reader)
                results.append(Receipt(len(rows), self.store(rows), applied=False))
            except RequestError as error:
                results.append(error)
            except Exception as error:  # one body must not fail those posted with it
                logger.exception("A post failed.")
                self._stores = False
                results.append(FeedbackUnavailableError(f"The feedback was not stored: {error}"))
        receipts = [result for result in results if isinstance(result, Receipt)]
        if receipts and self._redis_answers and self.apply():
            for receipt in receipts:
                receipt.applied = True
        return results

    def store(self, rows: pa.Table) -> int:
        """Put feedback rows on disk, and return how many of them were new."""
        try:
            with self._db.cursor() as db:
                new = self._log.append(db, rows) if len(rows) else 0
        except (sqlite3.Error, OSError) as error:
            self._stores = False
            raise FeedbackUnavailableError(
                f"The feedback was not stored in {self._log.path} ({error}): "
                "see that its disk has room, and send it again."
            ) from None
        self._stores = self._stores or new > 0
        return new

    def condition(self) -> dict[str, float]:
        """Whether storing or applying last failed, and how far Redis is behind the log."""
        found: dict[str, float] = {"failing": not (self._stores and self._keeps_up)}
        with suppress(*REDIS_ERRORS, sqlite3.Error):
            if publication := self._publication():
                progress, last = publication.progress(), self._log.last_number()
                applied = progress.get("applied", 0)
                if applied >= self._awaited[0]:
                    self._awaited = last, time.monotonic()
                found["backlog"] = max(0, last - applied)
                found["behind_seconds"] = time.monotonic() - self._awaited[1]
                found["set_aside"] = progress.get("set_aside", 0)
        return found

    def apply(self) -> bool:
        """Bring users' history up to date with the log; False if that has to wait for Redis."""
        try:
            with self._db.cursor() as db:
                done = self._apply(db, self._log.last_number())
        except REDIS_ERRORS as error:
            if self._redis_answers:
                logger.warning("Feedback is stored, and waits for Redis: %s", error)
            self._redis_answers = False
            return False
        except Exception:  # it is stored, so its post has not failed
            logger.exception("Feedback could not be applied.")
            self._keeps_up = False
            return False
        self._redis_answers = True
        return done

    def catch_up(self) -> bool:
        """Apply what is stored, refill a Redis that lost its data, and refresh item history."""
        if self._redis and not self._redis_answers:
            with suppress(*REDIS_ERRORS):
                self._redis.reconnect()
        self.apply()
        with suppress(*REDIS_ERRORS), lock(self._project, "rebuild"), self._db.cursor() as db:
            if not (publication := self._publication()):
                return False
            if publication.is_complete():
                publication.refresh_items(db)
            else:
                fill(publication)
            return self.apply()
        self._redis_answers = False
        return False

    def start(self) -> None:
        """Keep catching up in the background."""
        thread = threading.Thread(target=self._keep_up, name="feedback", daemon=True)
        thread.start()
        self._resources.callback(thread.join)

    def _keep_up(self) -> None:
        rest = 0.0
        while not self._closing.wait(rest):
            started = time.thread_time()
            try:
                if self.catch_up():
                    self._keeps_up = True
            except Exception:
                self._keeps_up = False
                logger.exception("Feedback could not be applied; trying again.")
            busy = time.thread_time() - started
            rest = min(max(_INTERVAL_S, _REST_FACTOR * busy), _MAX_REST_S)

    def _apply(self, db: DuckDBPyConnection, through: int) -> bool:
        while True:
            with lock(self._project, "users"):
                publication = self._publication()
                if not publication or (applied := publication.progress().get("applied")) is None:
                    return False
                if applied >= through or publication.apply_step(db, int(applied)) >= through:
                    return True

    def _publication(self) -> Publication | None:
        snapshot = published(self._project)
        return (
            Publication(self._project, snapshot, self._redis) if snapshot and self._redis else None
        )

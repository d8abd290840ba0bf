"""Taking feedback in: on disk first, then in Redis."""

import logging
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Self

from slaterank.config.duration import seconds
from slaterank.errors import SlaterankError
from slaterank.features.messages import FeatureReader, RequestError
from slaterank.folder import Project
from slaterank.store import views
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.messages import Receipt, parse_feedback
from slaterank.store.feedback.reports import Report
from slaterank.store.feedback.users import apply_to_users
from slaterank.store.materialize import (
    catch_up_items,
    catch_up_users,
    fill,
    period_start,
    write_part,
)
from slaterank.store.publication import Publication, filling, published
from slaterank.store.redis.connection import REDIS_ERRORS
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.snapshot import FOR_EVER, Snapshot

logger = logging.getLogger(__name__)

INTERVAL_S = 1.0
MOST_APPLIED = 5_000  # reports, within a post; a longer backlog is left to the background


class FeedbackUnavailableError(RequestError):
    """The feedback was not stored, and may be sent again."""

    status = 503


class LiveFeedback:
    """Any number of these may work on one log and one Redis. With no Redis, one only stores."""

    def __init__(self, project: Project, redis_url: str | None) -> None:
        self._project, self._log = project, FeedbackLog(project)
        self._redis = Keyspace(redis_url) if redis_url else None
        self._current: Publication | None = None
        self._redis_answers = self._stores = self._keeps_up = True
        self._awaited = 0, 0.0  # a number of the log that is to be applied, and since when
        self._closing = threading.Event()
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._resources.close()

    def post(self, body: bytes | bytearray, retired: Collection[str] = ()) -> Receipt:
        """Store the feedback in a JSON body, and apply it unless Redis is known to be away."""
        [result] = self.post_together([body], retired)
        if isinstance(result, RequestError):
            raise result
        return result

    def post_together(
        self, bodies: Iterable[bytes | bytearray], retired: Collection[str] = ()
    ) -> list[Receipt | RequestError]:
        """`post` for bodies that wait at once: they share one commit and one update of Redis."""
        publication = self._publication()
        snapshot = publication.snapshot if publication else published(self._project)
        described = (snapshot or Snapshot(self._project.root)).description
        reader = FeatureReader(described.of, described.sizes, retired)
        parsed: list[list[Report] | RequestError] = []
        for body in bodies:
            try:
                parsed.append(parse_feedback(body, described.of, reader))
            except RequestError as error:
                parsed.append(error)
        reports = [report for each in parsed if isinstance(each, list) for report in each]
        try:
            new, through = self._append(reports)
        except FeedbackUnavailableError as error:
            return [each if isinstance(each, RequestError) else error for each in parsed]
        applied, are_new = (
            self._apply(publication, {r.user_id for r in reports}, through),
            iter(new),
        )

        def receipt(own: list[Report]) -> Receipt:
            rows = [len(report.rows) for report in own]
            return Receipt(sum(rows), sum(n * next(are_new) for n in rows), applied)

        return [each if isinstance(each, RequestError) else receipt(each) for each in parsed]

    def store(self, reports: Iterable[Report]) -> int:
        """Put reports on disk, and return how many of their rows were new."""
        rows, waiting = 0, iter(reports)
        while some := list(islice(waiting, MOST_APPLIED)):
            rows += sum(
                len(r.rows) * new for r, new in zip(some, self._append(some)[0], strict=True)
            )
        return rows

    def condition(self) -> dict[str, float]:
        """Whether storing or applying last failed, and how far Redis is behind the log."""
        found: dict[str, float] = {"failing": not (self._stores and self._keeps_up)}
        with suppress(*REDIS_ERRORS, SlaterankError):
            if publication := self._publication():
                progress = publication.progress()
                applied = int(progress.get("users_through", 0))
                if applied >= self._awaited[0]:
                    self._awaited = self._log.last_number(), time.monotonic()
                found["backlog"] = self._log.backlog(applied)
                found["behind_seconds"] = time.monotonic() - self._awaited[1]
                found["set_aside"] = int(progress.get("set_aside", 0))
        return found

    def catch_up(self, *, items_now: bool = False) -> bool:
        """Apply what is stored, and refill a Redis that lost its data. The counters of items wait
        for their snapshot time, as they do in training, unless `items_now`."""
        try:
            if self._redis and not self._redis_answers:
                self._redis.reconnect()
            with filling(self._project):
                done = self._catch_up(items_now)
        except REDIS_ERRORS:
            self._redis_answers = False
            return False
        self._redis_answers = True
        return done

    def start(self) -> None:
        """Keep catching up in the background."""
        thread = threading.Thread(target=self._keep_up, name="feedback", daemon=True)
        thread.start()
        self._resources.callback(thread.join)

    def _catch_up(self, items_now: bool) -> bool:
        if not (publication := self._publication()):
            return False
        snapshot, progress, now = publication.snapshot, publication.progress(), time.time()
        is_ours = progress.get("current", snapshot.name) == snapshot.name
        if is_ours and not publication.is_complete():
            fill(self._project, publication)
            progress = publication.progress()
        if "users_through" not in progress or not catch_up_users(
            publication, int(progress["users_through"])
        ):
            return False
        if is_ours and "profiles_at" in progress:
            until, before = period_start(snapshot, now), float(progress["profiles_at"])
            catch_up_items(
                publication, int(progress["items_through"]), FOR_EVER if items_now else until
            )
            if before * 1e6 <= until:
                self._begin_period(publication, before, now)
        return True

    def _begin_period(self, publication: Publication, before: float, now: float) -> None:
        """Write the dated profiles that have come into force, and trim the log."""
        for view in views.PROFILE_VIEWS:
            for part in publication.snapshot.parts(view):
                write_part(publication, view, part, datetime.fromtimestamp(before, UTC))
        if window := publication.snapshot.description.window:
            self._log.trim(seconds(window), publication.floor)
        publication.record(profiles_at=now)

    def _keep_up(self) -> None:
        rest = 0.0
        while not self._closing.wait(rest):
            try:
                self._keeps_up = self.catch_up() or self._keeps_up
            except Exception:
                self._keeps_up = False
                logger.exception("Feedback could not be applied; trying again.")
            rest = INTERVAL_S

    def _append(self, reports: Sequence[Report]) -> tuple[list[bool], int]:
        if not reports:
            return [], 0
        try:
            new, through = self._log.append(reports)
        except SlaterankError as error:
            self._stores = False
            raise FeedbackUnavailableError(
                f"The feedback was not stored; send it again. {error}"
            ) from None
        self._stores = self._stores or any(new)
        return new, through

    def _apply(self, publication: Publication | None, users: set[str], through: int) -> bool:
        """It is stored, so nothing here fails a post."""
        if not (publication and self._redis_answers):
            return False
        try:
            return apply_to_users(publication, users, through, MOST_APPLIED)
        except REDIS_ERRORS as error:
            logger.warning("Feedback is stored, and waits for Redis: %s", error)
            self._redis_answers = False
        except Exception:
            logger.exception("Feedback could not be applied.")
            self._keeps_up = False
        return False

    def _publication(self) -> Publication | None:
        if not (self._redis and (snapshot := published(self._project))):
            return None
        if not (self._current and self._current.snapshot == snapshot):
            self._current = Publication(snapshot, self._redis, self._log)
        return self._current

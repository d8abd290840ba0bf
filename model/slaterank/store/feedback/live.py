"""Taking feedback in: on disk first, then in Redis."""

import logging
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import compress, islice
from typing import Self

from slaterank.errors import SlaterankError
from slaterank.features.messages import FeatureReader, RequestError
from slaterank.folder import Project
from slaterank.store.feedback.log import PAGE_BYTES, PAGE_REPORTS, Appended, FeedbackLog
from slaterank.store.feedback.messages import Acknowledgement, parse_feedback
from slaterank.store.feedback.reports import Report
from slaterank.store.feedback.upkeep import apply_profiles, keep_up
from slaterank.store.feedback.users import apply_to_users
from slaterank.store.publication import Publication, filling, published
from slaterank.store.redis.connection import REDIS_ERRORS
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.snapshot import Snapshot

logger = logging.getLogger(__name__)

INTERVAL_S = 1.0

Body = bytes | bytearray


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

    def post(self, body: Body, retired: Collection[str] = ()) -> Acknowledgement:
        """Store the feedback in a JSON body, and apply it unless Redis is known to be away."""
        [result] = self.post_together([body], retired)
        if isinstance(result, RequestError):
            raise result
        return result

    def post_together(
        self, bodies: Iterable[Body], retired: Collection[str] = ()
    ) -> list[Acknowledgement | RequestError]:
        """`post` for bodies that wait at once: they share one commit and one update of Redis."""
        bodies = list(bodies)
        if len(bodies) > 1 and sum(map(len, bodies)) > PAGE_BYTES:  # too much to apply promptly
            return [self._post([body], retired, None)[0] for body in bodies]
        return self._post(bodies, retired, self._publication())

    def store(self, reports: Iterable[Report]) -> int:
        """Put a file's reports on disk, and return how many of their rows were new. Those from
        before their user was forgotten are left out."""
        erasures, rows = self._log.erasures(), 0
        wanted = (r for r in reports if not 0 <= (r.time or 0) < erasures.of(r.user_id))
        while some := list(islice(wanted, PAGE_REPORTS)):
            rows += sum(len(r.rows) for r in compress(some, self._append(some).are_new))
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
                publication = self._publication()
                done = publication is not None and keep_up(self._project, publication, items_now)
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

    def _post(
        self, bodies: Sequence[Body], retired: Collection[str], publication: Publication | None
    ) -> list[Acknowledgement | RequestError]:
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
            appended = self._append(reports)
        except FeedbackUnavailableError as error:
            return [each if isinstance(each, RequestError) else error for each in parsed]
        applied = publication is not None and self._apply(publication, reports, appended)
        are_new = iter(appended.are_new)

        def acknowledge(own: list[Report]) -> Acknowledgement:
            rows = [len(report.rows) or 1 for report in own]
            return Acknowledgement(sum(rows), sum(n * next(are_new) for n in rows), applied)

        return [each if isinstance(each, RequestError) else acknowledge(each) for each in parsed]

    def _keep_up(self) -> None:
        rest = 0.0
        while not self._closing.wait(rest):
            try:
                self._keeps_up = self.catch_up() or self._keeps_up
            except Exception:
                self._keeps_up = False
                logger.exception("Feedback could not be applied; trying again.")
            rest = INTERVAL_S

    def _append(self, reports: Sequence[Report]) -> Appended:
        if not reports:
            return Appended([], 0, 0)
        try:
            appended = self._log.append(reports)
        except SlaterankError as error:
            self._stores = False
            raise FeedbackUnavailableError(
                f"The feedback was not stored; send it again. {error}"
            ) from None
        self._stores = self._stores or any(appended.are_new)
        return appended

    def _apply(self, publication: Publication, reports: list[Report], appended: Appended) -> bool:
        """It is stored, so nothing here fails a post."""
        if not self._redis_answers or len(reports) >= PAGE_REPORTS:
            return False
        _, before, through = appended
        users = dict.fromkeys((report.user_id for report in reports), through)
        try:
            done = apply_to_users(publication, users, through, one_page=True)
            if done and before <= int(publication.progress().get("users_through", -1)) < through:
                publication.record(users_through=through)  # or the background would look again
            return done and (all(report.rows for report in reports) or apply_profiles(publication))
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

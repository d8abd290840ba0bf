"""What runs inside TorchServe's worker processes: bytes in, a status and bytes out."""

import atexit
import functools
import gc
import io
import logging
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from ts.protocol import otf_message_handler

from slaterank.config import load_serve
from slaterank.config.serve import Serve
from slaterank.errors import SlaterankError
from slaterank.features.messages import RequestError
from slaterank.features.source import FeaturesUnavailableError
from slaterank.folder import Project
from slaterank.ranking.loading import load_archive
from slaterank.ranking.messages import Error, parse_request
from slaterank.ranking.model import SavedModel
from slaterank.ranking.ranker import Ranker
from slaterank.serving.experiments.splitter import Splitter
from slaterank.serving.monitor.inputs import InputWatch
from slaterank.serving.monitor.outcomes import OutcomeWatch
from slaterank.serving.monitor.summary import leave
from slaterank.serving.releases import Releases
from slaterank.serving.state import PROJECT_VARIABLE, SETTINGS_VARIABLE, State
from slaterank.serving.torchserve.client import FEEDBACK
from slaterank.serving.torchserve.metrics import Metrics, send_inputs, send_outcomes
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.publication import published
from slaterank.store.redis.connection import REDIS_ERRORS, URL_VARIABLE
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.online import OnlineFeatures
from slaterank.training.manifest import MODEL_FOLDER

Response = tuple[int, bytes]

NOT_JSON = "Send the body as JSON, with the header `Content-Type: application/json`."
FLUSH_SECONDS = 1.0
MONITOR_SECONDS, GUARD_SECONDS = 5.0, 2.0
FEEDBACK_NICENESS = 10
RANKING_COUNTERS = ("requests", "errors", "degraded", "unmet", "unknown_users", "unknown_items")
FEEDBACK_COUNTERS = ("posts", "rows", "refused", "failures")


class RankingWorker:
    def __init__(self, folder: Path, redis_url: str, project: Project | None) -> None:
        self._settings, self._project, self._redis = (
            _settings(project),
            project,
            Keyspace(redis_url),
        )
        self._counts: Counter[str] = Counter()
        self._inputs: WeakKeyDictionary[Ranker, InputWatch] = WeakKeyDictionary()
        own = self._ranker(SavedModel.load(folder))
        self._splitter = Splitter(
            own,
            Releases(project) if project else None,
            lambda archive: self._ranker(load_archive(archive)),
        )
        self._metrics = Metrics(own.model.version)
        self._updated_at: float | None = None
        self._degraded = False
        _repeat(self._refresh, self._settings.refresh_seconds)
        _repeat(self._report, FLUSH_SECONDS)
        _repeat(self._monitor, FLUSH_SECONDS)

    def respond(self, bodies: list[bytes | None], request_ids: list[str]) -> list[Response]:
        return list(map(self._rank, bodies, request_ids, strict=True))

    def _rank(self, body: bytes | None, request_id: str) -> Response:
        start = time.perf_counter()
        self._counts["requests"] += 1
        try:
            if body is None:
                raise RequestError(NOT_JSON)
            ranking = self._splitter.answer(parse_request(body), request_id)
        except Exception as error:
            self._counts["errors"] += 1
            return _response(error)
        self._counts["degraded"] += ranking.degraded
        self._counts["unmet"] += bool(ranking.unmet)
        response = _response(ranking)
        self._metrics.observe_latency(time.perf_counter() - start)
        return response

    def _ranker(self, model: SavedModel) -> Ranker:
        deadline_s, project = self._settings.deadline_ms / 1000, self._project
        features = OnlineFeatures(model.schema, self._redis.url, deadline_s, model.has_crosses)
        retired = State(project).served_names() if project else set()
        ranker = Ranker(model, features, retired, self._settings.default_rules)
        self._inputs[ranker] = watch = InputWatch(ranker.scorer, self._redis)
        ranker.watch, ranker.scorer.counts = watch.note, self._counts
        return ranker

    def _refresh(self) -> None:
        features = self._splitter.own.features
        assert isinstance(features, OnlineFeatures)
        try:
            self._splitter.own.refresh()
            status = features.status()
            for other in self._splitter.rankers()[1:]:
                other.refresh()
        except FeaturesUnavailableError:
            self._degraded = True
        else:
            self._degraded = bool(status.missing) or not status.whole
            self._updated_at = status.updated_at or self._updated_at

    def _monitor(self) -> None:
        with suppress(*REDIS_ERRORS):
            self._splitter.flush(self._redis)
            for ranker, watch in list(self._inputs.items()):
                watch.flush()
                send_inputs(ranker.model.version, found := watch.judged())
                leave(self._redis, ranker.model.version, found)

    def _report(self) -> None:
        gauges: dict[str, float] = {"degraded": self._degraded}
        if self._updated_at:
            gauges["feature_age_seconds"] = time.time() - self._updated_at
        self._metrics.flush({name: self._counts[name] for name in RANKING_COUNTERS}, gauges)


class FeedbackWorker:
    """It runs in a process of its own, which gives way to those that rank."""

    def __init__(self, project: Project, redis_url: str, version: str) -> None:
        from slaterank.serving.experiments.guard import Guard
        from slaterank.store.feedback.live import LiveFeedback

        os.nice(FEEDBACK_NICENESS)
        self._state = State(project)
        self._feedback = LiveFeedback(project, redis_url)
        self._feedback.start()
        self._metrics = Metrics(version)
        self._counts: Counter[str] = Counter()
        self._condition: dict[str, float] = {}
        self._outcomes, self._redis = OutcomeWatch(FeedbackLog(project)), Keyspace(redis_url)
        _repeat(lambda: self._monitor(version), MONITOR_SECONDS)
        self._guard = Guard(project, self._redis)
        _repeat(self._keep_guard, GUARD_SECONDS)
        _repeat(self._look, FLUSH_SECONDS)
        _repeat(self._report, FLUSH_SECONDS)

    def respond(self, bodies: list[bytes | None], request_ids: list[str]) -> list[Response]:
        """A batch shares one commit and one update of Redis."""
        sent = [body for body in bodies if body is not None]
        results = iter(self._feedback.post_together(sent, self._state.served_names()))
        answers = [RequestError(NOT_JSON) if body is None else next(results) for body in bodies]
        for answer in answers:
            self._counts["posts"] += 1
            if isinstance(answer, RequestError):
                self._counts["refused" if answer.status < 500 else "failures"] += 1
            else:
                self._counts["rows"] += answer.new
        return list(map(_response, answers))

    def _monitor(self, version: str) -> None:
        with suppress(*REDIS_ERRORS, SlaterankError):
            if snapshot := published(self._state.project):
                send_outcomes(version, found := self._outcomes.judged(snapshot.schema))
                leave(self._redis, "outcomes", found)

    def _keep_guard(self) -> None:
        with suppress(*REDIS_ERRORS):
            self._guard.look()

    def _look(self) -> None:
        """Apart from `_report`, whose heartbeat must not wait for Redis."""
        self._condition = self._feedback.condition()

    def _report(self) -> None:
        self._metrics.flush(
            {f"feedback_{name}": self._counts[name] for name in FEEDBACK_COUNTERS},
            {f"feedback_{name}": value for name, value in self._condition.items()},
        )


def start_worker(context: Any) -> RankingWorker | FeedbackWorker:
    """The name under which the archive was registered decides what this process does."""
    _trim_torchserve(context)
    redis_url, root = os.environ.get(URL_VARIABLE), os.environ.get(PROJECT_VARIABLE)
    if not redis_url:
        raise SlaterankError(f"Start TorchServe with {URL_VARIABLE} set.")
    project = Project(Path(root)) if root else None
    worker: RankingWorker | FeedbackWorker
    if context.model_name != FEEDBACK:
        folder = Path(context.system_properties["model_dir"], MODEL_FOLDER)
        worker = RankingWorker(folder, redis_url, project)
    elif project:
        worker = FeedbackWorker(project, redis_url, context.manifest["model"]["modelVersion"])
    else:
        raise SlaterankError(f"For feedback, start TorchServe with {PROJECT_VARIABLE} set.")
    gc.freeze()
    atexit.register(gc.unfreeze)  # DuckDB aborts a process that exits frozen
    sys.setswitchinterval(0.0002)  # how long a background thread can keep a request waiting
    return worker


def _settings(project: Project | None) -> Serve:
    """A TorchServe of the user's own must not drop the project's default rules."""
    settings = Serve.model_validate_json(os.environ.get(SETTINGS_VARIABLE, "{}"))
    if project and project.params_file.exists() and "rules" not in settings.model_fields_set:
        return settings.model_copy(update={"rules": load_serve(project.params_file).rules})
    return settings


def _trim_torchserve(context: Any) -> None:
    """Drop what TorchServe 0.12 does per request: two log lines, a metric, and 30 small reads."""

    @functools.cache
    def buffered(connection: socket.socket) -> io.BufferedReader:
        return io.BufferedReader(socket.SocketIO(connection, "rb"), 1 << 16)

    logging.getLogger().setLevel(logging.WARNING)
    context.metrics = SimpleNamespace(add_time=lambda *_: None)
    otf_message_handler._retrieve_buffer = lambda connection, size: buffered(connection).read(size)


def _response(result: object) -> Response:
    if isinstance(result, RequestError):
        return result.status, msgspec.json.encode(Error(str(result)))
    if isinstance(result, Exception):
        logging.error("A request failed.", exc_info=result)
        return 500, msgspec.json.encode(Error("The request failed; see torchserve.log."))
    return 200, msgspec.json.encode(result)


def _repeat(job: Callable[[], None], seconds: float) -> None:
    def loop() -> None:
        while True:
            try:
                job()
            except Exception:
                logging.exception("A background job failed, and will run again.")
            time.sleep(seconds)

    threading.Thread(target=loop, daemon=True).start()

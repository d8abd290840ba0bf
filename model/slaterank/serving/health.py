"""What is wrong with a service, for `slaterank status` and for a load balancer alike."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from slaterank.errors import SlaterankError
from slaterank.evaluation.numbers import fixed
from slaterank.serving.monitor.summary import Summary
from slaterank.serving.releases import Record, version_of
from slaterank.serving.torchserve.client import FEEDBACK, TorchServe, Version
from slaterank.serving.torchserve.metrics import PREFIX
from slaterank.store.redis.connection import REDIS_ERRORS, describe
from slaterank.store.redis.keyspace import Keyspace

SILENT_SECONDS = 5  # a worker reports every second
BEHIND_SECONDS = 30


@dataclass
class Health:
    facts: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # of the model, not of the service
    ranks: bool = False  # whether requests are answered, if only degraded


def examine(torchserve: TorchServe, redis_url: str, record: Record, seconds: float) -> Health:
    """What does not answer within `seconds` counts as broken."""
    redis = f"{describe(redis_url)}, not answering"
    found = [
        Health(problems=[f"TorchServe does not answer at {torchserve.addresses.management}."]),
        Health({"redis": redis, "features": "unknown"}, ["Redis does not answer."]),
    ]
    checks: list[Callable[[], Health]] = [
        lambda: _of_workers(torchserve, record),
        lambda: _of_redis(Keyspace(redis_url, seconds), record),
    ]

    def run(number: int) -> None:
        try:
            found[number] = checks[number]()
        except SlaterankError as error:
            found[number].problems = [str(error)]
        except REDIS_ERRORS:
            pass

    threads = [threading.Thread(target=run, args=[n], daemon=True) for n in range(len(checks))]
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    workers, store = found
    problems = workers.problems + store.problems
    if experiment := record.running:
        control = version_of(experiment.control) if experiment.control else "the order given"
        share = 0 if experiment.halted else experiment.periods[-1].share
        store.facts["experiment"] = (
            f"{version_of(experiment.treatment)} for {share:.0%}, against {control}"
        )
        store.warnings += filter(None, [experiment.halted])
    return Health(workers.facts | store.facts, problems, store.warnings, workers.ranks)


def read_metrics(text: str, **labels: str) -> dict[str, float]:
    """Our metrics that have these labels, by name less the prefix. Those not yet sent are 0."""
    values: dict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if labels.items() <= sample.labels.items():
                values[sample.name.removeprefix(PREFIX)] = sample.value
    return values


def _of_workers(torchserve: TorchServe, record: Record) -> Health:
    live, feedback, metrics = torchserve.live(), torchserve.live(FEEDBACK), torchserve.metrics()
    if live is None:
        raise SlaterankError("TorchServe is running with no model: run `slaterank deploy`.")
    counts = read_metrics(metrics, version=live.model_version)
    answers = counts["requests_total"] - counts["errors_total"]
    share = counts["degraded_total"] / max(answers, 1)
    rankers = _reports(live, metrics)
    health = Health(ranks=bool(rankers))
    health.facts = {
        "address": torchserve.addresses.inference,
        "version": live.model_version,
        "previous": version_of(record.previous) if record.previous else "none",
        "workers": f"{len(rankers)} of {live.min_workers} ready",
        "feedback": "not registered",
        "degraded": f"{share:.1%} of {answers:,.0f} answers by this version",
    }
    wrong = {
        "Some ranking workers are down or hung.": len(rankers) < max(live.min_workers, 1),
        "Ranking workers lack features.": any(report["degraded"] for report in rankers),
        "Another version should be live: run `slaterank deploy`.": (
            record.live is not None and version_of(record.live) != live.model_version
        ),
    }
    if feedback or torchserve.addresses.feedback:
        reports = _reports(feedback, metrics) if feedback else []
        report = reports[0] if reports else defaultdict(float)
        health.facts["feedback"] = (
            f"{len(reports)} of 1 ready, {report['feedback_backlog']:,.0f} rows not applied, "
            f"{report['feedback_set_aside']:,.0f} set aside"
        )
        wrong |= {
            "The feedback worker is down or hung.": not reports,
            "Feedback cannot be stored or applied: check its database, its disk and Redis.": (
                report["feedback_failing"] > 0
            ),
            "Feedback waits to be applied.": report["feedback_behind_seconds"] > BEHIND_SECONDS,
        }
    health.problems = [problem for problem, is_so in wrong.items() if is_so]
    return health


def _reports(version: Version, metrics: str) -> list[dict[str, float]]:
    """The gauges of the workers that are ready. TorchServe calls a hung one ready too."""
    ready = [w.pid for w in version.workers if w.status == "READY"]
    reports = [read_metrics(metrics, worker=str(pid)) for pid in ready]
    return [r for r in reports if not 0 < r["heartbeat_seconds"] < time.time() - SILENT_SECONDS]


def _of_redis(redis: Keyspace, record: Record) -> Health:
    health = Health({"redis": f"{describe(redis.url)}, answering", "features": "incomplete"})
    materialized, updated = redis.client.hmget(redis.state, ["materialized_at", "updated_at"])
    if redis.is_whole() and materialized and updated:
        health.facts["features"] = f"materialized {_ago(materialized)}, updated {_ago(updated)}"
    else:
        health.problems.append("Redis lacks features, until feedback or `deploy` refills it.")
    try:
        redis.refuse_eviction()
    except SlaterankError as error:
        health.problems.append(str(error))
    summary = Summary.read(redis, version_of(record.live or ""))
    health.facts |= _of_model(summary)
    health.warnings = list(summary.alarms)
    return health


def _of_model(summary: Summary) -> dict[str, str]:
    outcomes, moved = (
        summary.outcomes,
        max((i for i in summary.inputs if i.is_judged), key=lambda one: one.drift, default=None),
    )
    tasks = [
        f"{one.task} {one.rate:.4g}, AUC {fixed(one.auc)}, calibration {fixed(one.calibration)}, "
        f"on {one.rows:,} impressions"
        for one in outcomes.tasks
        if one.version == summary.version
    ]
    most = f"; `{moved.side}.{moved.name}` has drifted most, by {moved.drift:.2f}" if moved else ""
    return {
        "inputs": f"{len(summary.inputs)} features watched{most}",
        "receipts": f"{outcomes.unreceipted:,} of {outcomes.slates:,} recent slates have none",
        "outcomes": "; ".join(tasks) or "none yet",
    }


def _ago(instant: bytes) -> str:
    return f"{timedelta(seconds=max(0, round(time.time() - float(instant))))} ago"

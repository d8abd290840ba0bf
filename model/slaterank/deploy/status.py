"""`slaterank status`: how the service is doing."""

import time
from collections import defaultdict
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from slaterank.deploy.metrics import PREFIX
from slaterank.deploy.torchserve import FEEDBACK, TorchServe, Version
from slaterank.errors import SlaterankError
from slaterank.features.connection import describe
from slaterank.features.online import OnlineFeatures
from slaterank.features.source import FeaturesUnavailableError
from slaterank.ranking.loading import load_archive


def describe_service(torchserve: TorchServe, redis_url: str) -> dict[str, str]:
    live = torchserve.live()
    if live is None:
        raise SlaterankError("TorchServe is running with no model: run `slaterank deploy`.")
    feedback = torchserve.live(FEEDBACK)
    counts = read_metrics(torchserve, live.model_version)
    answers = counts["requests_total"] - counts["errors_total"]
    share = counts["degraded_total"] / max(answers, 1)
    return {
        "address": torchserve.addresses.inference,
        "version": live.model_version,
        "previous": ", ".join(v.model_version for v in torchserve.standby()) or "none",
        "workers": _workers(live),
        "feedback": _workers(feedback) if feedback else "not registered",
        **_describe_features(torchserve, live, redis_url),
        "degraded": f"{share:.1%} of {answers:,.0f} answers by this version",
    }


def read_metrics(torchserve: TorchServe, version: str) -> dict[str, float]:
    """Our metrics for one version, by name less the prefix. Those not yet sent are 0."""
    values: dict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(torchserve.metrics()):
        for sample in family.samples:
            if sample.labels.get("version") == version:
                values[sample.name.removeprefix(PREFIX)] = sample.value
    return values


def _workers(version: Version) -> str:
    return f"{version.ready_workers} of {version.min_workers} ready"


def _describe_features(torchserve: TorchServe, live: Version, redis_url: str) -> dict[str, str]:
    schema = load_archive(torchserve.model_store / live.model_url).schema
    try:
        status = OnlineFeatures(schema, redis_url, 1).status()
    except FeaturesUnavailableError:
        return {"redis": f"{describe(redis_url)}, not answering", "features": "unknown"}
    if status.missing or not status.materialized_at or not status.updated_at:
        features = "not materialized"
    else:
        features = f"materialized {_ago(status.materialized_at)}, updated {_ago(status.updated_at)}"
    return {"redis": f"{describe(redis_url)}, answering", "features": features}


def _ago(instant: float) -> str:
    return f"{timedelta(seconds=max(0, round(time.time() - instant)))} ago"

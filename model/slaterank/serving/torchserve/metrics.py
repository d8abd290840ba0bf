"""A worker's metrics. TorchServe takes one log line per value, so they are summed here first."""

import os
import socket
import sys
import time
from bisect import bisect_left
from collections.abc import Mapping
from itertools import accumulate

from slaterank.serving.monitor.summary import Input, Outcomes

PREFIX = "slaterank_"
SHARED_GAUGES = ("feature_age_seconds",)
LATENCY_BOUNDS = (0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)


class Metrics:
    """One thread observes and another flushes. TorchServe adds up the workers' increments."""

    def __init__(self, version: str) -> None:
        self._labels = f"version:{version}"
        self._latencies = [0] * (len(LATENCY_BOUNDS) + 1)
        self._sent: dict[tuple[str, str], int] = {}

    def observe_latency(self, seconds: float) -> None:
        self._latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1

    def flush(self, totals: Mapping[str, int], gauges: Mapping[str, float]) -> None:
        """Send what the running `totals` and the latency histogram have gained, and this
        worker's `gauges`."""
        counters = {(f"{name}_total", ""): total for name, total in totals.items()}
        if any(self._latencies):
            buckets = zip([*LATENCY_BOUNDS, "+Inf"], accumulate(self._latencies[:]), strict=True)
            counters |= {("latency_seconds_bucket", f",le:{le}"): total for le, total in buckets}
        lines = [
            self._line(*key, "COUNTER", total - self._sent.get(key, 0))
            for key, total in counters.items()
            if total != self._sent.get(key)
        ]
        gauges, worker = {"heartbeat_seconds": time.time(), **gauges}, f",worker:{os.getpid()}"
        lines += [
            self._line(name, "" if name in SHARED_GAUGES else worker, "GAUGE", value)
            for name, value in gauges.items()
        ]
        self._sent = counters
        _send(lines)

    def _line(self, name: str, label: str, kind: str, value: float) -> str:
        return _line(name, self._labels + label, kind, value)


def send_inputs(version: str, inputs: list[Input]) -> None:
    lines = [
        _line(
            f"input_{name}",
            f"version:{version},side:{one.side},feature:{one.column}",
            "GAUGE",
            value,
        )
        for one in inputs
        for name, value in (
            ("missing", one.missing.now),
            ("unknown", one.unknown.now),
            ("drift", one.drift),
            ("alarm", bool(one.alarm)),
        )
    ]
    _send(lines)


def send_outcomes(version: str, outcomes: Outcomes) -> None:
    lines = [
        _line(f"live_{name}", f"version:{one.version},task:{one.task}", "GAUGE", value)
        for one in outcomes.tasks
        for name in ("rows", "cases", "rate", "calibration", "auc")
        if (value := getattr(one, name)) is not None
    ]
    share = outcomes.unreceipted / max(outcomes.slates, 1)
    _send([*lines, _line("live_unreceipted", f"version:{version}", "GAUGE", share)])


def _line(name: str, labels: str, kind: str, value: float) -> str:
    """As TorchServe reads a metric from a worker's output."""
    return (
        f"[METRICS]{PREFIX}{name}.Count:{value:.5f}|#{labels}|#type:{kind}"
        f"|#hostname:{socket.gethostname()},{time.time():.0f}\n"
    )


def _send(lines: list[str]) -> None:
    sys.stdout.write("".join(lines))
    sys.stdout.flush()

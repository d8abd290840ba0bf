"""An experiment's report, as text and as a page."""

from collections.abc import Iterator
from contextlib import suppress

from slaterank.evaluation.numbers import fixed, gain, number
from slaterank.evaluation.pages.writing import write_json, write_page
from slaterank.folder import Project
from slaterank.serving.experiments.readout import Readout, Service, read_out, read_service
from slaterank.serving.releases import Releases, version_of
from slaterank.store.redis.connection import REDIS_ERRORS, redis_url
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.snapshot import Snapshot


def write_readout(project: Project) -> str:
    experiment, featured = Releases(project).read().experiment, Releases(project).featured
    if not (experiment and featured):
        return "There is no data yet: start an experiment with `slaterank experiment start`."
    readout, service = read_out(project, Snapshot(featured.folder), experiment), []
    with suppress(*REDIS_ERRORS):
        service = read_service(Keyspace(url), experiment) if (url := redis_url(project)) else []
    control = version_of(experiment.control) if experiment.control else "the order given"
    title = f"Treatment {version_of(experiment.treatment)} against {control}"
    title += ", interleaved" * experiment.interleaved + ", ended" * bool(experiment.ended)
    write_page(
        "experiment.html",
        project.reports / "experiment.html",
        title=title,
        readout=readout,
        service=service,
    )
    write_json(
        project.reports / "experiment.json",
        {"verdict": readout.verdict, "readout": readout, "service": service},
    )
    return "\n".join(
        [f"{title}.", *_lines(readout, service), "The page is reports/experiment.html."]
    )


def _lines(readout: Readout, service: list[Service]) -> Iterator[str]:
    yield from filter(None, [readout.verdict, readout.experiment.halted])
    for place, stage in enumerate(readout.stages, 1):
        users = "{:,} users in control, {:,} in treatment".format(*stage.users)
        spread = " and ".join(map(fixed, stage.gini))
        yield f"Period {place}, share {stage.share:.1%}: {users}; Gini of exposure {spread}"
        for result in stage.results if any(stage.users) else ():
            if result.is_waiting:
                yield f"  {result.task}: no slate is older than its `within` yet"
                continue
            means = f"control {number(result.control)}, treatment {number(result.treatment)} a user"
            effect = f"{gain(result.effect.gain)} ({result.effect.interval})"
            yield f"  {result.task}: {means}; gain {effect}"
    for arm in service:
        times = f"p50 {arm.p50_ms:.1f} ms, p99 {arm.p99_ms:.1f} ms"
        yield f"Arm {arm.arm}: {arm.requests:,} requests, {arm.errors:,} failed; {times}"
    yield f"{readout.unreceipted:,} slates came with no receipt of this experiment."

"""Starting, widening and stopping an experiment. Call these with `State.rolling_out` held."""

import secrets
import time
from pathlib import Path

from msgspec.structs import replace

from slaterank.errors import SlaterankError
from slaterank.ranking.arms import Experiment, Period
from slaterank.serving.releases import Release, version_of
from slaterank.serving.rollout import Rollout
from slaterank.store.redis.rows import lacking
from slaterank.store.snapshot import Snapshot

LEAD_SECONDS = 3.0  # for every worker to have loaded the treatment


def start(
    rollout: Rollout,
    archive: Path | None,
    share: float,
    task: str | None = None,
    *,
    interleaved: bool = False,
    force: bool = False,
) -> list[str]:
    """The archive against the live release or, with none, that against the order given."""
    releases = rollout.releases
    if releases.read().running:
        raise SlaterankError("An experiment is running: `deploy --share` changes its share.")
    with rollout.settling():
        if not (live := releases.live):
            raise SlaterankError("There is no live release yet: run `slaterank deploy`.")
        treatment, notes = rollout.admit(archive, force) if archive else (live, [])
        if archive and treatment.version == live.version:
            raise SlaterankError("That model is live: train another, or use `--against-given`.")
        tasks = [
            t
            for t in Snapshot(live.folder).schema.tasks
            if t in Snapshot(treatment.folder).schema.tasks
        ]
        if not tasks or (task and task not in tasks):
            raise SlaterankError(
                f"--task must be one that both arms have: {', '.join(tasks) or 'none'}."
            )
        featured = _serving_both(live, treatment)
        if featured != live:
            rollout.materialize(featured)
        rollout.traffic.prepare(treatment)
        experiment = Experiment(
            id=secrets.token_hex(4),
            control=live.folder.name if archive else None,
            treatment=treatment.folder.name,
            features=featured.folder.name,
            task=task or tasks[0],
            interleaved=interleaved,
            periods=[Period(time.time() + LEAD_SECONDS, share)],
        )
        releases.write(replace(releases.read(), experiment=experiment))
    time.sleep(max(0, experiment.periods[0].start - time.time()))
    return notes


def set_share(rollout: Rollout, share: float) -> None:
    record = rollout.releases.read()
    assert record.running
    if record.running.halted:
        raise SlaterankError(f"{record.running.halted} Run `slaterank experiment stop`.")
    if share != record.running.periods[-1].share:
        periods = [*record.running.periods, Period(time.time(), share)]
        rollout.releases.write(record.with_experiment(periods=periods))


def stop(rollout: Rollout, *, promote: bool) -> None:
    """Everyone goes back to the live release, or on to the treatment."""
    releases = rollout.releases
    with rollout.settling():
        if not (experiment := (record := releases.read()).running):
            raise SlaterankError("No experiment is running.")
        record, treatment = record.with_experiment(ended=time.time()), experiment.treatment
        if experiment.control and promote:
            rollout.traffic.prepare(release := Release(releases.folder / treatment))
            rollout.traffic.move_to(release)
            record = record.with_live(release)
        elif experiment.control:
            record = record.with_out(version_of(treatment), "stopped")
        releases.write(record)


def _serving_both(live: Release, treatment: Release) -> Release:
    """Redis has one set of features, and both arms must have theirs kept fresh."""
    old, new = (Snapshot(release.folder).schema for release in (live, treatment))
    if not lacking(new, old):
        return treatment
    if not (missing := lacking(old, new)):
        return live
    raise SlaterankError(
        f"Each arm needs features that the other lacks, such as {missing[0]} and "
        f"{lacking(new, old)[0]}: add features in one experiment, and drop some in another."
    )

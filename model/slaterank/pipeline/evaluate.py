"""Score the test rows through the inference path, and write the metrics and the report."""

import tempfile
from pathlib import Path

import msgspec

from slaterank.config import Params
from slaterank.database import connect
from slaterank.evaluation.diagnosis import diagnose, predicted_rows
from slaterank.evaluation.drift import measure_drift
from slaterank.evaluation.exposure import measure_exposure
from slaterank.evaluation.pages.report import Report, write_report
from slaterank.evaluation.records import Rivals
from slaterank.evaluation.result_files import write_metrics, write_predictions
from slaterank.evaluation.scores import score_task
from slaterank.evaluation.worth import measure_worth
from slaterank.features.kinds import category_of
from slaterank.folder import Project
from slaterank.ingest.checks.records import Check, DataSummary
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.dataset import Dataset
from slaterank.training.hardware import make_repeatable
from slaterank.training.records import Epoch, Settings, Trial


def run(project: Project, params: Params) -> None:
    def read[Record](stage: str, name: str, record: type[Record]) -> Record:
        return msgspec.json.decode((project.stage(stage) / name).read_bytes(), type=record)

    summary = read("ingest", "summary.json", DataSummary)
    twin, rivals = Checkpoint.load(project.checkpoint), project.stage("rivals")
    make_repeatable(twin.objective.model)
    with connect(project.state) as db, tempfile.TemporaryDirectory(dir=project.state) as scratch:
        predicted = Path(scratch) / "predicted.parquet"
        write_predictions(predicted_rows(project, twin), params.tasks, project.reports, predicted)
        tasks = {
            name: score_task(
                db, predicted, project.impressions, name, task, rivals / f"{name}.parquet"
            )
            for name, task in params.tasks.items()
        }
        exposure = measure_exposure(db, predicted, project.profiles("item"), category_of(params))
        drift = measure_drift(db, project, params, summary)
    write_metrics(tasks, project.reports)
    report = Report(
        params=params,
        summary=summary,
        checks=read("validate", "checks.json", list[Check]),
        tasks=tasks,
        rivals=read("rivals", "rivals.json", Rivals),
        networks=len(twin.members),
        curve=read("train", "curve.json", list[Epoch]),
        trials=read("tune", "trials.json", list[Trial]),
        settings=read("tune", "best.json", Settings),
        diagnosis=diagnose(project, twin.objective),
        exposure=exposure,
        drift=drift,
        worth=measure_worth(twin, Dataset.load(project.encoded), params),
    )
    write_report(report, project.reports / "report.html")

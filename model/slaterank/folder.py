"""Where things lie in a project folder."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Project:
    """A folder with a `params.yaml`. Each DVC stage owns one folder under `artifacts/`."""

    root: Path

    @property
    def home(self) -> Project:
        """Where the user's data lies: here, unless this is the copy that DVC makes of a project,
        under its `.dvc/`, for `dvc exp run --temp` or `--queue`. That has only what git tracks."""
        origin = os.environ.get("DVC_ROOT")
        if origin and self.root.resolve().is_relative_to(Path(origin, ".dvc").resolve()):
            return Project(Path(origin).resolve())
        return self

    @property
    def pipeline_file(self) -> Path:
        return self.root / "dvc.yaml"

    @property
    def lock_file(self) -> Path:
        return self.root / "dvc.lock"

    @property
    def params_file(self) -> Path:
        return self.root / "params.yaml"

    @property
    def feature_repo(self) -> Path:
        return self.root / "feature_repo"

    @property
    def handlers(self) -> Path:
        return self.root / "handlers"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def archive(self) -> Path:
        return self.root / "dist" / "slaterank.mar"

    @property
    def feedback(self) -> Path:
        """The feedback log. It is the user's data: no stage deletes or rewrites it."""
        return self.home.root / "feedback"

    @property
    def state(self) -> Path:
        """What belongs to this machine alone: the service's keys and copies, and scratch space."""
        return self.root / ".slaterank"

    def stage(self, name: str) -> Path:
        return self.root / "artifacts" / name

    @property
    def impressions(self) -> Path:
        return self.stage("ingest") / "impressions.parquet"

    @property
    def history(self) -> Path:
        """Each impression as it stood at each time when it changed, in the order of its user."""
        return self.stage("ingest") / "history.parquet"

    @property
    def ingested(self) -> Path:
        """How far the feedback was read, the window, and each task's credible outcomes, as JSON."""
        return self.stage("ingest") / "read.json"

    @property
    def fed_slates(self) -> Path:
        """The ids of the slates that have feedback."""
        return self.stage("ingest") / "fed_slates.parquet"

    @property
    def posted(self) -> Path:
        """The side, the id and the time of each row of the profiles that was posted."""
        return self.stage("ingest") / "posted.parquet"

    def profiles(self, side: str) -> Path:
        """The attributes of users or of items."""
        return self.stage("ingest") / f"{side}s.parquet"

    @property
    def joined_slates(self) -> Path:
        """Pieces of the training set with a row per slate: context, user and slate features."""
        return self.stage("dataset") / "slates"

    @property
    def joined_impressions(self) -> Path:
        """The pieces of the same names with a row per impression: labels and item history."""
        return self.stage("dataset") / "impressions"

    @property
    def joined_items(self) -> Path:
        """The items' attributes, once for each time that they changed. Impressions name a row."""
        return self.stage("dataset") / "items.parquet"

    @property
    def joined_history(self) -> Path:
        """The pieces of the same names with those users' `history`, which slates point into."""
        return self.stage("dataset") / "history"

    @property
    def encoded(self) -> Path:
        """The training set as memory-mapped arrays, with its encoder."""
        return self.stage("dataset") / "encoded"

    @property
    def fits(self) -> Path:
        """The networks of the best trials, so that `train` need not fit them again."""
        return self.stage("tune") / "fits"

    @property
    def checkpoint(self) -> Path:
        """The whole of the twin that has not seen the test rows, slate encoder included."""
        return self.stage("train") / "checkpoint"

    @property
    def saved_model(self) -> Path:
        """The inference path alone, as it goes into the archive."""
        return self.stage("train") / "model"

    @property
    def last_checkpoint(self) -> Path:
        """The same before the validation rows, for a warm start. DVC does not delete it."""
        return self.stage("train") / "last"

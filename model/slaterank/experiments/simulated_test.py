"""`slaterank abtest`: train each method, and let it serve the simulated feed for seven days."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console
from rich.table import Table

from slaterank import columns
from slaterank.config import Params
from slaterank.config.schema import Side
from slaterank.errors import SlaterankError
from slaterank.evaluation.pages.abtest import METHODS, VARIANTS, write_abtest
from slaterank.features.kinds import KINDS
from slaterank.features.source import Row
from slaterank.folder import Project
from slaterank.ingest.feedback_file import read_feedback
from slaterank.progress import track
from slaterank.ranking.model import SavedModel
from slaterank.ranking.ranker import Ranker
from slaterank.simulation import logs
from slaterank.simulation.experiment import Experiment
from slaterank.simulation.feed import SLATE_SIZE
from slaterank.simulation.visits import schedule
from slaterank.simulation.world import LATER_DAYS, LOGGED_DAYS, World
from slaterank.store import feast_views
from slaterank.store.feedback.reports import reports_of
from slaterank.store.in_memory import SnapshotFeatures
from slaterank.training.recipe import train_model
from slaterank.training.tuning import Job

START = logs.instant(LATER_DAYS.start)


def run(project: Project, params: Params, users: int) -> Table:
    world = _logged_world(project, params)
    models = {method: _trained(project, params, method) for method in METHODS}
    experiment = Experiment(world, users)
    item_changes = _item_changes(Store(project, params, world), experiment)
    tallies = {}
    for variant in track(VARIANTS, "Playing seven days with each arm"):
        store = Store(project, params, world)
        service = Service(store, item_changes, models[variant.method], variant.reranked)
        tallies[variant] = experiment.run(service, luck=VARIANTS.index(variant))
    return write_abtest(tallies, project.reports)


class Store:
    """The project's features as the test begins, and the attributes of all who are yet to come."""

    def __init__(self, project: Project, params: Params, world: World) -> None:
        self._scratch, self._params = project.state, params
        self.features = SnapshotFeatures(project)
        self._add_newcomers("user", *(logs.user_table(world, d) for d in (LOGGED_DAYS, LATER_DAYS)))
        self._add_newcomers("item", *(logs.item_table(world, d) for d in (LOGGED_DAYS, LATER_DAYS)))

    def add(self, impressions: pa.Table) -> None:
        """Take in rows in the format of the logs, as `slaterank feedback` reads them."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            file = Path(folder) / "feedback.parquet"
            pq.write_table(impressions, file)
            rows = pa.concat_tables(read_feedback(file, self._params, KINDS))
        self.features.add(reports_of(rows, self._params))

    def _add_newcomers(self, side: Side, logged: pa.Table, everyone: pa.Table) -> None:
        names = {feature.name: feature.column for feature in self._params.attributes[side]}
        stored = feast_views.arrow_schema(self._params, (f"{side}_profile",))
        rows = everyone.slice(len(logged)).rename_columns(names).to_pylist()
        self.features.add_profiles(side, pa.Table.from_pylist(rows, stored))


class Service:
    """The serving `Ranker` as one arm's recommender, and the `FeatureSource` that it reads.

    Users come from the arm's own store, and items from the changes that all arms share.
    """

    def __init__(
        self,
        store: Store,
        item_changes: Mapping[datetime, list[pa.Table]],
        model: SavedModel,
        reranked: bool,
    ) -> None:
        self._store, self._item_changes, self._now = store, item_changes, START
        self._slate_size = SLATE_SIZE if reranked else None
        self._ranker = Ranker(model, self)

    def slate(
        self, user_id: str, item_ids: list[str], context: Mapping[str, str], time: datetime
    ) -> list[str]:
        declared = self._ranker.model.schema.features.context
        known = {key: value for key, value in context.items() if key in declared}
        ranking = self._ranker.rank(
            user_id, item_ids, known, SLATE_SIZE, self._slate_size, time=time
        )
        return [item.item_id for item in ranking.items]

    def learn(self, impressions: pa.Table, now: datetime) -> None:
        self._store.add(impressions)
        self._now = now
        self._ranker.refresh()

    def user(self, user_id: str) -> Row | None:
        return self._store.features.user(user_id)

    def has_lost(self, user_id: str) -> bool:
        return False

    def changed_items(self) -> Iterator[pa.Table]:
        return iter(self._item_changes[self._now])


def _item_changes(store: Store, experiment: Experiment) -> dict[datetime, list[pa.Table]]:
    changes = {START: list(store.features.changed_items())}
    for impressions, now in experiment.traffic():
        store.add(impressions)
        changes[now] = list(store.features.changed_items())
    return changes


def _logged_world(project: Project, params: Params) -> World:
    """The world that `params.yaml` describes, which must be the one that wrote the logs."""
    if params.data.reader != "news":
        raise SlaterankError(
            "The A/B test runs on the simulator: make a project with `slaterank init DIR`, "
            "whose `data.reader` is `news`."
        )
    if not project.encoded.exists():
        raise SlaterankError(f"There is no {project.encoded}: run `dvc repro` first.")
    world = World.create(params.data.news)
    first = next(logs.logged_impressions(world, schedule(world, LOGGED_DAYS))).slice(0, SLATE_SIZE)
    slate = [(columns.SLATE, "=", first[columns.SLATE][0].as_py())]
    keys = [columns.USER, columns.ITEM]
    if (
        pq.read_table(project.impressions, columns=keys, filters=slate).to_pydict()
        != first.select(keys).to_pydict()
    ):
        raise SlaterankError("params.yaml: `data.news` has changed; run `dvc repro` first.")
    return world


def _trained(project: Project, params: Params, method: str) -> SavedModel:
    """The method's model with an evaluator. It is trained again only if its inputs have changed."""
    rerank = params.model.rerank.model_copy(update={"enabled": True})
    model = params.model.model_copy(update={"method": method, "rerank": rerank})
    params = params.model_copy(update={"model": model})
    inputs = Job(project.encoded, model).digest + params.model_dump_json(exclude={"serve"})
    home = project.stage("abtest") / method
    folder = home / hashlib.sha256(inputs.encode()).hexdigest()[:16]
    if not folder.exists():
        Console(stderr=True).print(f"Training {method}")
        shutil.rmtree(home, ignore_errors=True)
        train_model(project, params, home / "unfinished")
        (home / "unfinished").rename(folder)
    return SavedModel.load(folder)

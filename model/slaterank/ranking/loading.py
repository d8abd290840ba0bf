"""Finding a model and its features, from a project folder or an archive."""

import tempfile
import zipfile
from pathlib import Path

from slaterank.config import load_serve
from slaterank.config.rules import Rules
from slaterank.errors import SlaterankError
from slaterank.features.source import FeatureSource, FeaturesUnavailableError
from slaterank.folder import Project
from slaterank.ranking.model import SavedModel
from slaterank.training.manifest import MODEL_FOLDER

NOTEBOOK_TIMEOUT_S = 2.0


def load_archive(archive: Path, *, twin: bool = False) -> SavedModel:
    if not archive.is_file():
        raise SlaterankError(f"There is no archive at {archive}: run `dvc repro` to build it.")
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
            return SavedModel.load(Path(folder, MODEL_FOLDER), twin=twin)
        except Exception as error:  # zip, JSON and ONNX each have errors of their own
            cause = str(error).replace(f"{folder}/", "").partition("\n")[0].rstrip(".")
            raise SlaterankError(
                f"{archive} does not load ({cause}); rebuild it with `dvc repro -f -s package`."
            ) from None


def load_parts(path: Path, redis_url: str | None) -> tuple[SavedModel, FeatureSource]:
    model = SavedModel.load(Project(path).saved_model) if path.is_dir() else load_archive(path)
    return model, _online(model, redis_url) if redis_url else _offline(path.resolve())


def default_rules(path: Path) -> Rules | None:
    """An archive has none."""
    file = Project(path).params_file
    return load_serve(file).default_rules if file.is_file() else None


def _online(model: SavedModel, redis_url: str) -> FeatureSource:
    from slaterank.store.redis.online import OnlineFeatures

    features = OnlineFeatures(model.schema, redis_url, NOTEBOOK_TIMEOUT_S, model.has_crosses)
    try:
        missing = features.status().missing
    except FeaturesUnavailableError as error:
        raise SlaterankError(f"Cannot reach {error}") from None
    if missing:
        raise SlaterankError(f"Redis lacks the feature {missing[0]}: run `slaterank deploy`.")
    return features


def _offline(path: Path) -> FeatureSource:
    from slaterank.store.in_memory import SnapshotFeatures

    for project in map(Project, [path, *path.parents, Path.cwd()]):
        if project.params_file.is_file():
            return SnapshotFeatures(project)
    raise SlaterankError(f"{path} holds no features: load it in its project, or give `redis_url`.")

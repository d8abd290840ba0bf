"""A simulated project and its two models, each packaged for our handler and for the baselines."""

import json
import zipfile
from pathlib import Path

from slaterank.config import load_params
from slaterank.nn.reranking import Evaluator
from slaterank.pipeline.stages import Stage
from slaterank.project.presets import preset_text, replace_keys
from slaterank.project.scaffold import create_project
from slaterank.serving.torchserve.archive import build_archive
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.dataset import Dataset
from slaterank.training.export import export
from slaterank.training.objectives import new_objective

MODELS = {
    "default": {},
    "large": {"backbone": "ple", "embedding_dim": 128, "latent_dim": 128, "hidden": [256, 128]},
}


def build_project(folder: Path, users: int, items: int) -> None:
    """The weights are as initialized: training them would not change what a request costs."""
    news = {"users": users, "items": items, "visits": 1}
    settings = {"data.news": news, "model.rerank.enabled": True, "serve.workers": 1}
    project = create_project(folder, replace_keys(preset_text("news"), settings))
    params = load_params(project.params_file)
    for stage in (Stage.INGEST, Stage.FEATURES, Stage.DATASET):
        stage.run(project, params)
    encoder = Dataset.load(project.encoded).encoder
    for name, changes in MODELS.items():
        objective = new_objective(encoder.layout, params.model.model_copy(update=changes))
        checkpoint, work = Checkpoint(encoder, objective.eval()), folder / "models" / name
        checkpoint.save(work / "checkpoint")
        width = objective.network.item_width
        export(checkpoint, Evaluator(encoder.layout, width), params.as_schema, work / "saved")
        archive = project.archive if name == "default" else work / "ours.mar"
        build_archive(work / "saved", project.handlers / "handler.py", archive)
        _package_baseline(work / "checkpoint", work / "baseline.mar")


def _package_baseline(checkpoint: Path, archive: Path) -> None:
    model = {"modelName": "baseline", "modelVersion": "1", "handler": "baselines.py"}
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("MAR-INF/MANIFEST.json", json.dumps({"runtime": "python", "model": model}))
        for file in [Path(__file__).with_name("baselines.py"), *checkpoint.iterdir()]:
            zipped.write(file, file.name)

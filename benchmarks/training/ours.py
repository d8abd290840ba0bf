"""slaterank's DeepFM, with the settings that `run.py` gives as JSON, and defaults for the rest."""

import dataclasses
import json
import sys
import time
from pathlib import Path

import msgspec
import torch
from turns import report, wait_for_turn

from slaterank.config.model import Model
from slaterank.features.builtin import Moment
from slaterank.folder import Project
from slaterank.training.batches import Batches
from slaterank.training.dataset import Dataset
from slaterank.training.fit import fit
from slaterank.training.objectives import new_objective
from slaterank.training.scoring import Scored, score_rows

MODEL = Model(
    backbone="deepfm", hidden=[128, 64], batch_size=2048, position_bias=False, listwise_weight=0
)


def eight_fields(project):
    """With each movie's first genre only and no hour, so that every field has one value."""
    data = Dataset.load(project.encoded)
    old = data.encoder
    user = [field for field in old.user if not isinstance(field, Moment)]
    item = [*old.item[:-1], msgspec.structs.replace(old.item[-1], width=1)]
    for number in range(1, len(user)):
        user[number].unknown -= old.user[1].rows
    codes = torch.cat([data.user[:, :1], data.user[:, 3:] - old.user[1].rows], 1)
    return dataclasses.replace(
        data,
        encoder=msgspec.structs.replace(old, user=user, item=item),
        user=codes,
        user_floats=data.user_floats[:, :0],
        profile=data.profile[:, :2].contiguous(),
    )


def main():
    data = eight_fields(Project(Path("project")))
    model, passes = MODEL.model_copy(update=json.loads(sys.argv[1])), []

    aucs, select = [], Scored.score

    def with_auc(scored, heads):
        """The peers' curves are of the plain AUC."""
        aucs.append(scored.metric(heads, 0))
        return select(scored, heads)

    Scored.score = with_auc

    def timed(batches, steps):
        start = time.perf_counter()
        yield from batches
        passes.append(time.perf_counter() - start)

    def on_epoch(epoch):
        report(training=passes[-1], seconds=epoch.seconds, score=aucs[-1])
        wait_for_turn()

    wait_for_turn()
    fitted = fit(new_objective(data.encoder.layout, model), data, model, on_epoch, timed)
    heads = fitted.objective.heads
    scored = score_rows(fitted.objective.predict, Batches(data, "test", heads), data, "test")
    report(test=scored.metric(heads, 0), threads=torch.get_num_threads())


if __name__ == "__main__":
    main()

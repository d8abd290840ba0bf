"""One peer's DeepFM, through its own documented interface and with its own defaults.

`run.py` starts this in the peers' environment, in a folder that holds `rows.npz`.
"""

import sys
import time
import types

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from turns import report, wait_for_turn

BATCH, DIM, HIDDEN = 2048, 16, [128, 64]
MIN_EPOCHS, MAX_EPOCHS, PATIENCE = 12, 20, 2  # fewer would be too few to time


def deepctr(sizes, splits):
    sys.modules["requests"] = types.ModuleType("requests")  # disarms its check for updates
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import DeepFM

    fields = [SparseFeat(name, size, DIM) for name, size in sizes.items()]
    model = DeepFM(fields, fields, dnn_hidden_units=HIDDEN, task="binary")
    model.compile("adam", "binary_crossentropy")
    return (
        lambda: model.fit(*splits[0], batch_size=BATCH, epochs=1, verbose=0),
        lambda split: model.predict(splits[split][0], BATCH).ravel(),
    )


def rechub(sizes, splits):
    from torch_rechub.basic.features import SparseFeature
    from torch_rechub.models.ranking import DeepFM
    from torch_rechub.trainers import CTRTrainer
    from torch_rechub.utils.data import DataGenerator

    fields = [SparseFeature(name, size, DIM) for name, size in sizes.items()]
    model = DeepFM(fields, fields, {"dims": HIDDEN, "activation": "relu"})
    trainer = CTRTrainer(model)
    loaders = DataGenerator(*splits[0]).generate_dataloader(
        *splits[1], *splits[2], batch_size=BATCH
    )
    return (
        lambda: trainer.train_one_epoch(loaders[0]),
        lambda split: trainer.predict(model, loaders[split]),
    )


def main():
    rows = dict(np.load("rows.npz"))
    columns = {f"field_{n}": column.astype(np.int64) for n, column in enumerate(rows["x"].T)}
    splits = [
        ({name: column[chosen] for name, column in columns.items()}, rows["y"][chosen])
        for chosen in (rows["split"] == split for split in range(3))
    ]
    sizes = {name: int(column.max()) + 1 for name, column in columns.items()}
    train, predict = {"DeepCTR-Torch": deepctr, "Torch-RecHub": rechub}[sys.argv[1]](sizes, splits)
    best, best_epoch, test = 0.0, 0, None
    for epoch in range(MAX_EPOCHS):
        wait_for_turn()
        start = time.perf_counter()
        train()
        training = time.perf_counter() - start
        score = roc_auc_score(splits[1][1], predict(1))
        seconds = time.perf_counter() - start
        if score > best:
            best, best_epoch, test = score, epoch, roc_auc_score(splits[2][1], predict(2))
        report(training=training, seconds=seconds, score=score)
        if epoch - best_epoch >= PATIENCE and epoch + 1 >= MIN_EPOCHS:
            break
    wait_for_turn()
    report(test=test, threads=torch.get_num_threads())


if __name__ == "__main__":
    main()

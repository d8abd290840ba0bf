"""The handlers that ours is measured against. TorchServe loads this file as each of them.

stock    Feast for the user and the items, the eager network, the user's row repeated
careful  the same, with the items' features encoded ahead and kept in memory
floor    does nothing

All have one torch thread, quiet logs and a frozen heap.
"""

import gc
import json
import logging
import os
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from slaterank.config import load_params
from slaterank.folder import Project
from slaterank.nn.network import Inputs


class Handler:
    def initialize(self, context):
        self.kind = context.model_name.partition("_")[0]
        if self.kind != "floor":
            self.load(Path(context.system_properties["model_dir"]))
        torch.set_num_threads(1)
        logging.getLogger().setLevel(logging.WARNING)
        gc.freeze()

    def load(self, folder):
        from slaterank.nn.heads import Score
        from slaterank.store import feast_views, views
        from slaterank.store.redis.online import OnlineFeatures
        from slaterank.store.repository import open_store
        from slaterank.training.checkpoint import Checkpoint

        project = Project(Path(os.environ["SLATERANK_PROJECT"]))
        schema = load_params(project.params_file).as_schema
        checkpoint = Checkpoint.load(folder)
        self.encoder, self.network = checkpoint.encoder, checkpoint.objective.network
        self.tasks = list(schema.tasks)
        self.score = Score(self.encoder.outcomes, schema.score_weights)
        self.store = open_store(project, schema)
        types = feast_views.view_types(schema)
        self.features = {
            key: [f"{view}:{name}" for view in names for name in types[view]]
            for key, names in (("user_id", views.USER_VIEWS), ("item_id", views.ITEM_VIEWS))
        }
        if self.kind == "careful":
            online = OnlineFeatures(schema, os.environ["SLATERANK_REDIS_URL"], 10)
            items = pa.concat_tables(online.changed_items())
            self.rows = {item: row for row, item in enumerate(items["item_id"].to_pylist())}
            self.items = self.encoder.items(items)

    def handle(self, batch, context):
        if self.kind == "floor":
            return [b"{}"] * len(batch)
        return [json.dumps(self.rank(json.loads(request["body"]))) for request in batch]

    def read(self, key, ids):
        return self.store.get_online_features(self.features[key], {key: ids}).to_dict()

    @torch.inference_mode()
    def rank(self, request):
        ids = request["item_ids"]
        user = {name: value for name, [value] in self.read("user_id", [request["user_id"]]).items()}
        if self.kind == "careful":
            places = [self.rows[item] for item in ids]
            items = [each[places] for each in self.items]
        else:
            items = self.encoder.items(pa.table(self.read("item_id", ids)))
        user["shown_at"] = time.time()
        inputs = [np.repeat(part, len(ids), 0) for part in self.encoder.one_user(user)]
        inputs += [each[:, None] for each in (*items, *self.encoder.candidates({}, len(ids)))]
        logits = self.network(Inputs(*map(torch.from_numpy, inputs)))
        predictions = self.network.heads(logits)[:, 0]
        scores, best = self.score(predictions).topk(min(50, len(ids)))
        rows = zip(best.tolist(), scores.tolist(), predictions[best].tolist(), strict=True)
        items = [
            {"item_id": ids[i], "score": s, "predictions": dict(zip(self.tasks, p, strict=True))}
            for i, s, p in rows
        ]
        return {"items": items}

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
from slaterank.features.counters import COUNTERS, group_key
from slaterank.features.encoding import values_of
from slaterank.features.history import HistoryRules, context_hash
from slaterank.features.past import Describer, aged, past_of, slots_of
from slaterank.features.windows import window_of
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
        self.tasks, self.rules = list(schema.tasks), HistoryRules(schema)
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
            self.items = self.encoded(items, lambda keys: items.take([*map(self.rows.get, keys)]))

    def handle(self, batch, context):
        if self.kind == "floor":
            return [b"{}"] * len(batch)
        return [json.dumps(self.rank(json.loads(request["body"]))) for request in batch]

    def read(self, key, ids):
        return self.store.get_online_features(self.features[key], {key: ids}).to_dict()

    def table(self, ids):
        return pa.table(self.read("item_id", ids))

    def encoded(self, items, read):
        """The items' codes, floats, traits and counters. `read` gives the rows of groups."""
        counters = [_counters(items)]
        for column in self.encoder.crossed:
            keys = [group_key(column, value) or "none" for value in items[column].to_pylist()]
            distinct, places = np.unique(keys, return_inverse=True)
            counters.append(_counters(read(distinct.tolist()))[places])
        return *self.encoder.items(items), Describer(self.encoder)(items), np.stack(counters, 1)

    @torch.inference_mode()
    def rank(self, request):
        ids, now, rules = request["item_ids"], request.get("time", time.time()), self.rules
        user = {name: value for name, [value] in self.read("user_id", [request["user_id"]]).items()}
        history = rules.of_row(user)
        asked = [*ids, *(history.items[::-1] or ids[:1])]
        if self.kind == "careful":
            rows, (codes, floats, traits, counters) = [self.rows[i] for i in asked], self.items
        else:
            distinct, rows = np.unique(asked, return_inverse=True)
            items = self.table(distinct.tolist())
            codes, floats, traits, counters = self.encoded(items, self.table)
        own, earlier = np.split(np.array(rows)[None], [len(ids)], 1)
        offered, seen = traits.take(own), traits.take(earlier)
        offered.keys[..., 0], seen.keys[..., 0] = own + 1, earlier + 1
        context = np.array([[context_hash(None)] * len(rules.context)])
        window, micros = window_of(history, rules), np.array([round(now * 1e6)])
        past = past_of(window, seen, micros, context, rules, self.encoder.recent)
        crosses = self.network.crosses
        past_slots, slots = slots_of(past.past_keys, offered.keys, crosses.keys)
        given = past[2], past_slots, past[4], slots, floats[own], aged(counters[own], now)
        of_slate, of_item = crosses.standardized(*crosses(*map(torch.from_numpy, given)))
        of_user = *self.encoder.one_user(user | {"shown_at": now}), of_slate.numpy(), *past[:2]
        by_item = codes[own[0]], floats[own[0]], *self.encoder.candidates({}, len(ids))
        inputs = [np.repeat(part, len(ids), 0) for part in of_user]
        inputs += [each[:, None] for each in (*by_item, of_item[0].numpy())]
        logits = self.network(Inputs(*map(torch.from_numpy, inputs)))
        predictions = self.network.heads(logits)[:, 0]
        scores, best = self.score(predictions).topk(min(50, len(ids)))
        rows = zip(best.tolist(), scores.tolist(), predictions[best].tolist(), strict=True)
        items = [
            {"item_id": ids[i], "score": s, "predictions": dict(zip(self.tasks, p, strict=True))}
            for i, s, p in rows
        ]
        return {"items": items}


def _counters(table):
    return np.nan_to_num(np.stack([values_of(table, name).astype(float) for name in COUNTERS], 1))

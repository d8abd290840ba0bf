"""Scoring a pandas frame of users and items."""

import time
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from slaterank.columns import ITEM, USER, prediction, user_key
from slaterank.errors import SlaterankError
from slaterank.features.messages import FeatureReader
from slaterank.ranking.messages import Request, text_of
from slaterank.ranking.scorer import Candidates, Scorer

_AS_JSON: Any = {
    "orient": "records",
    "double_precision": 15,
    "date_format": "iso",
    "date_unit": "us",
}


def score_frame(scorer: Scorer, reader: FeatureReader, frame: pd.DataFrame) -> pd.DataFrame:
    """Its cells are read as a request's are."""
    model = scorer.model
    if ITEM not in frame or frame[ITEM].isna().any():
        raise SlaterankError(f"The frame needs a column `{ITEM}` with no empty cell.")
    if USER not in frame and model.has_users:
        raise SlaterankError(f"The frame needs a column `{USER}`, which is empty for visitors.")
    features, now = model.schema.features, time.time()
    keys = [n for n in dict.fromkeys([USER, "session_id", "time", *features.context]) if n in frame]
    offered = [name for name in features.candidate if name in frame]
    given = frame[[*dict.fromkeys([ITEM, *keys, *offered])]].convert_dtypes()
    ids = given[ITEM].astype(str).tolist()
    sent = {name: msgspec.json.decode(given[name].to_json(**_AS_JSON)) for name in offered}
    candidates = Candidates(ids, scorer.catalogue.rows(ids), reader.many("candidate", sent))
    lines = given[keys].assign(_=0).to_json(**_AS_JSON, lines=True)  # one for each row
    asked = lines.split("\n")[: len(frame)]
    values = np.empty((len(frame), 1 + len(model.tasks)), np.float32)
    for record, at in given.groupby(np.array(asked)).indices.items():
        cells = msgspec.json.decode(str(record))
        key = user_key(text_of(cells.get(USER)), text_of(cells.get("session_id")))
        context = {name: cells[name] for name in features.context if name in cells}
        when = "time" not in context and cells.get("time")
        asker = scorer.asker(key, reader.one("context", context), Request(time=when or now).seconds)
        if asker.lacks:
            raise SlaterankError(f"Redis does not give the features of {key!r}: try again.")
        values[at] = np.column_stack(scorer.predict(asker, candidates.take(list(at)))[:2])
    names = ["score", *map(prediction, model.tasks)]
    return frame.assign(**dict(zip(names, values.T, strict=True)))

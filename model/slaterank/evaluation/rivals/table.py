"""The training set as one flat table, which is how rivals take it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch

from slaterank import columns
from slaterank.config import Params
from slaterank.config.schema import Side
from slaterank.database import connect, scan
from slaterank.folder import Project
from slaterank.metrics import Array
from slaterank.nn.comparisons import Comparisons
from slaterank.training.dataset import Dataset

CHUNK_ROWS = 50_000


class Column(NamedTuple):
    """A feature of `params.yaml`."""

    name: str
    side: Side
    values: Array  # numbers [rows]; or groups [rows, members], from 0, with -1 for none


@dataclass(frozen=True)
class Table:
    data: Dataset
    params: Params
    rows: Array  # indices into `data`
    slate: Array  # the same
    logged: dict[str, Array]  # see `_logged`

    @classmethod
    def load(cls, project: Project, params: Params) -> Self:
        """Past `tune.rival_rows`, it has a sample of the users."""
        data = Dataset.load(project.encoded)
        logged = _logged(project, params, min(1, params.tune.rival_rows / len(data.split)))
        rows = logged.pop("row")
        return cls(data, params, rows, data.slates_of(torch.from_numpy(rows)).numpy(), logged)

    @property
    def weights(self) -> Array:
        weights: Array = self.data.weight.numpy()[self.rows]
        return weights

    def labelled(self, task: int, split: str) -> tuple[Array, Array]:
        """The places in this table of a split's rows that have an outcome, and those outcomes."""
        rows = torch.from_numpy(self.rows)
        labels = self.data.labels_of(rows, split)[:, task]
        at = (self.data.holds(split)[rows] & ~labels.isnan()).nonzero().flatten()
        return at.numpy(), labels[at].clamp(*self.data.encoder.outcomes[task].bounds).numpy()

    def columns(self) -> Iterator[Column]:
        """A time is its age. Texts and vectors are only `compared`."""
        encoder, attributes = self.data.encoder, self.params.attributes
        declared = {f.column: (f.name, side) for side in attributes for f in attributes[side]}
        now = self._float("user", encoder.layout.user.of("now")[0].start)
        codes = self._codes()
        for side, encoded in encoder.sides.items():
            for field, own_codes, own_floats in encoded.places:
                if field.column not in declared:
                    continue
                name, form = declared[field.column], field.span and field.span.form
                if field.groups:
                    groups = codes[side][:, own_codes] - field.unknown - 1
                    yield Column(*name, np.maximum(groups, -1))
                elif form in ("numbers", "instant"):
                    for place in range(own_floats.start, own_floats.stop):
                        values = self._float(side, place)
                        yield Column(*name, now - values if form == "instant" else values)

    def compared(self) -> Array:
        """[rows, comparisons]: shared words, cosines and ages, as the network has them."""
        comparisons, found = Comparisons(self.data.encoder.layout), []
        stored = self._floats.values()
        for start in range(0, len(self.rows), CHUNK_ROWS):
            some = slice(start, start + CHUNK_ROWS)
            sides = [torch.from_numpy(floats[at[some], None]) for floats, at in stored]
            found.append(torch.cat([sides[0][..., :0], *comparisons(*sides)], -1)[:, 0])
        return torch.cat(found).numpy()

    def vectors(self) -> Iterator[tuple[Array, Array]]:
        """For each vector of the items: [profiles, size], and each row's profile."""
        floats, profile = self._floats["item"]
        for span in self.data.encoder.layout.item.of("vector"):
            yield np.nan_to_num(floats[:, span.place]), profile

    def _codes(self) -> dict[str, Array]:
        data, rows = self.data, torch.from_numpy(self.rows)
        item = torch.cat([data.item[rows], data.profile[data.profile_row[rows]]], 1)
        sides = data.user[self.slate], item, data.candidate[rows]
        return {side: codes.numpy() for side, codes in zip(data.encoder.sides, sides, strict=True)}

    @cached_property
    def _floats(self) -> dict[str, tuple[Array, Array]]:
        """Those of each side as they are stored, and the place of each row among them."""
        data = self.data
        return {
            "user": (data.user_floats.numpy(), self.slate),
            "item": (data.profile_floats.numpy(), data.profile_row.numpy()[self.rows]),
            "candidate": (data.candidate_floats.numpy(), self.rows),
        }

    def _float(self, side: str, place: int) -> Array:
        floats, at = self._floats[side]
        return np.asarray(floats[at, place])


def _logged(project: Project, params: Params, share: float) -> dict[str, Array]:
    """Each row's `user` and `item` from 0, its `position`, its scores and when it was `shown`. From
    its history: `since` when that has held it, and each outcome with the time from which it counts.

    Times are in microseconds. Outcomes that a history must not show are `hidden`.
    """
    outcomes = [
        f"""coalesce(max({label}), 0) AS "outcome {task}", coalesce(epoch_us(max(known_at)
            FILTER ({label} IS DISTINCT FROM {columns.before(name)})), 0) AS "known {task}" """
        for task, (name, label) in enumerate((n, columns.label(n)) for n in params.tasks)
    ]
    sample = f"md5_number_lower(user_id) <= {share * 2.0**64}" if share < 1 else "true"
    key = "hash(user_id, slate_id, item_id) AS key"
    with connect(project.state) as db:
        found = db.sql(f"""
            SELECT * EXCLUDE (key) REPLACE (coalesce(hidden, true) AS hidden) FROM (
                SELECT {key}, file_row_number AS row, hash(user_id) AS user, hash(item_id) AS item,
                    {", ".join(["position", *params.score_columns])}, epoch_us(shown_at) AS shown
                FROM {scan(project.impressions)} WHERE {sample}
            ) LEFT JOIN (
                SELECT {key}, epoch_us(min(since)) AS since, bool_or(hidden) AS hidden,
                    {", ".join(outcomes)}
                FROM {scan(project.history)} WHERE {sample} GROUP BY key
            ) USING (key) ORDER BY row
        """).to_arrow_table()
    return {name: _array(name, found[name].combine_chunks()) for name in found.column_names}


def _array(name: str, values: pa.Array) -> Array:
    if name in ("user", "item"):
        values = values.dictionary_encode().indices
    elif name.startswith(("since", "known", "outcome")):
        values = values.fill_null(0)
    return np.array(values.to_numpy(zero_copy_only=False))

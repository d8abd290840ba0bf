"""A project in a temporary folder, for logs that a test writes out."""

import copy
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slaterank.config import parse_params
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.pipeline import ingest


class Logs:
    """`logs.csv` and a task on its column `clicked`, unless dotted keys say otherwise."""

    def __init__(self, root):
        self.project = Project(root)

    def write(self, name, content):
        """Text, bytes, columns for Parquet, or a list of objects for JSON Lines."""
        path = self.project.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        elif isinstance(content, list):
            path.write_text("".join(json.dumps(row) + "\n" for row in content))
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, **settings):
        values = {
            "data": {"impressions": "logs.csv"},
            "tasks": {"click": {"column": "clicked", "kind": "binary"}},
        }
        for key, value in settings.items():
            *sections, last = key.split(".")
            section = values
            for name in sections:
                section = section.setdefault(name, {})
            section[last] = copy.deepcopy(value)
        self.params = parse_params(values)
        return self.params

    def ingest(self, content=None, **settings):
        params = self.configure(**settings)
        if content is not None:
            self.write(params.data.impressions, content)
        ingest.run(self.project, params)
        return self

    def validate(self):
        from slaterank.pipeline import validate

        validate.run(self.project, self.params)
        return json.loads((self.project.stage("validate") / "checks.json").read_text())

    def refusal(self, content=None, **settings):
        with pytest.raises(SlaterankError) as error:
            self.ingest(content, **settings).validate()
        return str(error.value)

    def rows(self, *names, side=None):
        path = self.project.profiles(side) if side else self.project.impressions
        rows = pq.read_table(path, columns=list(names) or None).to_pylist()
        return [row[names[0]] if len(names) == 1 else tuple(row.values()) for row in rows]

    @property
    def summary(self):
        return json.loads((self.project.stage("ingest") / "summary.json").read_text())

    def counted(self, words):
        return sum(note["count"] for note in self.summary["notes"] if words in note["text"])


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path)


@pytest.fixture
def csv():
    """Logs from columns. Those that are not given make one slate of different items."""

    def write(delimiter=",", **given):
        size = len(next(iter(given.values())))
        columns = {
            "user_id": ["u"] * size,
            "item_id": [f"i{n:04}" for n in range(size)],
            "shown_at": ["2024-03-01T10:00:00Z"] * size,
            "clicked": [0] * size,
        } | given
        rows = [columns, *zip(*columns.values(), strict=True)]
        return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)

    return write


@pytest.fixture
def shop():
    """The columns of a sound log: 300 slates of 4 from 20 users, a minute apart."""
    rng = np.random.default_rng(0)
    slates = np.repeat(np.arange(300), 4)
    clicked = (rng.random(len(slates)) < 0.3).astype(int)
    return {
        "slate_id": [f"s{slate}" for slate in slates],
        "user_id": [f"u{slate % 20}" for slate in slates],
        "item_id": [f"i{item}" for _ in range(300) for item in rng.permutation(30)[:4]],
        "shown_at": [1_700_000_000 + 60 * int(slate) for slate in slates],
        "clicked": clicked.tolist(),
        "watch_s": [round(rng.uniform(1, 90), 1) if click else "" for click in clicked],
        "device": np.repeat(rng.choice(["phone", "desk"], 300), 4).tolist(),
    }

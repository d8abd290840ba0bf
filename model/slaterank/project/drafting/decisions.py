"""A draft as it fills up, and its commented YAML."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from slaterank.config.schema import SIDES, Kind, Side, Task
from slaterank.ingest.files.source import plain
from slaterank.project.drafting.attributes import LeftOut
from slaterank.project.drafting.sample import Column, Sample

COMMENT_COLUMN = 29
YAML_WORDS = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
ROLES = {
    "user": "the user",
    "item": "the item",
    "time": "when the item was shown",
    "slate": "the slate",
    "position": "the position in the slate",
    "user_key": "the id in the users' table",
    "item_key": "the id in the items' table",
    "user_time": "from when a user's row is in force",
    "item_time": "from when an item's row is in force",
    "event_slate": "the slate of an event",
    "event_user": "the user of an event",
    "event_item": "the item of an event",
    "event_time": "the time of an event",
    "event_type": "the type of an event",
    "event_value": "the amount of an event",
}
COMMENTS = {
    "row": "each row lists a slate's items",
    "slate_size": "there are no slates: each user's rows are cut into this many",
}


class Draft(NamedTuple):
    text: str  # the sections data, features, tasks and split
    findings: list[str]  # what each column was taken for, and what lowers the score
    unresolved: list[str]  # what the user has yet to set or to correct


@dataclass
class Sheet:
    patterns: dict[str, str]
    data: dict[str, object] = field(default_factory=dict)
    columns: dict[str, str | None] = field(default_factory=dict)
    features: dict[Side, dict[str, Kind]] = field(default_factory=lambda: {s: {} for s in SIDES})
    tasks: dict[str, Task] = field(default_factory=dict)
    split: dict[str, str] = field(default_factory=lambda: {"by": "time"})
    taken: dict[tuple[str, str], str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    unresolved: list[str] = field(default_factory=list)

    def spare(self, sample: Sample) -> list[Column]:
        return [c for c in sample.columns if (sample.source.table, c.name) not in self.taken]

    def take(self, sample: Sample, column: Column, meaning: str) -> None:
        self.taken[sample.source.table, column.name] = meaning

    def role(
        self, sample: Sample, role: str, column: Column | None, required: bool = False
    ) -> None:
        if column:
            self.take(sample, column, ROLES[role])
            logged = self.columns.get(role.removeprefix("event_").removesuffix("_key"))
            if plain(logged or "") != plain(column.name):
                self.columns[role] = column.name
        elif required:
            self.columns[role] = None
            self.unresolved.append(f"Set `data.columns.{role}` to the column with {ROLES[role]}.")

    def feature(self, sample: Sample, column: Column, side: Side, kind: Kind | LeftOut) -> None:
        if isinstance(kind, LeftOut):
            self.take(sample, column, f"left out: {kind.reason}")
        else:
            self.features[side].setdefault(column.name, kind)
            self.take(sample, column, f"a feature of the {side} ({kind})")

    def finish(self) -> Draft:
        if not self.tasks:
            self.unresolved.append("Set `tasks`, as in `click: {column: clicked, kind: binary}`.")
        taken = [(table, _scalar(name), meaning) for (table, name), meaning in self.taken.items()]
        taken.sort(key=lambda entry: list(self.patterns).index(entry[0]))
        findings = [f"{table}: {name}: {meaning}" for table, name, meaning in taken]
        left_out = [f"  # {line}" for line in findings if ": left out: " in line]
        lines = [*self._data(), "", *self._features(), *left_out, "", *self._tasks(), ""]
        lines += _section("split", self.split, "by time, slate, row or column")
        return Draft("\n".join(lines) + "\n", findings + self.remarks, self.unresolved)

    def _data(self) -> list[str]:
        lines = _section("data", {**self.patterns, **self.data})
        lines.append("  columns:" if any(self.columns.values()) else "  columns: {}")
        for role, name in self.columns.items():
            entry = f"    {role}: {_scalar(name)}" if name else f"    # {role}: SET THIS"
            lines.append(_commented(entry, ROLES[role]))
        return lines

    def _features(self) -> list[str]:
        lines = [_commented("features:", "kinds: category, categories, number, text, vector, time")]
        for side, features in self.features.items():
            lines += [f"  {line}" for line in _section(side, features, comments={})]
        return lines

    def _tasks(self) -> list[str]:
        tasks = {name: t.model_dump(exclude_defaults=True) for name, t in self.tasks.items()}
        return _section("tasks", tasks, "the first one decides early stopping and tuning", {})


def _section(
    name: str,
    entries: Mapping[str, object],
    comment: str = "",
    comments: Mapping[str, str] = COMMENTS,
) -> list[str]:
    lines = [_commented(f"{name}:" if entries else f"{name}: {{}}", comment)]
    for key, value in entries.items():
        lines.append(_commented(f"  {_scalar(key)}: {_scalar(value)}", comments.get(key, "")))
    return lines


def _commented(line: str, comment: str) -> str:
    return f"{line:<{COMMENT_COLUMN - 2}}  # {comment}" if comment else line


def _scalar(value: object) -> str:
    """YAML on one line. Any text but a plain word is quoted."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_scalar(inner)}" for key, inner in value.items()) + "}"
    text = str(value)
    if re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII) and text.lower() not in YAML_WORDS:
        return text
    return json.dumps(value, ensure_ascii=not text.isprintable())

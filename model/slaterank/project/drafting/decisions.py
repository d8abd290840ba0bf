"""A draft as it fills up, and its commented YAML."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from slaterank.config.data import TABLES
from slaterank.config.schema import SIDES, Kind, Side, Task
from slaterank.ingest.files import values
from slaterank.ingest.files.formats import plain
from slaterank.project.drafting.attributes import LeftOut
from slaterank.project.drafting.sample import Column, Sample

COMMENT_COLUMN = 29
YAML_WORDS = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
ROLES = {
    "user": "the user",
    "session": "the visit, for rows with no user",
    "weight": "how many impressions a row stands for",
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
    "impression_types": "these events are showings, and the others are outcomes",
    "slate_gap": "there are no slate ids: rows of a user that are this close form one",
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
    columns: dict[str, str | Literal[False] | None] = field(default_factory=dict)
    format: dict[str, Any] = field(default_factory=dict)
    has_users: bool = True
    placed: set[str] = field(default_factory=set)
    features: dict[Side, dict[str, Kind]] = field(default_factory=lambda: {s: {} for s in SIDES})
    doubts: dict[str, Kind] = field(default_factory=dict)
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
        if plain(column.name) in self.placed:
            self.take(sample, column, "as you have set it")
        elif isinstance(kind, LeftOut):
            self.take(sample, column, f"left out: {kind.reason}")
        else:
            self.features[side].setdefault(column.name, kind)
            if kind == "time":
                sample.source.check(
                    values.read_instant(sample.source, column.name, required=False).rules
                )
            self.take(sample, column, f"a feature of the {side} ({kind})")

    def doubt(self, sample: Sample, column: Column, kind: Kind, owners: list[Side]) -> None:
        if plain(column.name) in self.placed:
            self.take(sample, column, "as you have set it")
        elif owners:
            self.take(sample, column, "left out: there are too few repeats to tell whose it is")
            keys = " or ".join(f"`features.{side}`" for side in owners)
            self.unresolved.append(f"Add {_scalar({column.name: kind})} to {keys} if it is theirs.")
        else:
            self.doubts[column.name] = kind
            self.take(sample, column, "left out: it varies by impression, and may be an outcome")

    def finish(self) -> Draft:
        if not self.tasks:
            self.unresolved.append("Set `tasks`, as in `click: {column: clicked, kind: binary}`.")
        if self.doubts:
            self.unresolved.append(
                "Add to `features.candidate` those of these that are known before ranking; the "
                f"files do not tell, so they are left out: {_scalar(self.doubts)}."
            )
        taken = [(table, _scalar(name), meaning) for (table, name), meaning in self.taken.items()]
        taken.sort(key=lambda entry: TABLES.index(entry[0]))
        findings = [f"{table}: {name}: {meaning}" for table, name, meaning in taken]
        left_out = [f"  # {line}" for line in findings if ": left out: " in line]
        lines = [*self._data(), "", *self._features(), *left_out, "", *self._tasks(), ""]
        lines += _section("split", self.split, "by time, slate, row or column")
        return Draft("\n".join(lines) + "\n", findings + self.remarks, self.unresolved)

    def _data(self) -> list[str]:
        lines = _section(
            "data",
            {**self.patterns, **self.data} | ({"format": self.format} if self.format else {}),
        )
        is_empty = self.has_users and not any(self.columns.values())
        lines.append("  columns: {}" if is_empty else "  columns:")
        if not self.has_users:
            lines.append(_commented("    user: null", "the logs name no user: all are visitors"))
        for role, name in self.columns.items():
            entry = (
                f"    {role}: {_scalar(name)}" if name is not None else f"    # {role}: SET THIS"
            )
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
        return "{" + ", ".join(f"{_scalar(k)}: {_scalar(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_scalar, value))}]"
    text = str(value)
    if (
        isinstance(value, str)
        and re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII)
        and text.lower() not in YAML_WORDS
    ):
        return text
    return json.dumps(value, ensure_ascii=not text.isprintable())

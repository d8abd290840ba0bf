"""The `params.yaml` that `slaterank init` proposes, for a preset or for the user's own logs."""

import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from slaterank.errors import SlaterankError
from slaterank.ingest.files.paths import find_files
from slaterank.project.drafting.decisions import Sheet
from slaterank.project.drafting.draft import Draft, draft
from slaterank.project.drafting.metarank import draft_metarank
from slaterank.project.presets import (
    preset_text,
    problems,
    read_params,
    replace_keys,
    round_trip_yaml,
)

Settings = Mapping[str, object]


def for_preset(folder: Path, preset: str, data: str | None, settings: Settings) -> Draft:
    if data:
        find_files(Path(), data)
        settings = {**_paths(folder, {"impressions": data}), **settings}
    text = replace_keys(preset_text(preset), settings)
    declared = read_params(text).data
    if declared.reader == "metarank" and not declared.impressions:
        raise SlaterankError("The preset metarank needs its event files: name them with --data.")
    if declared.reader == "metarank" and data:
        return _with_fields(preset_text(preset), draft_metarank(data, declared), settings)
    return Draft(text, findings=[], unresolved=[])


def for_logs(folder: Path, tables: Mapping[str, str], settings: Settings) -> Draft:
    """The draft may be incomplete, and then says so. The user's settings may add no fault to it."""
    of_data = {key: value for key, value in settings.items() if key.split(".")[0] == "data"}
    declared = read_params(replace_keys(preset_text("news"), {"data": {}, **of_data})).data
    drafted = draft(**tables, root=Path(), declared=declared, placed=_placed(settings))

    before = replace_keys(drafted.text + preset_text("logs"), _paths(folder, tables))
    after = replace_keys(before, settings)
    known = problems(before)
    if added := [problem for problem in problems(after) if problem not in known]:
        raise SlaterankError("\n".join(added))
    settled = [f"`{key}`" for key in settings]
    settled += [f"`{key}." for key in settings if key.split(".")[0] == "tasks"]

    def standing(lines: list[str]) -> list[str]:
        return [line for line in lines if not any(key in line for key in settled)]

    return Draft(after, standing(drafted.findings), standing(drafted.unresolved))


def _placed(settings: Settings) -> list[str]:
    """The columns that the settings make features, or outcomes."""
    values = round_trip_yaml().load(replace_keys("{}", settings))
    sides, tasks = (_sections(values.get(key)) for key in ("features", "tasks"))
    return [str(name) for name in (*chain(*sides), *(task.get("column") for task in tasks))]


def _sections(node: object) -> list[dict[str, object]]:
    members = node.values() if isinstance(node, dict) else ()
    return [member for member in members if isinstance(member, dict)]


def _with_fields(text: str, sheet: Sheet, settings: Settings) -> Draft:
    drafted = sheet.finish()
    found = round_trip_yaml().load(drafted.text)
    keys = {key: found[key] for key in ("features", "tasks", "split") if found[key]}
    if amount := sheet.columns.get("event_value"):
        keys["data.columns.event_value"] = amount
    asked = [line for line in drafted.unresolved if "`data." not in line]
    return Draft(replace_keys(text, keys | dict(settings)), drafted.findings, asked)


def _paths(folder: Path, tables: Mapping[str, str]) -> dict[str, str]:
    """Paths as given from where the user stands, rewritten to hold from the project."""
    root = folder.resolve()
    return {
        f"data.{table}": path if path.startswith(("/", "~")) else os.path.relpath(path, root)
        for table, path in tables.items()
    }

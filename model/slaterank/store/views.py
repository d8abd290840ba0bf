"""The views by name, and their files. This module needs no Feast, which is slow to import."""

from pathlib import Path

from slaterank import columns
from slaterank.config.schema import Schema, Side
from slaterank.folder import Project

USER_PROFILE, USER_HISTORY = USER_VIEWS = ("user_profile", "user_history")
ITEM_PROFILE, ITEM_HISTORY = ITEM_VIEWS = ("item_profile", "item_history")
PROFILE_VIEWS = (USER_PROFILE, ITEM_PROFILE)
SLATE = "slate"
ITEM_ROW = "item_row"  # which profile is in force, so that the training set holds each only once
ONLINE_VIEWS = (*ITEM_VIEWS, *USER_VIEWS)


def key(view: str) -> str:
    return view.partition("_")[0] + "_id"


def listed(side: Side) -> str:
    """The feature that stands in for the attributes of a side without any: a view needs one."""
    return f"listed_{side}"


def profiles(schema: Schema, side: Side, attributes: str) -> str:
    """SQL for a profile view, from the relation that `ingest` wrote."""
    marker = "" if schema.profile(side) else f", true AS {listed(side)}"
    return f"SELECT *{marker} FROM {attributes}"


def item_rows(attributes: str) -> str:
    keys = f"item_id, {columns.STAMP}"
    number = f"CAST(row_number() OVER (ORDER BY {keys}) AS BIGINT)"
    return f"SELECT {keys}, {number} AS {columns.ITEM_ROW} FROM {attributes}"


def view_folder(project: Project, view: str) -> Path:
    return project.stage("features") / view

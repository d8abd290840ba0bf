"""The `data` and `split` sections."""

from typing import Literal

from slaterank.config.news import News
from slaterank.config.section import Section


class Columns(Section):
    user: str = "user_id"
    item: str = "item_id"
    time: str = "shown_at"
    slate: str | None = None
    position: str | None = None


class Data(Section):
    reader: Literal["files", "news", "movielens", "metarank"] = "files"
    impressions: str | None = None
    users: str | None = None
    items: str | None = None
    events: str | None = None
    columns: Columns = Columns()
    news: News = News()


class Split(Section):
    by: Literal["time", "slate", "row", "column"] = "time"

"""The `data` and `split` sections."""

from typing import Literal, Self, get_args

from pydantic import (
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from slaterank.config.duration import Duration
from slaterank.config.limits import MAX_SLATE_ITEMS
from slaterank.config.news import News
from slaterank.config.section import Section

Table = Literal["impressions", "users", "items", "events"]
TABLES: tuple[Table, ...] = get_args(Table)


class Columns(Section):
    """Names match whatever their case, and spaces, hyphens and underscores are alike."""

    user: str | None = "user_id"
    """Who was shown the item. It is empty for a visitor, and null if the logs have no users."""
    session: str | None = None
    """The visit, which stands for the user where that is empty."""
    weight: str | None = None
    """How many impressions a row stands for, in logs whose negatives were sampled down."""
    scores: list[str] = []
    """Columns that the report holds the model against, such as your present model's score."""
    item: str = "item_id"
    """The item that was shown."""
    time: str = "shown_at"
    """When it was shown."""
    slate: str | None = None
    """The page view or request. Unset: `slate_id` if there is one, else a user's instant."""
    position: str | None = None
    """The item's place in its slate. Unset: `position` if there is one."""
    user_key: str | None = None
    """The id column of `data.users`, if it is not named as in the logs."""
    item_key: str | None = None
    """The id column of `data.items`, if it is not named as in the logs."""
    user_time: str | None = None
    """The column of `data.users` that says from when a row is in force."""
    item_time: str | None = None
    """The column of `data.items` that says from when a row is in force."""
    event_type: str | None = None
    """The column of the events that says what happened. Unset: all events are of one type."""
    event_value: str | None = None
    """The column of `data.events` with the amount, for a task that is not a yes or no."""
    event_slate: str | Literal[False] | None = None
    """The slate column of `data.events`, if not named as in the logs, or `false` for none."""
    event_user: str | None = None
    """The user column of `data.events`, if it is not named as in the logs."""
    event_item: str | None = None
    """The item column of `data.events`, if it is not named as in the logs."""
    event_time: str | None = None
    """The time column of `data.events`, if it is not named as in the logs."""


class Dialect(Section):
    encoding: str = "utf-8"
    """The encoding of text files, by its name in Python, such as `cp1252` or `utf-16`."""
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """What separates cells. Unset: the comma, semicolon, tab, bar or Ctrl-A that fits the file."""
    header: list[str] | None = None
    """The names of the columns, if the logs have no header. Other tables do not inherit it."""
    quote: str = Field(default='"', max_length=1)
    """What encloses a cell. Empty if nothing does, and a quotation mark is only text."""
    backslashes: bool = False
    """Whether a backslash escapes a delimiter or a quote and, between tabs, `t`, `n` and `r`."""
    nulls: list[str] = []
    """What stands for an empty cell, such as `NULL` or `(not set)`. `\\N` always does."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where a column does not settle it."""
    time: str | None = None
    """How times are written: as in `%d/%m/%Y %H:%M`, `seconds`, or `spreadsheet` for its days."""
    list_separator: str = Field(default="|", min_length=1)
    """What separates the values of a list that is not written in brackets."""

    _table: str = "impressions"

    def key(self, name: str) -> str:
        return (
            f"data.format.{name}"
            if self._table == "impressions"
            else f"data.format.{self._table}.{name}"
        )

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name} is not the name of an encoding") from None
        return name


class Format(Dialect):
    impressions: Dialect | None = None
    """Any of the keys above, for the logs alone."""
    users: Dialect | None = None
    """The same for `data.users`."""
    items: Dialect | None = None
    """The same for `data.items`."""
    events: Dialect | None = None
    """The same for `data.events`."""

    def of(self, table: Table) -> Dialect:
        others = {*TABLES, *["header"] * (table != "impressions")}
        own = getattr(self, table) or Dialect()
        keys = self.model_dump(exclude_unset=True, exclude=others)
        found = Dialect(**keys | own.model_dump(exclude_unset=True))
        found._table = table
        return found


class Expectation(Section):
    expect: str
    """The name of an expectation of Great Expectations, such as `column_values_to_be_between`."""
    column: str
    """The column that it holds for."""
    table: Table = "impressions"
    """The files that have the column: `impressions`, `users`, `items` or `events`."""
    arguments: dict[str, JsonValue] = {}
    """The expectation's own arguments, such as `{min_value: 0, mostly: 0.99}`."""


class Data(Section):
    reader: Literal["files", "news", "movielens", "metarank"] = "files"
    """`files` for your own logs, or the built-in `news`, `movielens` or `metarank`."""
    impressions: str | None = None
    """The logs: a file, a glob or a folder. For `movielens`, its folder or zip; unset downloads."""
    users: str | None = None
    """A table of the users' attributes."""
    items: str | None = None
    """A table of the items' attributes."""
    events: str | None = None
    """Outcomes that are logged apart from the impressions."""
    impression_types: list[str] = []
    """If the logs are a stream of events: the types that are showings. The others are outcomes."""
    row: Literal["impression", "slate"] = "impression"
    """What a row of the logs is. A `slate` has lists of items and outcomes."""
    slate_size: int | None = Field(default=None, ge=1, le=MAX_SLATE_ITEMS)
    """For ratings with no slates: cut each user's rows, in order of time, into this many."""
    slate_gap: Duration | None = None
    """A longer pause ends a slate. Unset: `30m` within a slate's id, and any pause without ids."""
    clock_skew: Duration = "5m"
    """How long before its showing an event with no slate may be stamped, by a device's clock."""
    max_lost: float = Field(default=0.05, ge=0, le=1)
    """The share of events that may label nothing. Past it, `ingest` stops and shows examples."""
    window: Duration | None = None
    """How far back from the newest impression to train, such as `90d`. Older feedback is deleted.
    Unset keeps all."""
    columns: Columns = Columns()
    format: Format = Format()
    expectations: list[Expectation] = []
    """Your own checks, which `validate` runs after its own."""
    news: News = News()

    @model_validator(mode="after")
    def _slates_come_from_one_place(self) -> Self:
        if self.slate_size and (self.columns.slate or self.row == "slate" or self.slate_gap):
            raise ValueError("slate_size is for logs that have no slates, nor a slate_gap")
        if self.impression_types and not self.columns.event_type:
            raise ValueError("impression_types needs columns.event_type")
        return self

    @property
    def is_one_stream(self) -> bool:
        """Whether the events are in the files of the logs."""
        return self.events == self.impressions if self.events else bool(self.impression_types)

    def dialect(self, table: Table) -> Dialect:
        return self.format.of("impressions" if table == "events" and self.is_one_stream else table)


class Split(Section):
    by: Literal["time", "slate", "row", "column"] = "time"
    """Whole slates in order of `time`; each `slate` or `row` at random; or your own `column`."""
    shares: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (8, 1, 1)
    """The relative sizes of the training, validation and test splits."""
    seed: NonNegativeInt = 0
    """Seeds a split by slate or by row."""
    column: str | None = None
    """The column of the logs that says `train`, `valid` or `test`."""

    @model_validator(mode="after")
    def _column_is_named(self) -> Self:
        if (self.by == "column") != (self.column is not None):
            raise ValueError("`by: column` and `column` go together")
        return self

"""The `data` and `split` sections."""

from typing import Literal, Self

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
    """The column of `data.events` that says what happened. Unset: all events are of one type."""
    event_value: str | None = None
    """The column of `data.events` with the amount, for a task that is not a yes or no."""
    event_slate: str | None = None
    """The slate column of `data.events`, if it is not named as in the logs."""
    event_user: str | None = None
    """The user column of `data.events`, if it is not named as in the logs."""
    event_item: str | None = None
    """The item column of `data.events`, if it is not named as in the logs."""
    event_time: str | None = None
    """The time column of `data.events`, if it is not named as in the logs."""


class Format(Section):
    encoding: str = "utf-8"
    """The encoding of text files, by its name in Python, such as `cp1252` or `utf-16`."""
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """What separates cells. Unset: the comma, semicolon, tab or bar that fits the file."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where a column does not settle it."""
    time: str | None = None
    """How times are written: as in `%d/%m/%Y %H:%M`, `seconds`, or `spreadsheet` for its days."""
    list_separator: str = Field(default="|", min_length=1)
    """What separates the values of a list that is not written in square brackets."""

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name} is not the name of an encoding") from None
        return name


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
    row: Literal["impression", "slate"] = "impression"
    """What a row of the logs is. A `slate` has lists of items and outcomes."""
    slate_size: int | None = Field(default=None, ge=1, le=MAX_SLATE_ITEMS)
    """For ratings with no slates: cut each user's rows, in order of time, into this many."""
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
        if self.slate_size and (self.columns.slate or self.row == "slate"):
            raise ValueError("slate_size is for logs that have no slates of their own")
        return self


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

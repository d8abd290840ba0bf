"""The `features` and `tasks` sections, behind every view, check, encoder and network."""

import re
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from slaterank import columns
from slaterank.config.section import Section

Kind = Literal["category", "categories", "number"]
Side = Literal["user", "item", "context"]
TaskKind = Literal["binary", "regression", "graded"]
TaskName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]

SIDES: tuple[Side, ...] = ("user", "item", "context")


class Feature(NamedTuple):
    name: str  # as users write it: in their files, in `params.yaml` and in requests
    column: str  # as it is stored: a plain identifier that no other column has
    kind: Kind


class History(Section):
    statistics: bool | None = None
    """Whether the model sees the counts and outcome rates of users and items. By default it does,
    unless `split.by` is `row`: there they let it work out its training labels, and it overfits."""
    recent_items: int = Field(default=30, ge=0, le=200)
    """How many of the user's last items, with their outcomes, the model attends to."""
    snapshot_minutes: PositiveInt = 60
    """How often the counts and rates of items are brought up to date."""


class Features(Section):
    user: dict[str, Kind] = {}
    """Attributes of users, as `column: kind`. The kinds are `category`, `categories`, `number`."""
    item: dict[str, Kind] = {}
    """Attributes of items. The first that is not a number is the item's category."""
    context: dict[str, Kind] = {}
    """What is known of a request before ranking. It has one value per slate."""
    history: History = History()
    min_count: PositiveInt = 2
    """A value with fewer training rows than this shares the row of unknown values."""
    max_values: NonNegativeInt = 1_000_000
    """The most values of one feature or id that get their own row. The commonest are kept."""
    engine: Literal["duckdb", "spark"] = "duckdb"
    """What computes history features, the point-in-time join and materialization."""


class Task(Section):
    column: str
    """The column of the logs that holds the outcome, or the type of event in `data.events`."""
    kind: TaskKind
    """`binary`, `regression`, or `graded` for a few ordered levels such as stars."""
    given: str | None = None
    """A binary task without which this one is not observed, as a click is for watch time."""
    threshold: float | None = None
    """For a binary task on a column of numbers: the least value that is positive."""
    loss_weight: NonNegativeFloat = 1.0
    """The task's weight in the loss (equation 14)."""
    score_weight: float | None = None
    """Its weight in the score (equation 4): by default 1, or 1 / its mean size if not binary."""


class Schema(Section):
    features: Features = Features()
    tasks: dict[TaskName, Task] = Field(min_length=1)
    """The outcomes to predict, by name. The first one decides early stopping and tuning."""

    @model_validator(mode="after")
    def _conditions_are_binary_tasks(self) -> Self:
        plain = [name for name, t in self.tasks.items() if t.kind == "binary" and not t.given]
        for name, task in self.tasks.items():
            if task.given and task.given not in plain:
                raise ValueError(
                    f"tasks.{name}.given must name a binary task that has no `given` of its own"
                )
        return self

    @cached_property
    def attributes(self) -> dict[Side, list[Feature]]:
        """The declared features. A name is stored as it is unless it is odd or already taken."""
        taken = {*columns.KEYS, columns.SLATE_ITEMS, columns.SLATE_CATEGORIES}
        taken |= {*self._outcome_columns("user"), *self._outcome_columns("item")}
        taken |= {columns.RECENT_CATEGORIES}
        taken |= {columns.label(task) for task in self.tasks}
        found: dict[Side, list[Feature]] = {side: [] for side in SIDES}
        for side in SIDES:
            for name, kind in getattr(self.features, side).items():
                column = "_".join(re.findall("[a-z0-9]+", name.lower())) or "feature"
                while column in taken or column[0].isdigit():
                    column = f"{side}_{column}"
                taken.add(column)
                found[side].append(Feature(name, column, kind))
        return found

    @property
    def category(self) -> Feature | None:
        """The item attribute behind slate categories, category caps and the Gini index."""
        return next((f for f in self.attributes["item"] if f.kind != "number"), None)

    @property
    def score_weights(self) -> dict[str, float | None]:
        return {name: task.score_weight for name, task in self.tasks.items()}

    def history_columns(self, side: Side) -> list[str]:
        """The columns of the view `user_history` or `item_history`."""
        categories = [columns.RECENT_CATEGORIES] if side == "user" and self.category else []
        return self._outcome_columns(side) + categories

    def _outcome_columns(self, side: Side) -> list[str]:
        names = [columns.impressions(side)]
        for task in self.tasks:
            names += [columns.count(side, task), columns.rate(side, task)]
        if side == "user":
            names += [columns.RECENT_ITEMS, *map(columns.recent, self.tasks)]
        return names

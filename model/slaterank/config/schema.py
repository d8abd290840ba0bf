"""The `features` and `tasks` sections, behind every view, check, encoder and network."""

import re
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from slaterank import columns
from slaterank.config.duration import Duration, seconds
from slaterank.config.section import Section


def _known_kind(name: str) -> str:
    from slaterank.features.kinds import KINDS  # the one import that runs up the floors

    if name not in KINDS:
        raise ValueError(f"the kinds are {', '.join(KINDS)}")
    return name


Kind = Annotated[str, AfterValidator(_known_kind)]
Side = Literal["user", "item", "context", "candidate"]
TaskKind = Literal["binary", "regression", "graded"]
TaskName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]

SIDES: tuple[Side, ...] = ("user", "item", "context", "candidate")


class Feature(NamedTuple):
    name: str  # as users write it: in their files, in `params.yaml` and in requests
    column: str  # as it is stored: a plain identifier that no other column has
    kind: str


class History(Section):
    statistics: bool | None = None
    """Whether the model sees the counts and outcome rates of users and items. By default it does,
    unless `split.by` is `row`: there they let it work out its training labels, and it overfits."""
    recent_items: int = Field(default=30, ge=0, le=200)
    """How many of the user's last items, with their outcomes, the model attends to."""
    impressions: int = Field(default=200, ge=1, le=1000)
    """How many of the user's last impressions each candidate is held against."""
    positives: int = Field(default=50, ge=0, le=1000)
    """How many of the last that had a positive outcome are kept beside those."""
    crosses: bool | None = None
    """Whether the model sees those comparisons, and the fading counters of items and their
    categories. By default, as `statistics`."""
    snapshot_minutes: PositiveInt = 5
    """How often the counters of items are brought up to date."""
    visit_minutes: PositiveInt = 120
    """How long the history of a visitor's session outlasts their last slate."""


class Features(Section):
    user: dict[str, Kind] = {}
    """Attributes of users, as `column: kind`. The kinds are `category`, `categories`, `number`,
    `text`, `vector` and `time`."""
    item: dict[str, Kind] = {}
    """Attributes of items. The first `category` or `categories` is the item's category."""
    context: dict[str, Kind] = {}
    """What is known of a request before ranking. It has one value per slate."""
    candidate: dict[str, Kind] = {}
    """What is known before ranking and differs for each item of a request, as a retrieval score."""
    rules_only: dict[str, Kind] = {}
    """Attributes of items that rules may use and the model does not, such as the stock."""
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
    """A binary task without which this one is not observed, as a click is for a cart. It may have
    a `given` of its own."""
    within: Duration | None = None
    """How long after a showing the outcome may come, such as `3d`. Until then it is unobserved,
    and a later one labels nothing."""
    threshold: float | None = None
    """For a binary task on a column of numbers: the least value that is positive."""
    empty: float | None = None
    """What an empty cell of the logs stands for, such as 0 after a left join. Unset: unknown."""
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
        for name, task in self.tasks.items():
            if task.given and getattr(self.tasks.get(task.given), "kind", None) != "binary":
                raise ValueError(f"tasks.{name}.given must name a binary task")
        for name in self.tasks:
            if name in self.conditions(name):
                raise ValueError(f"tasks.{name}.given leads back to {name}")
        for name in self.features.item.keys() & self.features.rules_only.keys():
            raise ValueError(f"rules can use features.item.{name}: remove it from rules_only")
        return self

    def conditions(self, name: str) -> list[str]:
        """The tasks that must all be 1 for this one to be observed, the nearest first."""
        chain: list[str] = []
        while (given := self.tasks[chain[-1] if chain else name].given) and given not in chain:
            chain.append(given)
        return chain

    def wait(self, name: str) -> float:
        """The seconds that a task's outcome may take: the longest `within` on the way to it."""
        waits = (self.tasks[step].within for step in (name, *self.conditions(name)))
        return max(map(seconds, filter(None, waits)), default=0)

    @property
    def delayed(self) -> list[str]:
        """The tasks that wait for a `within`, their own or that of a step before them."""
        return [
            n for n in self.tasks if any(self.tasks[t].within for t in (n, *self.conditions(n)))
        ]

    @cached_property
    def attributes(self) -> dict[Side, list[Feature]]:
        """The features that the model reads."""
        return {side: self._stored[side] for side in SIDES}

    def profile(self, side: Side) -> list[Feature]:
        """All that is kept of a side: for items, also what only rules use."""
        return self._stored[side] + self._stored["rules_only"] * (side == "item")

    @cached_property
    def _stored(self) -> dict[str, list[Feature]]:
        """A name is stored as it is unless it is odd or already taken."""
        taken = {*columns.KEYS, columns.SLATE_ITEMS, columns.SLATE_CATEGORIES}
        taken |= {*self.history_columns("user"), *self.history_columns("item")}
        taken |= {columns.RECENT_CATEGORIES}
        taken |= {columns.label(task) for task in self.tasks}
        found: dict[str, list[Feature]] = {side: [] for side in (*SIDES, "rules_only")}
        for side in found:
            for name, kind in getattr(self.features, side).items():
                column = "_".join(re.findall("[a-z0-9]+", name.lower())) or "feature"
                while column in taken or column[0].isdigit():
                    column = f"{side}_{column}"
                taken.add(column)
                found[side].append(Feature(name, column, kind))
        return found

    @property
    def score_weights(self) -> dict[str, float | None]:
        return {name: task.score_weight for name, task in self.tasks.items()}

    def history_columns(self, side: Side) -> list[str]:
        """The counts, rates and lists of the view `user_history` or `item_history`."""
        names = [columns.impressions(side)]
        for task in self.tasks:
            names += [columns.count(side, task), columns.rate(side, task)]
        if side == "user":
            names += [columns.RECENT_ITEMS, *map(columns.recent, self.tasks)]
        return names

"""The column names that every stage after `ingest` shares."""

from typing import Final

SLATE: Final = "slate_id"
USER: Final = "user_id"
ITEM: Final = "item_id"
POSITION: Final = "position"  # 0, 1, 2, ... within a slate
SHOWN_AT: Final = "shown_at"  # one instant per slate
KNOWN_AT: Final = "known_at"  # when an outcome was known; of a slate, the last of them
STAMP: Final = "event_timestamp"  # a feature row is in force from this instant, inclusive
SPLIT: Final = "split"

# No feature's column has two underscores in a row.
WEIGHT: Final = "row__weight"  # how many rows this one stands for; null is 1
ITEM_ROW: Final = "item__row"  # the row of the item profiles that is in force, from 1

VISITOR: Final = "~visitor:"  # starts what stands for a user who is not signed in
SESSION: Final = f"{VISITOR}session:"
ONE_VISIT: Final = f"{VISITOR}slate:"  # for one with no session either, who so has no history

TRAIN: Final = "train"
VALID: Final = "valid"
TEST: Final = "test"
SPLITS: Final = (TRAIN, VALID, TEST)

RECENT_ITEMS: Final = "recent_items"  # oldest first
RECENT_CATEGORIES: Final = "recent_categories"  # a name that format 1 took
EVENTS: Final = "history__events"  # a user's last impressions, packed
COUNTED_AT: Final = "counters__at"  # the time, in seconds, to which an item's counters have faded
RETIRED: Final = "catalogue__retired"
GROUP: Final = "~group:"  # starts the key of the counters of all items that share a value
SLATE_ITEMS: Final = "slate_items"
SLATE_CATEGORIES: Final = "slate_categories"

KEYS: Final = (SLATE, USER, ITEM, POSITION, SHOWN_AT, KNOWN_AT, STAMP, SPLIT)


def user_key(user: str | None, session: str | None, slate: str = "") -> str:
    return user or (SESSION + session if session else ONE_VISIT + slate)


def label(task: str) -> str:
    """A task's outcome; null where it was not observed, such as watch time without a click."""
    return f"label_{task}"


def before(task: str) -> str:
    """The outcome before it changed to the `label`."""
    return f"before__{task}"


def past(context: str) -> str:
    """A context feature, as a history holds it."""
    return f"context__{context}"


def split(task: str) -> str:
    """The split of a task that has to wait for its outcomes."""
    return f"split__{task}"


def score(number: int) -> str:
    """One of `data.columns.scores`."""
    return f"score__{number}"


def prediction(task: str) -> str:
    return f"{task}_pred"


def recent(task: str) -> str:
    """The outcomes of `RECENT_ITEMS`, in the same order; NaN where there is none."""
    return f"recent_{task}"


def impressions(side: str) -> str:
    """How many impressions a user or an item has had."""
    return f"{side}_impressions"


def count(side: str, task: str) -> str:
    """How many outcomes of a task a user or an item has had."""
    return f"{side}_{task}_count"


def rate(side: str, task: str) -> str:
    """The mean of those outcomes; null while there are none."""
    return f"{side}_{task}_rate"


def weight(side: str, task: str) -> str:
    """The sum of those outcomes' weights."""
    return f"{side}__{task}_weight"


def total(side: str, task: str) -> str:
    """The weighted sum of those outcomes."""
    return f"{side}__{task}_total"

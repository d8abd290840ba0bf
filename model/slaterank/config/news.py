"""The `data.news` section."""

from pydantic import Field, NonNegativeInt

from slaterank.config.section import Section


class News(Section):
    users: int = Field(default=4000, ge=1, le=10_000_000)
    """How many users visit the simulated feed in its nine days."""
    items: int | None = Field(default=None, ge=40, le=10_000_000)
    """How many articles it has by then: by default one for every two users, and 200 or more."""
    visits: float = Field(default=10, ge=1, le=1000)
    """How many slates of 10 the average user is shown."""
    seed: NonNegativeInt = 0
    """Seeds the simulated world."""

"""The `data.news` section."""

from pydantic import NonNegativeInt, PositiveInt

from slaterank.config.section import Section


class News(Section):
    users: PositiveInt = 4000
    """How many users the simulated feed has."""
    seed: NonNegativeInt = 0
    """Seeds the simulated world."""

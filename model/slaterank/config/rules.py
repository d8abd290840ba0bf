"""Business rules, as a request and `serve.rules` both write them."""

from typing import Annotated

import msgspec

Value = str | int | float | bool | None


class Bounds(msgspec.Struct, forbid_unknown_fields=True, rename={"excluded": "not"}):
    """The least and the most, both included, or the values that an item must not have."""

    min: str | float | None = None
    max: str | float | None = None
    excluded: list[Value] | str | int | float | bool = []


Where = dict[str, list[Value] | Value | Bounds]
"""By attribute: a value, any of several, or bounds. Null asks nothing."""


class Boost(msgspec.Struct, forbid_unknown_fields=True):
    where: Where
    by: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]


class Rules(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    filter: Where | None = None
    exclude_seen: str | None = None
    boost: Annotated[list[Boost], msgspec.Meta(max_length=100)] | None = None
    pin: dict[str, Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]] | None = None

    def over(self, defaults: Rules) -> Rules:
        """Each replaces its default. A filter does so attribute by attribute."""
        return Rules(
            filter=(defaults.filter or {}) | (self.filter or {}),
            exclude_seen=defaults.exclude_seen if self.exclude_seen is None else self.exclude_seen,
            boost=defaults.boost if self.boost is None else self.boost,
            pin=defaults.pin if self.pin is None else self.pin,
        )

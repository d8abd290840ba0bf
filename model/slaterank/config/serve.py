"""The `serve` section. No DVC stage reads it."""

import msgspec
from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from slaterank.config.rules import Rules
from slaterank.config.section import Section


class Addresses(Section):
    """Where a TorchServe is. The defaults are those of `handlers/config.properties`."""

    inference: str = "http://127.0.0.1:8080"
    """The address of its inference API."""
    management: str = "http://127.0.0.1:8081"
    """The address of its management API."""
    metrics: str = "http://127.0.0.1:8082"
    """The address of its metrics API."""
    key_file: str = "key_file.json"
    """The file that it wrote its keys to."""
    model_store: str = "model_store"
    """The folder that it loads archives from."""
    feedback: bool = False
    """Whether `deploy` gives it the feedback endpoint, for which it needs `SLATERANK_PROJECT`."""


class Serve(Section):
    workers: PositiveInt | None = None
    """How many processes rank. By default, one for each core available."""
    deadline_ms: PositiveFloat = 50
    """How long a request waits for Redis before it is answered without the user's features."""
    refresh_seconds: float = Field(default=1, ge=0.05)
    """How often each worker takes in new and changed items."""
    tolerance: NonNegativeFloat = 0.005
    """The share by which a new model may be worse than the live one, in any measure of the gate."""
    drain_seconds: NonNegativeFloat = 10
    """On SIGTERM, how long `serve` goes on answering while requests still come."""
    rules: dict[str, JsonValue] = {}
    """The defaults of a request's `filter`, `exclude_seen`, `boost` and `pin`."""
    torchserve: Addresses | None = None
    """A TorchServe that you run, for `deploy`, `rollback`, `status`, `token` and `rank`."""

    @property
    def default_rules(self) -> Rules:
        return msgspec.convert(self.rules, Rules)

    @field_validator("rules", mode="before")
    @classmethod
    def _are_rules(cls, rules: object) -> object:
        """As JSON has them, in which an id is text and so is a date."""
        written = msgspec.json.encode(rules or {})
        msgspec.json.decode(written, type=Rules)
        return msgspec.json.decode(written)

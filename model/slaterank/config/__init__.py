"""`params.yaml` as strict typed objects."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from slaterank import columns
from slaterank.config.data import Data, Split
from slaterank.config.model import Model, Tune
from slaterank.config.schema import Schema
from slaterank.config.serve import Serve
from slaterank.errors import SlaterankError


class Params(Schema):
    data: Data = Data()
    split: Split = Split()
    model: Model = Model()
    tune: Tune = Tune()
    serve: Serve = Serve()

    @property
    def uses_statistics(self) -> bool:
        wanted = self.features.history.statistics
        return self.split.by != "row" if wanted is None else wanted

    @property
    def uses_crosses(self) -> bool:
        wanted = self.features.history.crosses
        return self.uses_statistics if wanted is None else wanted

    @property
    def score_columns(self) -> list[str]:
        return [columns.score(number) for number, _ in enumerate(self.data.columns.scores)]

    @property
    def as_schema(self) -> Schema:
        """The features and tasks alone, which name no file and can travel in an archive."""
        return Schema(features=self.features, tasks=self.tasks)


class _ServeAlone(BaseModel):
    serve: Serve = Serve()


def load_params(path: Path) -> Params:
    return parse_params(_read(path))


def load_serve(path: Path) -> Serve:
    """A mistake in another section stops the pipeline, and must not stop the service."""
    return _parse(_ServeAlone, _read(path)).serve


def _read(path: Path) -> object:
    """Read the file as DVC does, as YAML 1.2 with no repeated keys."""
    try:
        return YAML(typ="safe", pure=True).load(path.read_bytes())
    except FileNotFoundError:
        raise SlaterankError(
            f"There is no {path}: run this in a project folder, or make one with `slaterank init`."
        ) from None
    except YAMLError as error:
        raise SlaterankError(f"{path.name} is not valid YAML: {error}") from None


def parse_params(values: object) -> Params:
    return _parse(Params, values)


def _parse[Sections: BaseModel](sections: type[Sections], values: object) -> Sections:
    try:
        return sections.model_validate(values)
    except ValidationError as error:
        raise SlaterankError("\n".join(map(_explain, error.errors()))) from None


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    if problem["type"] == "extra_forbidden":
        return f"params.yaml: `{key}` is not a known key; check its spelling."
    if (key == "tasks" and not problem["input"]) or (key, problem["type"]) == ("tasks", "missing"):
        return "params.yaml: set `tasks`, as in `click: {column: clicked, kind: binary}`."
    reason = problem["msg"].removeprefix("Value error, ")
    return f"params.yaml: `{key}`: {reason}." if key else f"params.yaml: {reason}."

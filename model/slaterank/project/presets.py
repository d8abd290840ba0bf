"""The text of a new `params.yaml`: a preset, and the keys that the user replaces in it."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from slaterank.config import Params, parse_params
from slaterank.errors import SlaterankError

TEMPLATES = Path(__file__).with_name("templates")

# The repository is itself a project. A wheel carries its files; an editable install reads them.
_PACKED = TEMPLATES / "project"
ROOT_PROJECT = _PACKED if _PACKED.is_dir() else Path(__file__).parents[3]


def preset_text(name: str) -> str:
    path = ROOT_PROJECT / "params.yaml" if name == "news" else TEMPLATES / f"{name}.yaml"
    return path.read_text(encoding="utf-8")


def parse_setting(setting: str) -> tuple[str, object]:
    """The dotted key and the value of `KEY=YAML`."""
    key, equals, value = setting.partition("=")
    if not (key and equals):
        raise SlaterankError(f"--set {setting} must read KEY=YAML, as in --set tune.trials=0.")
    try:
        return key.strip(), round_trip_yaml().load(value)
    except YAMLError:
        raise SlaterankError(f"--set {key}: {value!r} is not valid YAML; quote it.") from None


def replace_keys(text: str, settings: Mapping[str, object]) -> str:
    """Give dotted keys new values, and keep the comments around them."""
    yaml = round_trip_yaml()
    document = yaml.load(text)
    for key, value in settings.items():
        *parents, last = key.split(".")
        section = document
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                raise SlaterankError(f"Cannot set `{key}`: `{parent}` is a value, not a section.")
        section[last] = value
    edited = io.StringIO()
    yaml.dump(document, edited)
    return _space_sections(edited.getvalue())


def problems(text: str) -> list[str]:
    """What is wrong with the text of a `params.yaml`, a line each."""
    try:
        read_params(text)
    except SlaterankError as error:
        return str(error).splitlines()
    return []


def read_params(text: str) -> Params:
    return parse_params(YAML(typ="safe", pure=True).load(text))


def _space_sections(text: str) -> str:
    """A blank line hangs on the key before it, so an edit there moves it or takes it away."""
    return re.sub(r"(?m)^([^#\n].*\n)(?=\S)", r"\1\n", text.replace("\n\n ", "\n "))


def round_trip_yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1000
    yaml.indent(sequence=4, offset=2)
    return yaml

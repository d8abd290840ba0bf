"""Starts the next project format. Run it after a release, before a generated file changes."""

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from slaterank.project.formats import FORMAT, NUMBER, generated_files, record_of
from slaterank.project.presets import ROOT_PROJECT

texts = {name: LiteralScalarString(text) for name, text in generated_files().items()}
YAML().dump(texts, record_of(FORMAT))
pipeline = ROOT_PROJECT / "dvc.yaml"
pipeline.write_bytes(NUMBER.sub(b"%d" % (FORMAT + 1), pipeline.read_bytes()))

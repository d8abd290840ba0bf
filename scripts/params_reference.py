"""Prints docs/params.md from the config classes: `make docs`."""

import json
from collections.abc import Iterator
from typing import Any

from slaterank.config import Params

Node = dict[str, Any]

INTRODUCTION = """\
# params.yaml

Every key, with its default. An unknown key is an error that names it. Paths are absolute, or
relative to the project. DVC needs the sections `data`, `features`, `tasks`, `split`, `model` and
`tune` to be present, if only as `{}`. [The pipeline](pipeline.md) shows which stage reads which.

`make docs` writes this page from the classes in `model/slaterank/config/`."""

TYPES = {"string": "text", "boolean": "true or false", "integer": "integer", "number": "number"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
SCHEMA = Params.model_json_schema()


def resolved(node: Node) -> Node:
    """A node of the JSON schema, with what it refers to filled in, and less the choice of null."""
    node = next(iter(node.get("anyOf", [])), {}) | node
    return SCHEMA["$defs"][node["$ref"].rpartition("/")[2]] | node if "$ref" in node else node


def members(node: Node) -> Node:
    """What a list or a mapping holds."""
    patterned = next(iter(node.get("patternProperties", {}).values()), None)
    inner = patterned or node.get("additionalProperties") or node.get("items")
    return resolved(inner) if isinstance(inner, dict) else {}


def values(node: Node) -> str:
    if "enum" in node:
        return ", ".join(f"`{choice}`" for choice in node["enum"])
    if node.get("type") in TYPES:
        bounds = [f"{sign} {node[name]:,}" for name, sign in BOUNDS.items() if name in node]
        return f"{TYPES[node['type']]} {', '.join(bounds)}".strip()
    return "list" if node.get("type") == "array" else "mapping"


def default(node: Node, required: bool) -> str:
    if required:
        return "required"
    return "unset" if node.get("default") is None else f"`{json.dumps(node['default'])}`"


def rows(key: str, node: Node, required: bool) -> Iterator[str]:
    node = resolved(node)
    meaning = " ".join(node.get("description", "").split())
    if "properties" in node:
        if meaning:
            yield row(key, "section", "", meaning)
        if node["title"] != "Dialect":  # its keys are those of `data.format`
            yield from rows_within(key, node)
        return
    yield row(key, values(node), default(node, required), meaning)
    if "properties" in members(node):
        yield from rows_within(key + ("[]" if node["type"] == "array" else ".NAME"), members(node))


def rows_within(key: str, section: Node) -> Iterator[str]:
    for name, node in section["properties"].items():
        yield from rows(f"{key}.{name}", node, name in section.get("required", []))


def row(key: str, *cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in (f"`{key}`", *cells)) + " |"


def page() -> Iterator[str]:
    yield INTRODUCTION
    for name in dict.fromkeys(["data", *SCHEMA["properties"]]):
        yield f"\n## {name}\n\n| key | values | default | meaning |\n|---|---|---|---|"
        yield from rows(name, SCHEMA["properties"][name], name in SCHEMA["required"])


if __name__ == "__main__":
    print("\n".join(page()))

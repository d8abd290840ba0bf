"""Carries a user's edits of a generated file over to its next version.

Each function takes the `old` version, the `user`'s copy of it, and the `new` version. Merging a
result once more changes nothing, so an upgrade that was cut short can start again.
"""

import io
import re
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml.error import YAMLError

from slaterank.errors import SlaterankError
from slaterank.project.presets import round_trip_yaml

_ABSENT = object()


def merge(name: str, old: str, user: str, new: str) -> str | None:
    """None if both changed the same lines of a file that has no keys to go by."""
    if user in (old, new):
        return new
    if new == old:
        return user
    if name.endswith(".yaml"):
        return _merge_yaml(name, old, user, new)
    if name.endswith(".properties"):
        return _merge_entries(old, user, new, _property_key)
    if name.endswith("ignore"):
        return _merge_entries(old, user, new, str.strip)
    return _merge_lines(old, user, new)


def _merge_entries(old: str, user: str, new: str, key: Callable[[str], str]) -> str:
    """For a file with an entry on each line. A key that the user has set keeps their value."""
    before, after = old.splitlines(), new.splitlines()
    kept = [line for line in user.splitlines() if line in after or line not in before]
    taken = set(map(key, kept))
    added = [line for line in after if line not in before and key(line) not in taken]
    return "".join(f"{line}\n" for line in kept + added)


def _property_key(line: str) -> str:
    found = re.match(r"\s*([^#!=:\s]+)", line)
    return found[1] if found else line


def _merge_lines(old: str, user: str, new: str) -> str | None:
    lines = old.splitlines(keepends=True)
    edits = _edits(lines, user)
    edits += [
        (start, end, text)
        for start, end, text in _edits(lines, new)
        if not any(first <= start and end <= last and text in own for first, last, own in edits)
    ]
    merged, done = [], 0
    for start, end, text in sorted(edits):
        if start < done:
            return None
        merged += [*lines[done:start], text]
        done = end
    return "".join(merged + lines[done:])


def _edits(lines: list[str], edited: str) -> list[tuple[int, int, str]]:
    """The ranges of lines that were replaced, each with its new text."""
    other = edited.splitlines(keepends=True)
    codes = SequenceMatcher(None, lines, other, autojunk=False).get_opcodes()
    return [(i, j, "".join(other[m:n])) for tag, i, j, m, n in codes if tag != "equal"]


def _merge_yaml(name: str, old: str, user: str, new: str) -> str:
    """By keys, as DVC's commands indent every line anew. By lines, with comments, if it agrees."""
    try:
        documents = [round_trip_yaml().load(text) for text in (old, user, new)]
    except YAMLError:
        raise SlaterankError(f"{name} is not valid YAML: correct it, and run this again.") from None
    merged = _merge_values(name, *documents)
    with suppress(YAMLError):
        if (text := _merge_lines(old, user, new)) and round_trip_yaml().load(text) == merged:
            return text
    dumped = io.StringIO()
    round_trip_yaml().dump(merged, dumped)
    return dumped.getvalue()


def _merge_values(name: str, old: Any, user: Any, new: Any) -> Any:
    """Where both changed a value the user's holds. Where one removed it, the new version does."""
    if user in (old, new):
        return new
    if new == old:
        return user
    if _ABSENT in (user, new):
        return new
    if all(isinstance(value, list) for value in (old, user, new)):
        return list(_merge_keys(name, *map(_by_name, (old, user, new))).values())
    if all(isinstance(value, dict) for value in (old, user, new)):
        return _merge_keys(name, old, user, new)
    return user


def _merge_keys(name: str, old: dict[Any, Any], user: dict[Any, Any], new: dict[Any, Any]) -> Any:
    """In place in `new`, which holds the comments."""
    for key in [*new, *(key for key in user if key not in new)]:
        before, own, after = (side.get(key, _ABSENT) for side in (old, user, new))
        if before is _ABSENT and isinstance(own, dict) and after not in (_ABSENT, own):
            raise SlaterankError(
                f"{name}: slaterank now needs the name `{key}`; rename yours, and run this again."
            )
        if (value := _merge_values(name, before, own, after)) is _ABSENT:
            new.pop(key, None)
        else:
            new[key] = value
    return new


def _by_name(entries: list[Any]) -> dict[str, Any]:
    """An entry of DVC's lists is a name, or a name with its options."""
    return {str(next(iter(e), "") if isinstance(e, dict) else e): e for e in entries}

"""Logs with a row per slate, unfolded to a row per impression."""

from collections.abc import Collection

from slaterank.config.limits import MAX_SLATE_ITEMS
from slaterank.ingest.files.source import Rule, Source
from slaterank.ingest.files.values import read_list


def holds_lists(source: Source, name: str) -> bool:
    return source.first(name).startswith(("[", "{"))


def unfold_slates(
    source: Source, item: str, parallel: Collection[str | None], flags: Collection[str]
) -> None:
    """Lists run `parallel` to the items, except that one of the `flags` may list its own items.

    The new column `_place` counts the items of a row.
    """
    items, rules = read_list(source, item, MAX_SLATE_ITEMS)
    lists, cells = {"_items": items}, dict(source.columns)
    cells[item] = "_item"
    for name, raw in source.columns.items():
        if name not in parallel:
            continue
        value, more = read_list(source, name, MAX_SLATE_ITEMS)
        lists[f"{raw}_list"] = value
        among, aligned = f"list_has_all({items}, {value})", f"len({value}) = len({items})"
        if name in flags and source.count(among) > source.count(aligned):
            cells[name] = f"list_contains({raw}_list, _item)::INT::VARCHAR"
            broken, trouble = f"NOT {among}", f"names an item that is not in `{item}`; correct it"
        else:
            cells[name] = f"nullif({raw}_list[_place], '')"
            broken = f"NOT {aligned} AND len({value}) > 0"
            trouble = f"is not as long as the list in `{item}`; give each item a value"
        rules += [*more, Rule("lists fit their slate", name, raw, broken, trouble)]
    source.check(rules)
    source.findings.stop_if_failed()
    source.findings.note(source.count(f"len({items}) = 0"), "slates had no items")
    values = ", ".join(f"{cell} AS {source.columns[name]}" for name, cell in cells.items())
    listed = ", ".join(f"{value} AS {name}" for name, value in lists.items())
    source.db.execute(f"""CREATE OR REPLACE TABLE {source.table} AS
        SELECT _file, _row, _place::VARCHAR AS _place, {values} FROM (
            SELECT *, nullif(unnest(_items), '') AS _item, generate_subscripts(_items, 1) AS _place
            FROM (SELECT *, {listed} FROM {source.table}))""")

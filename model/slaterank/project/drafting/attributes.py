"""What kind of feature a column is."""

from typing import NamedTuple

from slaterank.config.schema import Kind, Side
from slaterank.features.kinds.vector import Vector
from slaterank.ingest.files import values
from slaterank.project.drafting import words
from slaterank.project.drafting.sample import Column, Sample

SEPARATORS = "|;,"
FEW_VALUES = 20


class LeftOut(NamedTuple):
    reason: str


def find_separator(sample: Sample, columns: list[Column]) -> str | None:
    """A mark that cuts many cells of a column into parts that recur more than the cells do."""
    for mark in SEPARATORS:
        for column in filter(_may_be_cut, columns):
            if sample.value(f"avg(contains({column.sql}, '{mark}')::INT)") < 0.1:
                continue
            [(parts,)] = sample.source.db.sql(f"""SELECT count(DISTINCT part) FROM (
                SELECT unnest(as_list({column.sql}, '{mark}')) AS part
                FROM {sample.source.table})""").fetchall()
            if parts < column.distinct or mark == "|":
                return mark
    return None


def kind_of(sample: Sample, column: Column, side: Side, rows_each: float = 1) -> Kind | LeftOut:
    """`rows_each` share one value anyway, as those of a slate do its context."""
    if column.mentions(words.OUTCOME) or column.is_named(words.OUTCOME):
        return LeftOut("its name suggests an outcome or a sum of outcomes")
    if column.distinct < min(2, sample.rows):
        return LeftOut("it never varies" if column.filled else "it is empty")
    if column.is_named(f"{words.ANONYMOUS}|{words.SESSION}") and not column.is_flag:
        return LeftOut("it is the id of a visitor or a visit")
    if is_time(sample, column):
        if column.mentions(words.LATEST) and side in ("user", "item"):
            return LeftOut("its name suggests a time that was set after the impressions")
        return "time"
    if column.is_number and not (column.is_flag or column.is_padded or column.mentions(words.CODE)):
        return "number"
    if (
        column.is_fractional
        and not column.is_number
        and (size := _vector_size(sample, column)) != 1
    ):
        return "vector" if size else LeftOut("its lists of numbers differ in length")
    if _is_named_as_text(column) or (side == "item" and column.is_named(words.ITEM_NAME)):
        return "text"
    separator = sample.source.form.list_separator
    if column.is_bracketed or find_separator(sample, [column]) == separator:
        return "categories"
    is_personal = column.mentions(words.PERSONAL)
    if (
        column.is_prose
        and column.distinct > FEW_VALUES
        and not _is_label(column)
        and not is_personal
    ):
        return "text"
    most = 0.95 if side == "item" and column.mentions("id") else 0.8  # an author may have few items
    if column.distinct > max(FEW_VALUES, most * column.filled / rows_each) or (
        column.distinct == column.filled and is_personal
    ):
        return LeftOut(f"nearly every {'slate' if rows_each > 1 else 'row'} has a value of its own")
    return "category"


def is_time(sample: Sample, column: Column) -> bool:
    """A number is one only if its name says so too: a long id reads as seconds since 1970."""
    if not (column.is_date or (column.is_number and column.mentions(words.DATED))):
        return False
    instant = values.read_instant(sample.source, column.name, required=False).value
    return sample.mostly(f"{instant} IS NOT NULL", f"NOT is_blank({column.sql})")


def _vector_size(sample: Sample, column: Column) -> int | None:
    size = f"len({Vector.read(sample.source, column.name).value})"
    usual = int(sample.value(f"mode({size})")) or 1
    return usual if usual == 1 or sample.mostly(f"{size} = {usual}", f"{size} > 0") else None


def _is_named_as_text(column: Column) -> bool:
    return column.is_named(words.TEXT) and not (column.is_number or column.is_bracketed)


def _is_label(column: Column) -> bool:
    return column.mentions(f"{words.CATEGORY}|{words.CODE}")


def _may_be_cut(column: Column) -> bool:
    is_amount = (column.is_number or column.is_fractional) and not column.mentions(words.CODE)
    is_whole = is_amount or column.is_bracketed or column.is_date
    return not (is_whole or _is_named_as_text(column))


def lists_ids_by_spaces(sample: Sample, item: Column) -> bool:
    """An id may have a space in it, but its words would not each have a digit."""
    codes = sample.mostly(rf"regexp_full_match({item.sql}, '(\w*\d\w* ?)+')")
    return codes and sample.value(f"avg(contains({item.sql}, ' ')::INT)") >= 0.5

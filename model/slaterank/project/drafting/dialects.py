"""The keys of `data.format` that read a table's files."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product

from slaterank.errors import SlaterankError
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.files import values
from slaterank.ingest.files.text import find_delimiter, open_text
from slaterank.project.drafting import words
from slaterank.project.drafting.sample import ROWS, Column, Sample

Keys = dict[str, object]

BARE: Keys = {"quote": ""}
ESCAPED: Keys = {"backslashes": True}
NULL_WORDS = "NULL", "null", "NA", "None", "nan", "undefined", "(null)", "(not set)"
COMPACT_TIMES = "%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%y%m%d%H"
BUSIER = 3  # times the next commonest id


def load_in_its_dialect(sample: Sample) -> Keys:
    """Load the sample, and return the keys that it took beyond those that are declared."""
    declared = sample.source.form.model_fields_set
    keys = {} if declared & {"quote", "backslashes"} else _quoting(sample)
    sample.read_as(**keys)
    sample.load()
    found = {"nulls": _nulls(sample), "time": _compact_time(sample)}
    if more := {key: value for key, value in found.items() if value and key not in declared}:
        sample.read_as(**more)
        sample.load()
    return keys | more


def _quoting(sample: Sample) -> Keys:
    """The first way in which all rows fit the header. Between tabs, databases quote nothing."""
    form, lines = sample.source.form, []
    with suppress(SlaterankError), open_text(sample.paths[0], form.encoding) as stream:
        lines = list(islice(stream, ROWS))
    text, mark = "".join(lines), find_delimiter(lines[:50], form)
    if re.match(r'PAR1|\s*(\[\s*)?\{\s*"', text):
        return {}
    if mark == "\x01":
        return BARE | ({"list_separator": "\x02"} if "\x02" in text else {})
    ways = [{}, ESCAPED, BARE, BARE | ESCAPED]
    if mark == "\t" and set(re.findall(r"(?s)\\(.)", text)) <= set("Ntnr\\\t\n") and "\\" in text:
        is_quoted = re.search(r'(?m)(^|\t)"[^\t]*""|\A"', text)
        ways = [*[ESCAPED] * bool(is_quoted), BARE | ESCAPED, *ways]
    elif '"' not in text and "\\" not in text:
        return {}
    return next((way for way in ways if _fits(sample, way)), {})


def _fits(sample: Sample, keys: Keys) -> bool:
    trial = sample.like("trial")
    trial.source = replace(trial.source, findings=Findings(sample.source.findings.root))
    trial.read_as(**keys)
    with suppress(SlaterankError):
        trial.load(describe=False)
        return not trial.source.findings.checks
    return False


def _nulls(sample: Sample) -> list[str]:
    """Any text may be an id, so a word is taken as empty only where the files show that it is."""
    found = []
    for column in sample.columns:
        if not sample.source.count(f"{column.sql} IN {NULL_WORDS}"):
            continue
        counts = sample.values_of(column)
        is_typed = column.is_number or column.is_date or column.is_flag
        is_id = column.is_named(f"{words.USER}|{words.SESSION}|{words.ANONYMOUS}|{words.SLATE}")
        busiest = max(
            (rows for value, rows in counts.items() if value not in NULL_WORDS), default=0
        )
        for word, rows in sample.values_of(column, f"{column.sql} IN {NULL_WORDS}").items():
            stands_out = is_id and (is_typed or rows > BUSIER * busiest)
            if stands_out or word.startswith("(") or (word == "NULL" and is_typed):
                found.append(word)
    return sorted(set(found))


def _compact_time(sample: Sample) -> str | None:
    """Digits that spell a date and an hour, and are no time that has passed if read as a count."""
    named = (c for c in sample.columns if c.is_number and c.mentions(f"{words.TIME}|hour"))
    for column, form in product(named, COMPACT_TIMES):
        time = f"try_strptime({column.sql}, '{form}')"
        spelt = f"strftime({time}, '{form}') = {column.sql} AND year({time}) >= 1990"
        fits = sample.mostly(f"{spelt} AND {time} < now() + INTERVAL 1 DAY", f"{column.sql} <> ''")
        if fits and not _is_read(sample, column):
            return form
    return None


def _is_read(sample: Sample, column: Column) -> bool:
    time = values.read_instant(sample.source, column.name, required=False).value
    return sample.mostly(f"year({time}) BETWEEN 1990 AND year(now())", f"{column.sql} IS NOT NULL")

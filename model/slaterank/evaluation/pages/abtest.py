"""The result of `slaterank abtest`: the paper's tables 4 and 5, on the simulator."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from rich import box
from rich.table import Table

from slaterank.evaluation import numbers
from slaterank.evaluation.effects import Effect
from slaterank.evaluation.pages import charts, writing
from slaterank.evaluation.sequential import Group, Level, between, within
from slaterank.metrics import Array, gini
from slaterank.simulation.experiment import Tally


class Variant(NamedTuple):
    method: str
    reranked: bool
    twin: bool = False  # the second arm of the A/A pair

    def __str__(self) -> str:
        return self.method + " + re-ranker" * self.reranked + " again" * self.twin


class Outcome(msgspec.Struct):
    """An arm's means per person over the seven days, and the spread of what it showed."""

    page_views: float
    stay_s: float
    expected_page_views: float
    expected_stay_s: float
    gini_item: float
    gini_category: float


class Comparison(msgspec.Struct):
    treated: str
    control: str
    page_views: Effect  # expected values, paired by user
    stay: Effect
    bucket_page_views: Effect  # counted values, of two separate halves of the users
    bucket_stay: Effect

    def __str__(self) -> str:
        return f"{self.treated} vs {self.control}"


METHODS = ("baseline", "sar", "sar_plus")
QUESTIONS = {
    "Methods, re-ranked": [(Variant(m, True), Variant("baseline", True)) for m in METHODS[1:]],
    "Methods, top 10": [(Variant(m, False), Variant("baseline", False)) for m in METHODS[1:]],
    "The re-ranker": [(Variant(m, True), Variant(m, False)) for m in METHODS],
    "A/A": [(Variant("baseline", False, twin=True), Variant("baseline", False))],
}
VARIANTS = sorted({arm for pairs in QUESTIONS.values() for pair in pairs for arm in pair})


def write_abtest(tallies: Mapping[Variant, Tally], folder: Path) -> Table:
    """Write `abtest.html` and `abtest.json`, and return a summary for the terminal."""
    questions = {
        question: [_compare(*pair, tallies) for pair in pairs]
        for question, pairs in QUESTIONS.items()
    }
    content = {
        "simulated": True,
        "users": len(tallies[VARIANTS[0]].page_views),
        "arms": {str(variant): _outcome(tally) for variant, tally in tallies.items()},
        "questions": questions,
    }
    comparisons = [comparison for group in questions.values() for comparison in group]
    views = {str(comparison): comparison.page_views for comparison in comparisons}
    chart = charts.intervals(views, "gain in page views per person")
    writing.write_json(folder / "abtest.json", content)
    writing.write_page("abtest.html", folder / "abtest.html", **content, chart=chart)
    return _table(questions)


def _outcome(tally: Tally) -> Outcome:
    return Outcome(
        page_views=float(tally.page_views.mean()),
        stay_s=float(tally.stay_s.mean()),
        expected_page_views=float(tally.expected_page_views.mean()),
        expected_stay_s=float(tally.expected_stay_s.mean()),
        gini_item=gini(tally.item_impressions),
        gini_category=gini(tally.category_impressions),
    )


def _compare(treated: Variant, control: Variant, tallies: Mapping[Variant, Tally]) -> Comparison:
    new, old = tallies[treated], tallies[control]
    return Comparison(
        treated=str(treated),
        control=str(control),
        page_views=within(new.expected_page_views, old.expected_page_views, Level()),
        stay=within(new.expected_stay_s, old.expected_stay_s, Level()),
        bucket_page_views=_in_halves(new.page_views, old.page_views),
        bucket_stay=_in_halves(new.stay_s, old.stay_s),
    )


def _in_halves(new: Array, old: Array) -> Effect:
    """As a live experiment of a fixed length, with nothing known of its users before."""
    return between(Group(new[0::2], 0 * new[0::2]), Group(old[1::2], 0 * old[1::2]), Level())


def _table(questions: Mapping[str, list[Comparison]]) -> Table:
    def cell(effect: Effect) -> str:
        return f"{numbers.gain(effect.gain)} ±{effect.high - effect.gain:.2%}"

    table = Table(box=box.SIMPLE_HEAD, caption="Simulated. Gains per person, with 95% intervals.")
    table.add_column()
    for heading in ("page views", "stay time"):
        table.add_column(heading, justify="right", no_wrap=True)
    for comparisons in questions.values():
        for comparison in comparisons:
            table.add_row(str(comparison), cell(comparison.page_views), cell(comparison.stay))
        table.add_section()
    return table

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slaterank.config import load_params
from slaterank.evaluation import verdicts
from slaterank.evaluation.rivals import trees
from slaterank.evaluation.rivals.recipe import Recipe
from slaterank.evaluation.rivals.table import Table
from slaterank.evaluation.rivals.tallies import MICROS_PER_HOUR, Clock, Keys, Tally
from slaterank.evaluation.rivals.trees import USUAL, Trees
from slaterank.evaluation.standings import standings
from slaterank.metrics import auc, selection_score
from slaterank.pipeline.stages import Stage

ROWS = np.arange(4000)
CLICKS = (ROWS % 4 == 0).astype(float)
NOISE = np.random.default_rng(3).random(len(ROWS))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 6), st.integers(0, 3)), min_size=1))
def test_a_tally_sums_what_was_known_before_each_row(rows):
    key, hour, delay = np.array(rows).T
    clock = Clock(hour * MICROS_PER_HOUR, (hour + delay) * MICROS_PER_HOUR)
    values = np.arange(1.0, len(rows) + 1)
    keys = Keys(key[:, None], clock)
    tally = Tally.of(keys, clock.after((hour + delay) * MICROS_PER_HOUR), values > 0)
    known = (key[:, None] == key) & (hour + delay < hour[:, None])
    for found, seen in (
        (tally, known),
        (tally.within(2), known & (hour + delay >= hour[:, None] - 2)),
    ):
        expected = np.where(key < 0, np.nan, seen @ values)
        np.testing.assert_allclose(keys.by_row(found.sum(values)), expected)


def test_the_number_of_threads_does_not_change_the_trees(built_project):
    table = Table.load(built_project, load_params(built_project.params_file))
    both = [Trees(table, Recipe(table).matrix(), 0, threads) for threads in (1, 2)]
    at = table.labelled(0, "test")[0]
    one, two = (each.predict(each.fit(USUAL | {"rounds": 5}), at) for each in both)
    np.testing.assert_array_equal(one, two)


def test_no_feature_of_a_row_knows_its_own_outcome_or_a_later_one(built_project):
    table = Table.load(built_project, load_params(built_project.params_file))
    before, shown = Recipe(table).matrix().values, table.logged["shown"]
    cut = shown[table.labelled(0, "test")[0]].min()
    table.logged["outcome 0"][shown >= cut] = 1
    after = Recipe(table).matrix().values
    np.testing.assert_allclose(after[shown <= cut], before[shown <= cut], atol=1e-6)
    assert not np.allclose(after[shown > cut], before[shown > cut], equal_nan=True)


@pytest.mark.slow
def test_every_rival_is_on_the_page_and_a_sample_is_owned_up_to(make_project, tmp_path):
    draw, rows = np.random.default_rng(0), np.arange(12_000)
    logs = pd.DataFrame({"slate_id": rows // 4, "user_id": rows // 4 % 300, "item_id": rows % 37})
    logs = logs.assign(shown_at=1_700_000_000 + rows // 4 * 60, position=rows % 4)
    logs = logs.assign(price=draw.random(len(rows)), noise=draw.random(len(rows)))
    logs["clicked"] = (draw.random(len(rows)) < 0.6 - logs.price / 2).astype(int)
    logs["<old>"] = (logs.clicked + draw.normal(size=len(rows))).where(rows % 8 < 4)
    logs.to_csv(tmp_path / "logs.csv", index=False)
    project = make_project(
        until="evaluate",
        data={"impressions": str(tmp_path / "logs.csv"), "columns": {"scores": ["<old>"]}},
        features={"candidate": {"noise": "number", "price": "number"}},
        tasks={"click": {"column": "clicked", "kind": "binary"}},
    )
    found = pd.read_parquet(project.stage("rivals") / "click.parquet")
    assert list(found)[1:] == [
        "LightGBM",
        "your <old>",
        "the logged order",
        "the user's rate × the item's",
        "the best single column, price",
    ]
    clicks = pd.read_parquet(project.impressions).label_click[found.row].to_numpy()
    assert min(auc(clicks, found[name].to_numpy()) for name in found.columns[[1, -1]]) > 0.64
    page = (project.reports / "report.html").read_text(encoding="utf-8")
    assert "LightGBM" in page.partition("At a glance")[2].partition("</tr>")[0]
    assert "The model loses to your &lt;old&gt;" in page

    params = load_params(project.params_file)
    tune = params.tune.model_copy(update={"rival_rows": 6000, "rival_trials": 2})
    for stage in Stage.RIVALS, Stage.EVALUATE:
        stage.run(project, params.model_copy(update={"tune": tune}))
    assert "which favours the model" in (project.reports / "report.html").read_text("utf-8")
    assert len(pd.read_parquet(project.stage("rivals") / "click.parquet")) < 0.7 * len(found)


@pytest.mark.parametrize(
    ("model", "rival", "share", "tone"),
    [
        (NOISE + CLICKS / 2, NOISE + CLICKS / 4, 1, "good"),
        (NOISE + CLICKS / 2, NOISE + CLICKS / 4, 0.5, "unsure"),
        (NOISE + CLICKS / 4, NOISE + CLICKS / 2, 1, "bad"),
        (NOISE + CLICKS / 4, NOISE[::-1] + CLICKS / 4, 1, "unsure"),
        (NOISE + CLICKS / 4, NOISE + CLICKS / 2 + ROWS // 4, 1, "watch"),
        (NOISE + CLICKS, np.where(ROWS < 40, NOISE, np.nan), 1, "unsure"),
    ],
)
def test_a_lead_over_a_rival_rests_on_paired_intervals(tmp_path, model, rival, share, tone):
    pq.write_table(pa.table({"row": ROWS[::-1], "it": rival[::-1]}), tmp_path / "rivals")
    rows = {"row": ROWS, "label": CLICKS, "model": model, "user": ROWS // 8, "slate": ROWS // 4}
    standing = standings(rows, tmp_path / "rivals", binary=True, ordered=True)["it"]
    assert verdicts.against("click", "it", standing, share).tone == tone


def test_selection_sees_the_order_within_slates():
    clicks, slates = np.array([1, 1, 0, 1, 0, 0]), np.array([0, 0, 0, 1, 1, 1])
    by_user, within = np.array([4, 5, 6, 1, 2, 3]), np.array([3, 2, 1, 6, 5, 4])
    assert selection_score(clicks, by_user, slates) == pytest.approx((auc(clicks, by_user) + 0) / 2)
    assert selection_score(clicks, within, slates) == pytest.approx((auc(clicks, within) + 1) / 2)
    assert selection_score(clicks, within, np.arange(6)) == pytest.approx(auc(clicks, within))


@pytest.mark.parametrize(
    ("rows", "busy", "threads"),
    [
        (100, [0, 0, 0, 0], 1),
        (10**7, [0, 0, 0, 0], 4),
        (10**7, [95, 90, 5, 0], 2),
        (10**7, [100] * 4, 1),
    ],
)
def test_trees_take_only_idle_cores_and_one_for_few_rows(monkeypatch, rows, busy, threads):
    monkeypatch.setattr(trees.psutil, "cpu_percent", lambda *_, **__: busy)
    monkeypatch.setattr(trees, "cpu_count", lambda: 4)
    assert trees._useful_threads(rows) == threads

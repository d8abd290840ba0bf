import json
import re
from dataclasses import replace
from datetime import UTC, datetime
from html.parser import HTMLParser

import numpy as np
import pytest
from rich.console import Console

from slaterank.config import parse_params
from slaterank.evaluation.drift import Drift, Shift
from slaterank.evaluation.effects import Effect
from slaterank.evaluation.exposure import Exposure
from slaterank.evaluation.intervals import Interval
from slaterank.evaluation.pages import charts
from slaterank.evaluation.pages.checks import write_checks_page
from slaterank.evaluation.pages.report import Report, findings, write_report
from slaterank.evaluation.pages.study import write_study
from slaterank.evaluation.records import Arm, Rivals, Sensitivity, SlateDiagnosis
from slaterank.evaluation.scores import Segment, TaskScores
from slaterank.evaluation.worth import Worth
from slaterank.ingest.checks.records import Check, DataSummary, Example, Note, SplitSummary
from slaterank.metrics import calibration
from slaterank.training.records import Epoch, Trial

HOSTILE = '"><script src="x">$\\frac$ 新</script>'
NOW = datetime(2025, 1, 1, tzinfo=UTC)


class Page(HTMLParser):
    """A page's text. Reading one fails if it has a script or refers to anything outside it."""

    def __init__(self, html):
        super().__init__()
        self.text = ""
        self.feed(str(html))
        assert not re.search(r"url\([^#]|@import", html)

    def handle_starttag(self, tag, attributes):
        assert tag != "script"
        links = [value for name, value in attributes if name.endswith(("href", "src"))]
        assert all(link.startswith(("#", "data:")) for link in links)

    def handle_data(self, data):
        self.text += data


def text_of(path):
    return Page(path.read_text(encoding="utf-8")).text


def task_scores(main, model, plain):
    shared = {"calibration": 1.0, "ece": 0.01, "rows": 100}
    bins = calibration(np.array([0, 1]), np.array([0.2, 0.7]))
    segments = [Segment("New users", 0, np.nan, np.nan)]
    both = {main: model} | shared, {main: plain} | shared
    return TaskScores(main, *both, segments, bins, *map(near, (model, abs(model - plain), 1)))


def near(value):
    return Interval(value, value - 0.01, value + 0.01)


@pytest.fixture
def report():
    split = SplitSummary(100, 10, NOW, NOW, {"click": None})
    splits = dict.fromkeys(("train", "valid", "test"), split)
    collapsed = np.ones((20, 4), np.float32)
    return Report(
        params=parse_params(
            {"data": {"reader": "news"}, "tasks": {"click": {"column": "c", "kind": "binary"}}}
        ),
        summary=DataSummary(300, 30, 5, 9, 10, splits, [Note(2, HOSTILE)]),
        checks=[Check(HOSTILE, HOSTILE, passed=True)],
        tasks={"click": task_scores("auc", 0.75, 0.6)},
        rivals=Rivals(1, 80, 0),
        networks=2,
        curve=[Epoch(1, 0.5, 0.6, 0.7, 1.0)],
        trials=[Trial(0, "complete", 0.7, {"dim": 8}, 1.0, 3), Trial(1, "fail", None, {}, 1.0, 0)],
        settings={"learning_rate": 0.00123456},
        diagnosis=SlateDiagnosis(
            collapsed, collapsed, Sensitivity(0.7, 0.72, 0.69, 0.02, near(0.03))
        ),
        exposure={"item": Exposure(np.array([1, 1]), np.array([0, 2]))},
        drift=Drift(NOW, [Shift(HOSTILE, "user", HOSTILE, "1", "2", near(0.3))]),
        worth=[Worth(HOSTILE, "item", near(0.03))],
    )


def test_the_report_keeps_users_text_as_text_and_says_that_it_is_simulated(report, tmp_path):
    write_report(report, tmp_path / "report.html")
    text = text_of(tmp_path / "report.html")
    assert text.count(HOSTILE) == 7
    for expected in ("Simulated data", "Slate sensitivity", "0.001235", "Gini by item: 0.5000"):
        assert expected in text


def test_the_report_leaves_out_what_a_project_does_not_have(report, tmp_path):
    tasks = {"click": {"column": "stars", "kind": "graded"}}
    bare = replace(
        report,
        params=parse_params({"data": {"impressions": "log.csv"}, "tasks": tasks}),
        tasks={"click": task_scores("mae", 0.7, 0.9)},
        trials=[],
        diagnosis=None,
        drift=Drift(NOW, []),
    )
    write_report(bare, tmp_path / "report.html")
    text = text_of(tmp_path / "report.html")
    assert "No tuning" in text
    assert "validation score" in text
    assert not re.search("Simulated|Slate sensitivity|AUC|by category|nan", text)


def test_findings_cover_tasks_calibration_slates_and_drift(report):
    tones = [finding.tone for finding in findings(report)]
    assert tones == ["unsure", "good", "good", "good", "watch"]  # first, that it has no LightGBM


def test_a_failed_check_is_shown_at_a_glance(report, tmp_path):
    failed = Check("is a number", "price", False, 3, "Three prices were set aside.")
    write_report(replace(report, checks=[failed]), tmp_path / "report.html")
    assert failed.problem in text_of(tmp_path / "report.html").partition("Accuracy")[0]


def test_a_score_without_any_weight_is_a_problem(report):
    params = parse_params(
        {
            "data": {"reader": "news"},
            "tasks": {"click": {"column": "c", "kind": "binary", "score_weight": 0}},
        }
    )
    assert {f.subject: f.tone for f in findings(replace(report, params=params))}["Score"] == "bad"


def test_a_chart_keeps_text_as_text_and_is_the_same_each_time():
    def draw():
        return charts.intervals({HOSTILE: Effect(0.01, 0.0, 0.02)}, "$5 to $6")

    assert HOSTILE in Page(draw()).text
    assert "$5 to $6" in Page(draw()).text
    assert draw() == draw()


def test_the_checks_page_shows_examples_of_each_failure(tmp_path):
    failed = Check("is a number", "price", False, 1200, HOSTILE, [Example("a.csv", 1234, HOSTILE)])
    write_checks_page([Check("is given", "user", True), failed], tmp_path / "checks.html")
    text = text_of(tmp_path / "checks.html")
    assert text.count(HOSTILE) == 2
    for expected in ("1 of 2 checks failed", "1,200 failed", "a.csv1,234"):
        assert expected in text


def arm(method, backbone, click, watch, shuffled=False, weight=None, seconds=10):
    test, seeds = {"click": click, "watch": watch}, len(click)
    return Arm(method, backbone, "sum", shuffled, weight, {}, test, [seconds] * seeds, [3] * seeds)


KINDS = {"click": "binary", "watch": "regression"}


def test_a_study_pairs_each_arm_with_the_baseline_of_its_backbone(tmp_path):
    arms = [
        arm("baseline", "fm", [0.6, 0.6], [30, 30]),
        arm("sar", "ncf", [0.76, 0.85], [19, 19], shuffled=True),
        arm("sar", "ncf", [0.76, 0.86], [19, 19], weight=0.0),
        arm("sar", "ncf", [0.77, 0.89], [19, 19], seconds=15),
        arm("baseline", "ncf", [0.75, 0.85], [20, 20]),
    ]
    table = write_study(arms, KINDS, tmp_path, simulated=True)
    results = json.loads((tmp_path / "study.json").read_bytes())["results"]
    _, control, _, sar, baseline = results
    margin = 12.7062 * 0.01 / 0.8
    click = [sar["gains"]["click"][key] for key in ("low", "gain", "high")]
    assert click == pytest.approx([0.0375 - margin, 0.0375, 0.0375 + margin], abs=1e-5)
    assert (sar["gains"]["watch"]["gain"], sar["cost"], baseline["gains"]) == (0.05, 1.5, {})
    assert control["real_slate_gains"]["click"]["gain"] == pytest.approx(0.025 / 0.805)
    text = text_of(tmp_path / "study.html")
    for expected in ("Simulated data", "Does the slate matter?", "sar, sum, λ=0", "+3.75%"):
        assert expected in text
    console = Console(record=True, width=80)
    console.print(table)
    assert re.search(r"ncf: sar, sum +0\.8300 +\+3\.75%", console.export_text())


def test_a_study_of_one_seed_without_a_baseline_gives_means_only(tmp_path):
    write_study([arm("sar", "ncf", [0.77], [19])], KINDS, tmp_path)
    text = text_of(tmp_path / "study.html")
    assert "0.7700" in text
    assert not re.search("Simulated|nan|Does the slate", text)

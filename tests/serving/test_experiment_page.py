import math

from slaterank.evaluation.effects import Effect
from slaterank.evaluation.pages.writing import write_page
from slaterank.ranking.arms import Experiment, Period
from slaterank.serving.experiments.page import _lines
from slaterank.serving.experiments.readout import Readout, Result, Stage


def test_a_task_that_waits_for_its_outcomes_says_so_in_text_and_on_the_page(tmp_path):
    arms = {"control": None, "treatment": "b", "features": "b", "interleaved": False}
    experiment = Experiment(id="a", task="buy", periods=[Period(0, 0.5)], **arms)
    results = [
        Result("click", 1.0, 1.5, Effect(0.5, 0.25, 0.75), 1, False),
        Result("buy", math.nan, math.nan, Effect(math.nan), 1, False),
    ]
    readout = Readout(experiment, [Stage(0.5, [200, 200], True, [0.1, 0.1], results)], 0)
    write_page(
        "experiment.html", page := tmp_path / "page.html", title="", readout=readout, service=[]
    )
    assert [line for line in _lines(readout, []) if "within" in line] == [
        "  buy: no slate is older than its `within` yet"
    ]
    assert page.read_text().count("No slate is older than") == 1

"""Simulated visitors, against the real service."""

import json
import re
import shutil

import numpy as np
import pytest
from tests.planted import chance, offered
from tests.sites import Site

from slaterank.config import load_params
from slaterank.folder import Project
from slaterank.pipeline.stages import Stage
from slaterank.ranking.model import SavedModel
from slaterank.serving.releases import Releases
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.export import export

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(planted, tmp_path_factory, ten_ports):
    site = Site(planted, tmp_path_factory.mktemp("trials"), ten_ports())
    with site.project.params_file.open("a") as params:
        params.write("\nserve: {workers: 1, deadline_ms: 500, drain_seconds: 0}\n")
    site.start()
    yield site
    site.stop()


def build(site, slope):
    """The trained model, with its logits multiplied. Return its version."""
    project = Project(site.project.root)
    model, params = Checkpoint.load(project.checkpoint), load_params(project.params_file)
    model.heads.slope.mul_(slope)
    shutil.rmtree(project.saved_model)
    export(model, None, params.as_schema, project.saved_model)
    Stage.PACKAGE.run(project, params)
    return SavedModel.load(project.saved_model).version


def visits(site, users, seed=0):
    """Each user sees five of thirty, and clicks as the shop has it. Return their versions."""
    rng, slates, versions = np.random.default_rng(seed), [], {}
    for user in users:
        items, sent = offered(rng, 30)
        ids, candidate = [f"i{item}" for item in items], {n: v.tolist() for n, v in sent.items()}
        answer = site.rank(user_id=f"v{user}", item_ids=ids, candidate=candidate, top_k=5)
        clicks = dict(zip(ids, (rng.random(30) < chance(items, sent)).tolist(), strict=True))
        shown = [
            {"item_id": i["item_id"], "outcomes": {"click": clicks[i["item_id"]]}}
            for i in answer["items"]
        ]
        keys = {
            "slate_id": answer["request_id"],
            "user_id": f"v{user}",
            "receipt": answer["receipt"],
        }
        slates.append(keys | {"items": shown})
        versions[user] = answer["model_version"]
    assert site.post({"slates": slates}, "slaterank_feedback").status == 200
    return versions


@pytest.mark.parametrize(
    "design",
    [[], pytest.param(["--interleave"], marks=pytest.mark.soak)],
    ids=["split", "interleaved"],
)
def test_the_model_beats_the_order_given(site, design):
    with site.traffic():
        site.output("experiment", "start", "--against-given", "--share=0.5", *design)
        assert "no data yet" in site.output("experiment", "report")
        for first in range(0, 1500, 500):  # arms are drawn afresh, so the verdict's time varies
            assert "given" in visits(site, range(first, first + 500), seed=first).values()
            if "more traffic" not in (text := site.output("experiment", "report")):
                break
        site.output("experiment", "stop")
    assert "The treatment wins on click" in text
    assert re.search(r"Arm control: [\d,]+ requests, 0 failed", text)
    assert "split as asked" in (site.project.reports / "experiment.html").read_text()
    assert set(visits(site, range(20)).values()) == {Releases(site.project).live.version}


@pytest.mark.soak
def test_arms_hold_through_growth_and_a_restart_and_a_winner_is_promoted(site):
    old, new = Releases(site.project).live.version, build(site, 1.01)

    def treated():
        return {user for user, version in visits(site, range(150)).items() if version == new}

    with site.traffic():
        site.output("deploy", "--share", "0.2")
        few = treated()
        assert "neither arm changes" in site.output("deploy")
        assert "experiment is running" in site.refusal("rollback")
        site.output("deploy", "--share", "0.6")
        many = treated()
    assert 10 < len(few) < 60 < len(many) < 120
    assert few < many
    site.restart()
    assert treated() == many
    assert "Period 2, share 60.0%" in site.output("experiment", "report")

    site.output("forget", "v1", "v2")
    assert sum(json.loads(_report(site))["readout"]["stages"][0]["users"]) == 150 - 2
    with site.traffic():
        site.output("experiment", "stop", "--promote")
    assert (len(treated()), Releases(site.project).previous.version) == (150, old)


def _report(site):
    site.output("experiment", "report")
    return (site.project.reports / "experiment.json").read_text()


def test_the_guard_stops_a_release_that_ranks_upside_down(site):
    live, broken = Releases(site.project).live.version, build(site, -1)
    site.output("deploy", "--share", "0.5", "--force")
    assert set(visits(site, range(1000, 1400)).values()) == {live, broken}
    site.wait_until(lambda: Releases(site.project).read().running.halted)
    assert "traffic: `click` changed by -" in site.output("status")
    assert set(visits(site, range(30)).values()) == {live}
    site.output("experiment", "stop")
    assert "was stopped" in site.refusal("deploy")


@pytest.mark.soak
def test_it_stops_one_that_fails_requests_which_the_control_answers(site):
    build(site, float("nan"))
    assert "gives no full answer" in site.refusal("deploy", "--share", "0.5", "--force")
    site.output("rollback")  # to the one with a re-ranker, which the next lacks
    live, _ = Releases(site.project).live.version, build(site, 1.02)
    site.output("deploy", "--share", "0.5", "--force")
    answers = {site.rank(user_id=f"v{user}", slate_size=3)["model_version"] for user in range(80)}
    site.wait_until(lambda: Releases(site.project).read().running.halted)
    assert answers == {live}
    assert "it failed" in site.output("status")

"""Test slates, asked of the real service, score as they did offline."""

import json
import random

import pandas as pd
import pytest
from tests.sites import Site

from slaterank.config import load_params
from slaterank.pipeline.stages import Stage

pytestmark = pytest.mark.slow


def as_sent(rows, side):
    cells = rows.filter(like=f"{side}_").to_json(
        orient="records", date_format="iso", double_precision=15
    )
    return json.loads(cells)


@pytest.mark.parametrize("engine", ["duckdb", pytest.param("spark", marks=pytest.mark.soak)])
def test_slates_score_as_offline_alone_and_among_500_others(
    shop, make_shop, engine, tmp_path, ten_ports
):
    trained = shop if engine == "duckdb" else make_shop(**{"features.engine": engine})
    site = Site(trained, tmp_path, ten_ports())
    logs = site.project.root / "shown.parquet"
    shown = pd.read_parquet(logs)
    shown[shown.split != "test"].to_parquet(logs)
    with site.project.params_file.open("a") as params:
        params.write("\nserve: {workers: 1, deadline_ms: 500}\n")
    for stage in (Stage.INGEST, Stage.FEATURES):
        stage.run(site.project, load_params(site.project.params_file))
    offline = pd.read_parquet(trained.reports / "predictions.parquet").set_index(
        ["slate_id", "item_id"]
    )
    draw = random.Random(0)
    site.start()
    try:
        for slate_id, slate in shown[shown.split == "test"].groupby("slate_id"):
            [who] = json.loads(slate[["user_id", "session_id"]][:1].to_json(orient="records"))
            asked = who | {"time": int(slate.shown_at.iloc[0]), "top_k": 600}
            asked["context"] = as_sent(slate[:1], "context")[0]
            own = list(zip(slate.item_id, as_sent(slate, "candidate"), strict=True))
            others = [(f"i{n}", draw.choice(own)[1]) for n in draw.sample(range(600), 500)]
            for offered in (own, own + others):
                lists = {name: [cells[name] for _, cells in offered] for name in own[0][1]}
                answer = site.post(
                    asked | {"item_ids": [i for i, _ in offered], "candidate": lists}
                )
                served = {i["item_id"]: i["predictions"] for i in answer.json()["items"]}
                for item in slate.item_id:
                    expected = {
                        task: offline[f"{task}_pred"][slate_id, item] for task in served[item]
                    }
                    assert served[item] == pytest.approx(expected, rel=1e-5, abs=1e-5)
    finally:
        site.stop()

"""What Great Expectations lets through, and what it says of the rest."""

import pytest

WATCH = {"tasks.watch": {"column": "watch_s", "kind": "regression", "given": "click"}}


def expect(name, column, **arguments):
    return {"expect": name, "column": column, "arguments": arguments}


def test_a_sound_log_passes(logs, csv, shop):
    own = [expect("expect_column_values_to_be_in_set", "device", value_set=["phone", "desk"])]
    settings = {"features.context": {"device": "category"}, "data.expectations": own}
    checks = logs.ingest(csv(**shop), **WATCH, **settings).validate()
    assert all(check["passed"] for check in checks)
    assert {"the test split has both classes of click", "outcomes of click are 0 or 1"} < {
        check["name"] for check in checks
    }
    assert "value_set" in (logs.project.reports / "checks.html").read_text()


def test_a_log_too_small_names_the_empty_splits(logs, csv):
    problem = logs.refusal(csv(clicked=[0, 1]))
    assert "leaves the `train` split empty" in problem
    assert "leaves the `valid` split empty" in problem


def test_a_split_with_one_class_is_named(logs, csv, shop):
    shop["clicked"][-120:] = [0] * 120
    [problem] = logs.refusal(csv(**shop)).splitlines()
    assert problem.startswith("logs.csv, column `clicked`: the `test` split has one class")


def test_an_outcome_listed_as_a_feature_is_named(logs, csv, shop):
    problem = logs.refusal(csv(**shop), **WATCH, **{"features.context": {"watch_s": "number"}})
    assert "column `watch_s`: it is the outcome of `tasks.watch`, so it gives away" in problem


@pytest.mark.parametrize("side", ["context", "user", "item"])
def test_a_feature_that_gives_away_the_label_is_named(logs, csv, shop, side):
    problem = logs.refusal(csv(**shop), **{f"features.{side}": {"watch_s": "number"}})
    assert "logs.csv, column `watch_s`" in problem
    assert f"remove it from `features.{side}`" in problem


@pytest.mark.parametrize("kind", ["number", "category"])
def test_a_leak_is_found_in_slates_of_one_item(logs, csv, shop, kind):
    shop |= {"slate_id": range(1200), "exit": [3 - click for click in shop["clicked"]]}
    problem = logs.refusal(csv(**shop), **{"features.context": {"exit": kind}})
    assert "column `exit`: it gives away the label of `tasks.click`" in problem


def test_a_strong_attribute_that_never_changes_is_no_leak(logs, csv, shop):
    shop["clicked"] = shop["odd"] = [int(item[1:]) % 2 for item in shop["item_id"]]
    checks = logs.ingest(csv(**shop), **{"features.item": {"odd": "number"}}).validate()
    assert all(check["passed"] for check in checks)


def test_a_table_that_matches_no_id_is_named(logs, csv, shop):
    logs.write("users.csv", "user_id,age\n0,30\n")
    settings = {"data.users": "users.csv", "features.user": {"age": "number"}}
    problem = logs.refusal(csv(**shop), **settings)
    assert "users.csv, column `age`: no impression has a value" in problem


def test_the_users_own_expectations_fail_all_at_once(logs, csv, shop):
    shop["watch_s"][10] = shop["watch_s"][700] = 999
    logs.write("users.csv", "user_id,age\nu0,30\n\nu1,\n")
    own = [
        expect("column_values_to_be_between", "watch_s", max_value=100),
        expect("column_values_to_be_between", "watch_s", max_value=100, mostly=0.9),
        expect("column_values_to_not_be_null", "age") | {"table": "users"},
        expect("column_mean_to_be_between", "clicked", min_value=0.9),
        expect("column_values_to_be_between", "shown_at", min_value="2020-01-01"),
        expect("column_values_to_be_nice", "device"),
        expect("column_values_to_be_between", "watch_s", most=3),
        expect("column_mean_to_be_between", "device", min_value=3),
    ]
    problem = logs.refusal(csv(**shop), **{"data.expectations": own, "data.users": "users.csv"})
    starts = [
        "logs.csv, column `watch_s`, rows 12, 702: '999.0' breaks `column_values_to_be_between`",
        "users.csv, column `age`, row 4: an empty cell breaks",
        "The impressions, column `clicked`: `column_mean_to_be_between` found 0.",
        "params.yaml: `data.expectations.5` cannot run",
        "params.yaml: `data.expectations.6` cannot run",
        "The impressions, column `device`: `column_mean_to_be_between` found an error",
        "See reports/checks.html",
    ]
    lines = problem.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


@pytest.mark.parametrize("side", ["context", "user", "item"])
def test_features_may_be_named_like_words_of_sql(logs, csv, shop, side):
    names = ["order", "since", "user", "rows", "feature", "logged", "hidden", "listed", "visit"]
    logs.write("items.csv", "item_id,size\ni1,3\n")
    features = {"item": {"size": "number"}}
    features[side] = features.get(side, {}) | dict.fromkeys(names, "category")
    own = shop["device"] if side == "context" else [id_[-1] for id_ in shop[f"{side}_id"]]
    values = [f"{v}{row // 600}" for row, v in enumerate(own)]
    text = csv(**shop, **dict.fromkeys(names, values))
    checks = logs.ingest(text, features=features, **{"data.items": "items.csv"}).validate()
    assert {check["column"] for check in checks if check["passed"]} > set(names)


def test_a_graded_task_with_too_many_levels_says_what_to_set(logs, csv, shop):
    graded = {"tasks.stars": {"column": "watch_s", "kind": "graded"}}
    assert "tasks.stars.kind to regression" in logs.refusal(csv(**shop), **graded)

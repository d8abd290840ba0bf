import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from slaterank.errors import SlaterankError
from slaterank.project.presets import parse_setting, preset_text, read_params, replace_keys

PRESETS = ["news", "movielens", "metarank"]


def comments(text):
    return [line.partition("#")[2] for line in text.splitlines() if "#" in line]


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_has_every_section_that_dvc_reads(name):
    text = preset_text(name)
    assert list(YAML().load(text)) == ["data", "features", "tasks", "split", "model", "tune"]
    assert read_params(text).data.reader == name


@pytest.mark.parametrize("name", PRESETS)
def test_replacing_keys_keeps_the_comments_and_the_other_keys(name):
    text = preset_text(name)
    edited = replace_keys(text, {"tune.trials": 77, "serve.workers": 3})
    before, after = read_params(text), read_params(edited)
    assert (after.tune.trials, after.serve.workers) == (77, 3)
    assert (after.data, after.model, after.tasks) == (before.data, before.model, before.tasks)
    assert comments(edited) == comments(text)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.sampled_from(["007", "null", "yes", "*.csv", "a: b", "# a", "a\n\n b", "${a}"])
    | st.text(st.characters(exclude_categories=["C", "Zl", "Zp"]))
)
def test_text_stays_text(path):
    edited = replace_keys(preset_text("news"), {"data.impressions": path})
    assert read_params(edited).data.impressions == path


def test_a_setting_is_split_at_its_first_equals_sign():
    assert parse_setting("model.hidden=[8, 4]") == ("model.hidden", [8, 4])
    assert parse_setting("data.impressions=day=1/a.csv") == ("data.impressions", "day=1/a.csv")


def test_a_value_has_no_keys():
    with pytest.raises(SlaterankError, match="`seed` is a value"):
        replace_keys(preset_text("news"), {"model.seed.more": 1})

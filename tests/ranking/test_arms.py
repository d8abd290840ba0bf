from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slaterank.ranking.arms import Arm, Experiment, Period, team_draft
from slaterank.ranking.receipts import Placer

TRIED = Experiment(
    id="a",
    control="x",
    treatment="y",
    features="y",
    task="click",
    interleaved=False,
    periods=[Period(10, 0.1), Period(20, 0.3)],
)


def treated(experiment, now):
    return {n for n in range(100_000) if experiment.assign(f"u{n}", now)[1] == Arm.TREATMENT}


def test_users_keep_their_arm_as_the_share_grows_and_each_experiment_draws_afresh():
    first, later, other = (
        treated(TRIED, 15),
        treated(TRIED, 25),
        treated(replace(TRIED, id="b"), 25),
    )
    assert first < later
    assert [len(first), len(later), len(later & other)] == pytest.approx(
        [10_000, 30_000, 9_000], rel=0.04
    )
    assert TRIED.assign("u", 5) is replace(TRIED, halted="why").assign("u", 25) is None


@settings(derandomize=True, database=None)
@given(st.permutations(range(8)), st.permutations(range(8)), st.integers(0, 8), st.randoms())
def test_a_draft_is_fair_and_keeps_each_order(control, treatment, size, draw):
    orders = {Placer.CONTROL: control[:size], Placer.TREATMENT: treatment[:size]}
    drafted = list(team_draft(*orders.values(), draw.random))
    assert sorted(item for item, _ in drafted) == sorted({*control[:size], *treatment[:size]})
    picks = Counter(team for _, team in drafted)
    assert picks[Placer.CONTROL] == picks[Placer.TREATMENT]
    for team, order in orders.items():
        own = [item for item, placer in drafted if placer == team]
        assert own == sorted(own, key=order.index)

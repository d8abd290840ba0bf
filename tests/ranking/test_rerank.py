from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from slaterank.config.model import Rerank
from slaterank.ranking.rerank import Reranker


def falling(count):
    return np.linspace(1, 0.5, count, dtype=np.float32)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    categories=st.lists(st.sampled_from(["a", "b", "c", None]), min_size=1, max_size=50),
    size=st.integers(1, 12),
    cap=st.none() | st.integers(1, 3),
)
def test_proposals_keep_the_cap_and_the_first_is_the_plain_top(categories, size, cap):
    def fits(slate):
        counts = Counter(categories[n] for n in slate if categories[n])
        return cap is None or max(counts.values(), default=0) <= cap

    top = []
    for candidate in range(len(categories)):
        if len(top) < size and fits([*top, candidate]):
            top.append(candidate)
    slates = Reranker(None, Rerank()).propose(falling(len(categories)), categories, size, cap)
    assert slates[0].tolist() == top
    assert all(len(set(slate)) == len(top) and fits(slate) for slate in slates.tolist())


def test_the_evaluators_favourite_is_chosen():
    categories = [*"aaaaaaabcd"]

    def variety(states, logits, slates):
        return [np.array([len({categories[n] for n in slate}) for slate in slates])]

    reranker = Reranker(variety, Rerank())
    chosen = reranker.choose(
        None, None, np.zeros(10), reranker.propose(falling(10), categories, 3, None)
    )
    assert len({categories[n] for n in chosen}) == 3

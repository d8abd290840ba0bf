"""Bodies at the edges of what the service takes, for Hypothesis."""

from datetime import UTC, datetime

from hypothesis import strategies as st

IDS = (
    st.sampled_from(["u1", "u2", "s1", "s1/u1", "s1/u2", "007", "x" * 1000, "'; --", "<b>", "\\N"])
    | st.integers()
    | st.text(min_size=1, max_size=4)
)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from(
    [0, 5, 1e30, -1e30, 1e39, 1.8e12, 5e-324]
)
TIMES = st.none() | st.datetimes(
    datetime(1970, 1, 1), datetime(2026, 1, 1), timezones=st.just(UTC)
).map(datetime.isoformat)
OUTCOMES = st.fixed_dictionaries(
    {}, optional={"click": st.sampled_from([0, 1, 1, True, None]), "watch": st.none() | NUMBERS}
)
VALUES = st.none() | st.booleans() | NUMBERS | st.text(max_size=5) | st.just("y" * 7000)
CONTEXTS = st.fixed_dictionaries({}, optional={"device": VALUES, "daypart": VALUES})
ITEMS = st.lists(st.fixed_dictionaries({"item_id": IDS, "outcomes": OUTCOMES}), max_size=4)
FULL = OUTCOMES.map(lambda outcomes: [{"item_id": n, "outcomes": outcomes} for n in range(2000)])
KEYS = {"slate_id": IDS, "user_id": IDS, "time": TIMES}
SLATES = st.fixed_dictionaries(KEYS | {"items": ITEMS | ITEMS | FULL, "context": CONTEXTS})
EVENTS = st.fixed_dictionaries(KEYS | {"item_id": IDS, "outcomes": OUTCOMES})
POSTS = st.fixed_dictionaries(
    {"slates": st.lists(SLATES, max_size=2), "events": st.lists(EVENTS, max_size=3)}
)
REQUESTS = st.fixed_dictionaries(
    {"user_id": IDS},
    optional={
        "item_ids": st.lists(IDS, max_size=5),
        "context": CONTEXTS,
        **dict.fromkeys(("top_k", "slate_size", "max_per_category"), st.integers(-1)),
    },
)

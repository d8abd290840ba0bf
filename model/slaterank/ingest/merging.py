"""The one rule that merges reports: rows of the logs, events and feedback.

A report is a row with the columns of an impression, and `_shows`, which is false for an outcome
that came alone, and `_sent`, which is true for feedback. Its `shown_at` is its own time, and its
`known_at` the time from which it counts. The results depend on neither order nor repeats.
"""

from collections.abc import Callable

from slaterank import columns
from slaterank.config.duration import seconds
from slaterank.config.limits import MAX_CONTEXT_CHARACTERS, MAX_SLATE_ITEMS
from slaterank.config.schema import Schema
from slaterank.database import identifier

UNPLACED = 32_767  # the position, in a history, of an outcome that came before its slate

HISTORY_ORDER = "user_id, since, position, item_id, slate_id, known_at"

_KEYS = "user_id, slate_id, item_id"


def impressions(schema: Schema, reports: str, scores: list[str]) -> str:
    """SQL for the impressions that were shown, each with the highest value of each outcome.

    A slate was shown at its earliest time. Logged positions stand unless the feedback places the
    whole slate. `_fits` is false for what feedback has added past the limits of a slate.
    """
    context = [identifier(feature.column) for feature in schema.attributes["context"]]
    own = [columns.WEIGHT, *scores, *(identifier(f.column) for f in schema.attributes["candidate"])]
    labels = [
        f"max({columns.label(name)})"
        + (f" FILTER (shown_at <= _start + to_seconds({seconds(t.within)}))" if t.within else "")
        + f" AS {columns.label(name)}"
        for name, t in schema.tasks.items()
    ]
    start = "min(shown_at) FILTER (_shows) OVER (PARTITION BY user_id, slate_id) AS _start"
    timed = f"(SELECT *, {start} FROM {reports})" if schema.delayed else reports
    size = " + ".join(["1", *(f"coalesce(len({name}::VARCHAR), 0)" for name in context)])
    return f"""
        WITH _impressions AS (
            SELECT {_KEYS}, min(shown_at) FILTER (_shows) AS _first, min(split) AS split,
                min(position) FILTER (NOT _sent) AS _place,
                min(position) FILTER (_sent) AS _sent_place,
                bool_or(_shows AND NOT _sent) AS _logged,
                {", ".join([*(f"max({name}) AS {name}" for name in own), *labels])}
            FROM {timed} GROUP BY {_KEYS} HAVING bool_or(_shows)
        ), _slates AS (
            SELECT user_id, slate_id, {"".join(f"min({name}) AS {name}, " for name in context)}
                least(min(shown_at) FILTER (_shows), min(known_at)) AS shown_at,
                max(known_at) AS known_at, bool_or(_sent) AS _fed
            FROM {reports} GROUP BY user_id, slate_id
        ), _placed AS (
            SELECT * EXCLUDE (_place, _sent_place, _first), (row_number() OVER (
                PARTITION BY user_id, slate_id
                ORDER BY if(_all, _sent_place, _place), _sent_place, _first, item_id
            ) - 1)::INTEGER AS position
            FROM _impressions JOIN (
                SELECT user_id, slate_id, bool_and(_sent_place IS NOT NULL) AS _all
                FROM _impressions GROUP BY ALL
            ) USING (user_id, slate_id)
        )
        SELECT * EXCLUDE (_all, _room),
            position < {MAX_SLATE_ITEMS} AND (_logged OR position < _room) AS _fits
        FROM _placed JOIN (SELECT *, {MAX_CONTEXT_CHARACTERS} / ({size}) AS _room FROM _slates)
        USING (user_id, slate_id)
    """


def history(schema: Schema, reports: str, context: list[str]) -> str:
    """SQL for each impression as it stood at each `known_at` when it changed, and as it was before.

    All but its outcomes is as first reported, `since`. It is `listed` once a report has shown it,
    and `liked_at` is when a binary outcome was first positive. `_hidden` outcomes stay unknown.
    A visitor's history starts afresh in each `visit`, and takes no outcome after that has ended.
    """
    labels = [columns.label(task) for task in schema.tasks]
    binary = [columns.label(name) for name, task in schema.tasks.items() if task.kind == "binary"]
    liked = " OR ".join(f"{label} = 1" for label in binary) or "false"
    befores = {columns.before(task): columns.label(task) for task in schema.tasks}
    first = ["shown_at", "position", columns.WEIGHT, *map(columns.past, context)]
    changed = [f"{label} IS DISTINCT FROM {before}" for before, label in befores.items()]
    gap = f"to_minutes({schema.features.history.visit_minutes})"
    visitor = f"starts_with(user_id, '{columns.VISITOR}')"
    in_turn = "PARTITION BY user_id ORDER BY since"
    steps = f"""
        SELECT * RENAME (_shows AS listed) FROM (
            SELECT {_KEYS}, known_at, hidden, first(known_at) OVER own AS since,
                {", ".join(f"first({name}) OVER own AS {name}" for name in first)},
                {", ".join(f"max({name}) OVER own AS {name}" for name in ("_shows", *labels))},
                min(known_at) FILTER ({liked}) OVER own AS liked_at
            FROM _reports SEMI JOIN _repeated USING ({_KEYS})
            WINDOW own AS (
                PARTITION BY {_KEYS} ORDER BY known_at, NOT _shows, position, shown_at
                ROWS UNBOUNDED PRECEDING
            )
            QUALIFY known_at IS DISTINCT FROM lead(known_at) OVER own
        )"""
    return f"""
        WITH _reports AS NOT MATERIALIZED (
            SELECT {_KEYS}, shown_at, known_at, {columns.WEIGHT}, _shows, _hidden AS hidden,
                coalesce(position, {UNPLACED})::SMALLINT AS position,
                {"".join(f"{identifier(name)} AS {columns.past(name)}, " for name in context)}
                {", ".join(f"if(_hidden, NULL, {label}) AS {label}" for label in labels)}
            FROM {reports}
        ), _repeated AS (SELECT {_KEYS} FROM {reports} GROUP BY ALL HAVING count(*) > 1
        ), _states AS (
            SELECT {_KEYS}, known_at, hidden, known_at AS since, {", ".join([*first, *labels])},
                _shows AS listed, false AS was_listed,
                if({liked}, known_at, NULL) AS liked_at,
                {", ".join(f"NULL::DOUBLE AS {before}" for before in befores)}
            FROM _reports ANTI JOIN _repeated USING ({_KEYS})
            UNION ALL BY NAME
            SELECT *, lag(listed, 1, false) OVER own AS was_listed,
                {", ".join(f"lag({now}) OVER own AS {then}" for then, now in befores.items())}
            FROM ({steps}) WINDOW own AS (PARTITION BY {_KEYS} ORDER BY known_at)
            QUALIFY known_at = since OR listed <> was_listed OR {" OR ".join(changed)}
        ), _visits AS (
            SELECT user_id, since, visit,
                max(since) OVER (PARTITION BY user_id, visit) + {gap} AS _end
            FROM (
                SELECT *, count(*) FILTER (_begins) OVER ({in_turn}) AS visit FROM (
                    SELECT *, since > lag(since) OVER ({in_turn}) + {gap} AS _begins
                    FROM (SELECT DISTINCT user_id, since FROM _states WHERE {visitor})
                )
            )
        )
        SELECT * EXCLUDE (_end) REPLACE (coalesce(visit, 0)::INTEGER AS visit),
            coalesce(known_at < _end, true) AS remembered
        FROM _states LEFT JOIN _visits USING (user_id, since)
    """


def observable(schema: Schema, task: str, column: Callable[[str], str] = columns.label) -> str:
    """SQL for whether a row has passed every step of the funnel that leads to a task."""
    return " AND ".join(f"{column(step)} = 1" for step in schema.conditions(task)) or "true"

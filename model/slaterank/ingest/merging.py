"""The one rule that merges feedback with logged impressions, offline and live."""

from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.config.limits import MAX_CONTEXT_CHARACTERS, MAX_SLATE_ITEMS
from slaterank.config.schema import Schema
from slaterank.database import identifier


def merged(schema: Schema, logged: str, feedback: str, *, capped: bool = True) -> str:
    """SQL for the impressions of the relation `logged` once `feedback` is taken in.

    The result depends on neither the order nor the repeats of feedback rows, nor on whether
    `logged` already holds some of them. An impression keeps the highest value of each outcome.
    A slate was shown at its earliest time and is known at its latest. Logged positions stand
    unless the feedback places the whole slate. If `capped`, a slate ends at its limits.
    """
    context = [identifier(feature.column) for feature in schema.attributes["context"]]
    outcomes = [columns.label(task) for task in schema.tasks]
    own = [columns.WEIGHT, *(identifier(f.column) for f in schema.attributes["candidate"])]
    observed = [
        f"CASE WHEN {observable(schema, name)} THEN {label} END AS {label}"
        for label, name in zip(outcomes, schema.tasks, strict=True)
    ]
    size = " + ".join(["1", *(f"coalesce(len({name}::VARCHAR), 0)" for name in context)])
    room = f"least({MAX_SLATE_ITEMS}, {MAX_CONTEXT_CHARACTERS} / ({size}))" if capped else "'inf'"
    return f"""
        WITH _reports AS NOT MATERIALIZED (
            SELECT * FROM {logged} SEMI JOIN {feedback} USING (user_id, slate_id)
            UNION ALL BY NAME
            SELECT * RENAME (position AS _sent), NULL::VARCHAR AS split FROM {feedback}
        ), _impressions AS (
            SELECT user_id, slate_id, item_id, min(position) AS _logged, min(_sent) AS _sent,
                min(shown_at) AS _first, min(split) AS split,
                {", ".join(f"max({label}) AS {label}" for label in (*own, *outcomes))}
            FROM _reports GROUP BY user_id, slate_id, item_id
        ), _placed AS (
            SELECT * EXCLUDE (_all), (row_number() OVER (
                PARTITION BY user_id, slate_id
                ORDER BY CASE WHEN _all THEN _sent ELSE _logged END, _sent, _first, item_id
            ) - 1)::INTEGER AS position
            FROM (
                SELECT *, bool_and(_sent IS NOT NULL) OVER (PARTITION BY user_id, slate_id) AS _all
                FROM _impressions
            )
        ), _slates AS (
            SELECT *, {room}::DOUBLE AS _room FROM (
                SELECT user_id, slate_id, {"".join(f"min({name}) AS {name}, " for name in context)}
                    min(shown_at) AS shown_at, max(known_at) AS known_at
                FROM _reports GROUP BY user_id, slate_id
            )
        )
        SELECT slate_id, user_id, item_id, position, shown_at, known_at, split,
            {", ".join([*context, *own, *observed])}
        FROM _placed JOIN _slates USING (user_id, slate_id) WHERE position < _room
        UNION ALL BY NAME
        SELECT * FROM {logged} ANTI JOIN {feedback} USING (user_id, slate_id)
    """


def observable(schema: Schema, task: str) -> str:
    """SQL for whether a row has passed every step of the funnel that leads to a task."""
    return " AND ".join(f"{columns.label(step)} = 1" for step in schema.conditions(task)) or "true"


def separate_slates(db: DuckDBPyConnection, logged: str, feedback: str) -> None:
    """Feedback has been acknowledged and cannot be corrected, so a slate of it whose id another
    user also has is not an error: it gets its user's id as a suffix, until it is its own."""
    rename = f"""
        UPDATE {feedback} SET slate_id = {feedback}.slate_id || '/' || user_id FROM (
            SELECT slate_id, arg_min(user_id, (sent, user_id)) AS _owner FROM (
                SELECT slate_id, user_id, false AS sent
                FROM {logged} SEMI JOIN {feedback} USING (slate_id)
                UNION ALL SELECT slate_id, user_id, true FROM {feedback}
            ) GROUP BY slate_id
        ) owners WHERE owners.slate_id = {feedback}.slate_id AND user_id <> _owner
    """
    while db.execute(rename).fetchall()[0][0]:
        pass

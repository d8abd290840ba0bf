"""Which impression each event belongs to, and why one belongs to none."""

from slaterank import columns
from slaterank.config.duration import seconds
from slaterank.config.schema import Task
from slaterank.ingest.files.source import Rule, Source
from slaterank.ingest.impressions import happened_at
from slaterank.ingest.raw_tables import Intake
from slaterank.ingest.visitors import VISIT

LONGEST_WAIT = "30d"  # for an event with no slate, unless a task waits longer
NEARER = 100  # times: a page may well be shown again just after a click on it
FEWEST_LOST = 10  # so few stop nothing, unless they are all
UNSHOWN = "their impression is not logged"
REASONS = {  # the first that holds; each with whether it counts against `data.max_lost`
    "they name no item": ("item_id IS NULL", "true"),
    "they name neither a slate, nor a user and a time": (
        "slate_id IS NULL AND (user_id IS NULL OR known_at IS NULL)",
        "true",
    ),
    f"{UNSHOWN}: their slate has no such item": ("slate_id IN (SELECT slate_id FROM rows)", "true"),
    f"{UNSHOWN}: they lie before or after all the logs": (
        "known_at NOT BETWEEN (SELECT min(shown_at) FROM rows)"
        " AND (SELECT max(shown_at) + INTERVAL 1 HOUR FROM rows)",
        "false",
    ),
    f"{UNSHOWN}: no slate has their id": ("slate_id IS NOT NULL", "true"),
    f"{UNSHOWN}: their item was not lately shown to their user": ("true", "_first"),
}


def attach_events(intake: Intake, tasks: dict[str, Task]) -> None:
    """Replace `events` by reports of these tasks' outcomes, and give `rows` a 0 for binary ones.

    An event counts from its own time, and not before its showing. One whose impression is not
    logged goes into the table `strays`. It also enters its user's history, if it has a time.
    """
    db, labels = intake.db, [columns.label(name) for name in tasks]
    filled = f"coalesce({', '.join([*labels, 'NULL'])}) IS NOT NULL"
    blank = db.execute(f"DELETE FROM events WHERE NOT ({filled})").fetchall()[0][0]
    intake.findings.note(blank, "events were left out because they have no amount")
    db.execute("""UPDATE events SET slate_id = part FROM (
            SELECT e.rowid AS _id, part FROM events e ASOF JOIN reused r
            ON e.slate_id = r.slate_id AND known_at + INTERVAL 1 MINUTE >= since
        ) WHERE events.rowid = _id;
        CREATE OR REPLACE TABLE events AS
        SELECT e.* REPLACE (coalesce(r.user_id, e.user_id) AS user_id), r.shown_at FROM events e
        LEFT JOIN (
            SELECT slate_id, item_id, min(user_id) AS user_id, min(shown_at) AS shown_at
            FROM rows SEMI JOIN events USING (slate_id, item_id) GROUP BY ALL
        ) r USING (slate_id, item_id)""")
    for owner in columns.USER, VISIT:
        _join_last_showing(intake, owner)
    first = columns.label(next(iter(intake.params.tasks)))
    cases = " ".join(f"WHEN {holds} THEN {n}" for n, (holds, _) in enumerate(REASONS.values()))
    db.execute(f"""
        CREATE TABLE strays AS SELECT _file, _row, slate_id, item_id, CASE {cases} END AS _reason,
            {f"{first} IS NOT NULL" if first in labels else "false"} AS _first
        FROM events WHERE shown_at IS NULL;
        CREATE TABLE all_events AS SELECT count(*) AS size FROM events;
        CREATE OR REPLACE TABLE events AS SELECT *, known_at AS shown_at FROM (
            SELECT coalesce(slate_id, user_id || '@' || epoch_us(known_at)) AS slate_id, user_id,
                {", ".join(["item_id", *labels])}, greatest(known_at, shown_at) AS known_at
            FROM events
        ) WHERE user_id IS NOT NULL AND item_id IS NOT NULL AND known_at IS NOT NULL""")
    for name, task in intake.params.tasks.items():
        if name not in tasks:
            db.execute(f"ALTER TABLE events ADD {columns.label(name)} DOUBLE")
        elif task.kind == "binary":
            db.execute(f"UPDATE rows SET {columns.label(name)} = 0")


def no_events(intake: Intake) -> None:
    kept = ", ".join(map(columns.label, intake.params.tasks))
    intake.db.execute(f"""CREATE TABLE events AS
        SELECT slate_id, user_id, item_id, known_at, shown_at, {kept} FROM rows LIMIT 0""")


def add_logged_times(intake: Intake) -> None:
    """Move the outcomes that `rows` has as times into `events`."""
    for name in intake.params.tasks:
        if (at := happened_at(name)) in intake.db.table("rows").columns:
            intake.db.execute(f"""INSERT INTO events BY NAME
                SELECT slate_id, user_id, item_id, 1 AS {columns.label(name)},
                    greatest({at}, shown_at) AS known_at, greatest({at}, shown_at) AS shown_at
                FROM rows WHERE {at} IS NOT NULL;
                ALTER TABLE rows DROP {at}""")


def account_for_strays(intake: Intake, events: Source) -> None:
    """Count them by their reasons, and stop if they are too many. Feedback may have their slate."""
    db, limit = intake.db, intake.params.data.max_lost
    db.execute("""DELETE FROM strays
        WHERE (slate_id, item_id) IN (SELECT (slate_id, item_id) FROM feedback WHERE _shows)""")
    rules = []
    for number, (reason, (_, counts)) in enumerate(REASONS.items()):
        own = f"_reason = {number}"
        intake.findings.note(events.count(own, "strays"), f"events label nothing, because {reason}")
        trouble = (
            f"is among events that label nothing, because {reason}; check the events' columns and "
            f"ids, or raise `data.max_lost` from {limit} if that is as it should be"
        )
        shown = "concat_ws(' in ', item_id, slate_id)"
        rules.append(Rule("few events are lost", "", shown, f"{own} AND {counts}", trouble))
    lost = events.count(" OR ".join(rule.broken for rule in rules), "strays")
    [(size,)] = db.sql("FROM all_events").fetchall()
    if lost > limit * size and lost >= min(FEWEST_LOST, size):
        events.check(rules, "strays")
        intake.findings.stop_if_failed()


def _join_last_showing(intake: Intake, owner: str) -> None:
    """An event with no slate belongs to the last showing of its item to its owner. If one follows
    it at once, and is far `NEARER` than that, the event's clock was behind."""
    params, skew = intake.params, seconds(intake.params.data.clock_skew)
    waits = [LONGEST_WAIT, *filter(None, (task.within for task in params.tasks.values()))]
    same = f"e.{owner} = {{0}}.{owner} AND e.item_id = {{0}}.item_id"
    intake.db.execute(f"""
        WITH loose AS (
            SELECT rowid AS _id, {owner}, item_id, epoch(known_at) AS t FROM events
            WHERE slate_id IS NULL AND {owner} IS NOT NULL AND known_at IS NOT NULL
        ), showings AS (
            SELECT {owner}, item_id, epoch(shown_at) AS t,
                min({{'slate': slate_id, 'user': user_id, 'at': shown_at}}) AS showing
            FROM rows SEMI JOIN loose USING ({owner}, item_id) GROUP BY ALL
        )
        UPDATE events SET slate_id = showing.slate, user_id = showing.user, shown_at = showing.at
        FROM (
            SELECT _id, CASE
                WHEN later.t - e.t <= least({skew}, (e.t - earlier.t) / {NEARER}) THEN later.showing
                WHEN e.t - earlier.t <= {max(map(seconds, waits))} THEN earlier.showing
            END AS showing FROM loose e
            ASOF LEFT JOIN showings earlier ON {same.format("earlier")} AND e.t >= earlier.t
            ASOF LEFT JOIN showings later ON {same.format("later")} AND e.t < later.t
        ) WHERE events.rowid = _id AND showing IS NOT NULL""")

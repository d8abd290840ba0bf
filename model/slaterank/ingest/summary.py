"""The counts that the report gives of the data."""

from slaterank import columns
from slaterank.ingest.checks.records import DataSummary, SplitSummary
from slaterank.ingest.merging import observable
from slaterank.ingest.raw_tables import Intake


def summarise(intake: Intake) -> DataSummary:
    db, tasks = intake.db, intake.params.tasks
    [(impressions, slates, users, items, longest)] = db.sql("""
        SELECT count(*), count(*) FILTER (position = 0), count(DISTINCT user_id),
        count(DISTINCT item_id), max(position) + 1 FROM impressions""").fetchall()
    means = ", ".join(f"round(favg({columns.label(task)}), 6)" for task in tasks)
    rows = db.sql(f"""SELECT split, count(*), count(DISTINCT hash(slate_id)),
        min(shown_at), max(shown_at), [{means}] FROM impressions GROUP BY split""").fetchall()
    found = {
        split: SplitSummary(size, shown, first, last, dict(zip(tasks, outcomes, strict=True)))
        for split, size, shown, first, last, outcomes in rows
    }
    _note_changes(intake, impressions)
    splits = {split: found[split] for split in columns.SPLITS if split in found}
    return DataSummary(impressions, slates, users, items, longest, splits, intake.findings.notes)


def _note_changes(intake: Intake, impressions: int) -> None:
    def count(rows: str) -> int:
        return int(intake.db.sql(f"SELECT count(*) FROM {rows}").fetchall()[0][0])

    note, logged = intake.findings.note, count("merged WHERE _logged")
    note(
        count("reports WHERE _shows AND NOT _sent") - logged,
        "repeated impressions were counted once",
    )
    alone = "reports ANTI JOIN (FROM history WHERE listed) USING (user_id, slate_id, item_id)"
    posted = count(f"{alone} WHERE _sent")
    note(posted, "events of the feedback label nothing, because their impression is not logged")
    repeats = "SELECT DISTINCT user_id, slate_id, item_id FROM reports WHERE NOT _shows"
    merged = count("reports WHERE NOT _shows") - count(f"({repeats})")
    note(merged, "events were merged with another event of their impression")
    visits = count(f"impressions WHERE starts_with(user_id, '{columns.VISITOR}')")
    note(visits, "impressions have no user, and are those of visitors")
    note(impressions - logged, "impressions came from the feedback log")
    for name, task in intake.params.tasks.items():
        label = columns.label(name)
        expected = observable(intake.params, name)
        unobserved = count(f"impressions WHERE {expected} AND {label} IS NULL")
        note(unobserved, f"impressions have no outcome for `{name}`, which skips them")
        if task.within:
            late = f"""merged SEMI JOIN (FROM reports WHERE {label} <> 0)
                USING (user_id, slate_id, item_id) WHERE coalesce({label}, 0) = 0"""
            note(count(late), f"outcomes of `{name}` label nothing: they came after its `within`")
        if task.given and not intake.params.tasks[task.given].within:
            stray = count(f"merged WHERE {columns.label(task.given)} = 0 AND {label} <> 0")
            note(stray, f"outcomes of `{name}` were logged without `{task.given}`")

"""How evenly first places are spread, as logged and as the model would give them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from duckdb import DuckDBPyConnection

from slaterank.config.schema import Feature
from slaterank.database import identifier, scan
from slaterank.features.kinds import KINDS
from slaterank.metrics import Array, gini


@dataclass(frozen=True)
class Exposure:
    """First places for each item, or each category, that the test slates hold."""

    logged: Array
    model: Array

    @property
    def ginis(self) -> tuple[float, float]:
        return gini(self.logged), gini(self.model)


def measure_exposure(
    db: DuckDBPyConnection, predicted: Path, items: Path, category: Feature | None
) -> dict[str, Exposure]:
    """By "item" and, if there is one, by "category". Of a list of categories the first counts."""
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE first_places AS
        WITH shown AS NOT MATERIALIZED (FROM {scan(predicted)}), top AS (
            SELECT arg_min(item_id, position) AS logged,
                arg_max(item_id, (score, hash(slate_id, item_id))) AS model
            FROM shown GROUP BY slate_id
        )
        SELECT item_id, logged, model FROM (SELECT DISTINCT item_id FROM shown)
        LEFT JOIN (SELECT logged AS item_id, count(*) AS logged FROM top GROUP BY 1) USING (item_id)
        LEFT JOIN (SELECT model AS item_id, count(*) AS model FROM top GROUP BY 1) USING (item_id)
    """)
    keys = {"item": "item_id"}
    if category:
        keys["category"] = KINDS[category.kind].members(identifier(category.column)) + "[1]"

    def by(key: str) -> Exposure:
        counts = db.sql(f"""
            SELECT coalesce(sum(logged), 0), coalesce(sum(model), 0) FROM first_places LEFT JOIN (
                SELECT item_id, arg_max({key}, event_timestamp) AS key
                FROM {scan(items)} GROUP BY item_id
            ) USING (item_id) GROUP BY key
        """).to_arrow_table()
        return Exposure(*(np.sort(column.cast("int64").to_numpy()) for column in counts.columns))

    return {name: by(key) for name, key in keys.items()}

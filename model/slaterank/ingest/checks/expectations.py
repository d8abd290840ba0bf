"""The Great Expectations suites: those that the schema implies, and the user's own."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import great_expectations as gx
import pandas as pd
import pyarrow.parquet as pq
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context.types import base as context_types
from great_expectations.exceptions.exceptions import GreatExpectationsError
from great_expectations.expectations.expectation import Expectation as Test
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from slaterank import columns
from slaterank.config import Params
from slaterank.config.data import Expectation
from slaterank.config.limits import MAX_OUTCOME, MAX_SLATE_ITEMS
from slaterank.ingest.checks.problems import EXAMPLES, Findings
from slaterank.ingest.checks.records import Check
from slaterank.ingest.checks.whole_log import Fact

BATCH_ROWS = 1_000_000


class Judge:
    """Great Expectations in memory: it writes no file and contacts nothing."""

    def __init__(self) -> None:
        config = context_types.DataContextConfig(
            store_backend_defaults=context_types.InMemoryStoreBackendDefaults(
                init_temp_docs_sites=False
            ),
            progress_bars=context_types.ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        )
        context = gx.get_context(project_config=config, mode="ephemeral")
        asset = context.data_sources.add_pandas("logs").add_dataframe_asset("rows")
        self._frames = asset.add_batch_definition_whole_dataframe("whole")

    def __call__(
        self, frame: pd.DataFrame, suite: Sequence[Test]
    ) -> list[ExpectationValidationResult]:
        batch = self._frames.get_batch({"dataframe": frame})
        return [batch.validate(expectation, result_format="SUMMARY") for expectation in suite]


def check_facts(judge: Judge, facts: Sequence[Fact]) -> Iterator[Check]:
    frame = pd.DataFrame({str(n): [fact.value] for n, fact in enumerate(facts)})
    suite = [_between(str(n), fact.least, fact.most) for n, fact in enumerate(facts)]
    for fact, result in zip(facts, judge(frame, suite), strict=True):
        failed = not result.success
        yield Check(
            fact.name, fact.column, not failed, int(failed), fact.problem * failed, stops=fact.stops
        )


def check_rows(judge: Judge, impressions: Path, params: Params) -> Iterator[Check]:
    """Every row that training will see, those of the feedback log included, a batch at a time."""
    places = _between(columns.POSITION, 0, MAX_SLATE_ITEMS - 1)
    timed = _expect("column_values_to_not_be_null", column=columns.SHOWN_AT)
    suite = {
        ("slates are within the limit", columns.POSITION): places,
        ("every slate has a time", params.data.columns.time): timed,
    }
    for name, task in params.tasks.items():
        label = columns.label(name)
        if task.kind == "binary":
            test = _expect("column_values_to_be_in_set", column=label, value_set=[0, 1])
            suite[f"outcomes of {name} are 0 or 1", task.column] = test
        else:
            test = _between(label, -MAX_OUTCOME, MAX_OUTCOME)
            suite[f"outcomes of {name} are within ±{MAX_OUTCOME}", task.column] = test
    read = [columns.SLATE, columns.POSITION, columns.SHOWN_AT, *map(columns.label, params.tasks)]
    failures = dict.fromkeys(suite, 0)
    first: dict[tuple[str, str], str] = {}
    for batch in pq.ParquetFile(impressions).iter_batches(BATCH_ROWS, columns=read):
        results = judge(batch.select(read[1:]).to_pandas(), list(suite.values()))
        for key, result in zip(suite, results, strict=True):
            failures[key] += result.result["unexpected_count"]
            for row in result.result["partial_unexpected_index_list"][:1]:
                first.setdefault(key, batch[columns.SLATE][row].as_py())
    for (name, column), count in failures.items():
        problem = (
            f"Column `{column}`: {count:,} impressions break the rule "
            f"that {name}, first in slate {first.get((name, column))!r}; correct them or the task."
        )
        yield Check(name, column, not count, count, problem * bool(count))


def check_own(judge: Judge, findings: Findings, key: str, own: Expectation, cells: Path) -> None:
    """`cells` has the whole column, since a mean or uniqueness cannot be judged in pieces."""
    kind = own.expect.removeprefix("expect_")
    name = f"{kind.replace('_', ' ')} {own.arguments or ''}".strip()
    try:
        frame = pq.read_table(cells, columns=["value"]).rename_columns([own.column]).to_pandas()
        [result] = judge(frame, [_build(kind, own, frame[own.column].dtype.kind == "M")])
    except (GreatExpectationsError, ValueError, TypeError) as error:
        reason = " ".join(str(error.__cause__ or error).split())
        return findings.refuse(name, own.column, f"params.yaml: `{key}` cannot run: {reason}.")
    remedy = f"correct the data or `{key}`"
    if result.success:
        findings.checks.append(Check(name, own.column, passed=True))
    elif rows := result.result.get("partial_unexpected_index_list"):
        table = pq.read_table(cells, read_dictionary=["file"]).take(rows[:EXAMPLES])
        examples = [
            findings.example(findings.root / r["file"], r["row"], r["value"])
            for r in table.to_pylist()
        ]
        failures, trouble = result.result["unexpected_count"], f"breaks `{kind}`; {remedy}"
        findings.refuse_rows(name, own.column, trouble, failures, examples)
    else:
        seen = result.result.get("observed_value") if result.result else _exception(result)
        problem = f"The {own.table}, column `{own.column}`: `{kind}` found {seen!s:.200}; {remedy}."
        findings.refuse(name, own.column, problem)
    return None


def _build(kind: str, own: Expectation, of_times: bool) -> Test:
    arguments: dict[str, object] = {**own.arguments, "column": own.column}
    for bound in ("min_value", "max_value"):
        if of_times and isinstance(time := arguments.get(bound), str):
            arguments[bound] = pd.to_datetime(time, utc=True).tz_localize(None).to_pydatetime()
    return _expect(kind, **arguments)


def _between(column: str, least: float | None, most: float | None) -> Test:
    return _expect("column_values_to_be_between", column=column, min_value=least, max_value=most)


def _expect(kind: str, /, **arguments: object) -> Test:
    return ExpectationConfiguration(type=f"expect_{kind}", kwargs=arguments).to_domain_obj()


def _exception(result: ExpectationValidationResult) -> str:
    reports = [info for info in result.exception_info.values() if isinstance(info, dict)]
    return f"an error ({reports[0]['exception_message']})" if reports else "an error"

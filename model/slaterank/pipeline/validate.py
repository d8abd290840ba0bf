"""`validate`: Great Expectations gates what `ingest` wrote."""

import sys

from slaterank.config import Params
from slaterank.database import connect
from slaterank.evaluation.pages.checks import failures_on_page, write_checks_page
from slaterank.evaluation.pages.writing import write_json
from slaterank.features.kinds import KINDS
from slaterank.folder import Project
from slaterank.ingest.checks.expectations import Judge, check_facts, check_own, check_rows
from slaterank.ingest.checks.own_columns import cells_path, key_of
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.checks.whole_log import measure


def run(project: Project, params: Params) -> None:
    judge, findings = Judge(), Findings(project.home.root)
    with connect(project.state / "scratch") as db:
        findings.checks += check_facts(judge, measure(db, project, params, KINDS))
    findings.checks += check_rows(judge, project.impressions, params)
    for number, own in enumerate(params.data.expectations):
        check_own(judge, findings, key_of(number), own, cells_path(project, number))
    with failures_on_page(project):
        findings.stop_if_failed()
    for check in findings.checks:
        if not check.passed:
            print(check.problem, file=sys.stderr)
    write_json(project.stage("validate") / "checks.json", findings.checks)
    write_checks_page(findings.checks, project.reports / "checks.html")

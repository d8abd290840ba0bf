"""The `rivals` stage: what the report holds the model against. No model depends on it."""

from slaterank.config import Params
from slaterank.evaluation.rivals.contest import write_rivals
from slaterank.evaluation.rivals.table import Table
from slaterank.folder import Project


def run(project: Project, params: Params) -> None:
    write_rivals(Table.load(project, params), project.stage("rivals"))

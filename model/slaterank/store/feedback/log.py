"""The durable log of feedback.

A report's number is the microsecond at which it arrived, or the next that is free. Numbers so keep
rising when the log is moved or restored, and "applied through this number" stays true.
"""

import hashlib
import secrets
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from slaterank import columns
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.store.feedback.database import FORMAT, Database, Session, open_database
from slaterank.store.feedback.reports import Report

Numbered = tuple[int, Report]

PAGE = 2_000
INSERT = "INSERT INTO slaterank_reports VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"

_DECODE = msgspec.json.Decoder(Report).decode


class FeedbackLog:
    def __init__(self, project: Project, database: Database | None = None) -> None:
        self.database = database or open_database(project)
        self._owner, self._secret = project.home.root.resolve().name, ""

    def append(self, reports: Sequence[Report]) -> tuple[list[bool], int]:
        """Commit all or none. Return which were not there yet, and the log's last number.

        A report is known by what was sent, so a retry is a repeat. An event that names no user is
        given that of its slate, if that has come.
        """
        with self.database.session(writes=True) as sql:
            if not self._secret:
                self._secret = self._claim(sql)
            first = self._next_number(sql)
            _adopt(sql, reports)
            sql.many(INSERT, [stored(n, report) for n, report in enumerate(reports, first)])
            kept = {
                n for (n,) in sql("SELECT number FROM slaterank_reports WHERE number >= ?", first)
            }
        return [n in kept for n in range(first, first + len(reports))], first + len(reports) - 1

    def last_number(self) -> int:
        both = f"SELECT ({_LAST.format('reports')}), ({_LAST.format('erasures')})"
        return max((number or 0 for row in self._select(both) for number in row), default=0)

    def backlog(self, after: int) -> int:
        count = "SELECT count(*) FROM slaterank_reports WHERE number > ?"
        return sum(found for (found,) in self._select(count, after))

    def step(self, after: int, through: int) -> tuple[list[str], int]:
        """The users of the next page of reports, and the number that the page reaches."""
        found = self._select(_PAGE.format("user_id"), after, through)
        return [*{user for _, user in found}], found[-1][0] if len(found) == PAGE else through

    def news(
        self, after: Mapping[str, int], through: int, floor: int, limit: int | None = None
    ) -> list[Numbered] | None:
        """Each user's reports after a number, and the earlier ones of the same slates back to
        `floor`. None if there are over `limit`. The cost depends on nothing else in the log."""
        asked = ", ".join(["(?, CAST(? AS BIGINT))"] * len(after))
        named = f"""WITH asked (user_id, after) AS (VALUES {asked})
            SELECT DISTINCT r.slate_id, r.user_id FROM asked CROSS JOIN slaterank_reports r
            WHERE r.user_id = asked.user_id AND r.number > asked.after AND r.number <= ?"""
        values = [value for pair in after.items() for value in pair]
        found = self._of_slates(named, [*values, through], floor, through, limit) if after else []
        return None if limit and len(found) > limit else found

    def all_news(self, after: int, through: int, floor: int) -> list[Numbered]:
        """The same for everyone."""
        named = """SELECT DISTINCT slate_id, user_id FROM slaterank_reports
            WHERE number > ? AND number <= ?"""
        return self._of_slates(named, [after, through], floor, through, None)

    def pages(self, through: int) -> Iterator[list[tuple[int, str]]]:
        """Numbers and JSON. A reader holds up SQLite's writer, so it never stays long."""
        after = 0
        while page := self._select(_PAGE.format("body"), after, through):
            yield page
            after = page[-1][0]

    def trim(self, seconds: float, through: int) -> None:
        """Delete what arrived so long before the newest report, as far as `through`."""
        old = "SELECT number FROM slaterank_reports WHERE number <= ? AND number > ? ORDER BY 1"
        cut = min(through, self.last_number() - round(seconds * 1e6))
        while page := self._select(f"{old} LIMIT {PAGE}", cut, 0):
            with self.database.session(writes=True) as sql:
                sql("DELETE FROM slaterank_reports WHERE number <= ?", page[-1][0])

    def erase(self, users: Collection[str]) -> None:
        """Delete their reports, and keep keyed hashes of their ids with the time."""
        with self.database.session(writes=True) as sql:
            secret, number = self._claim(sql), self._next_number(sql)
            sql.many("DELETE FROM slaterank_reports WHERE user_id = ?", [[user] for user in users])
            sql.many(
                """INSERT INTO slaterank_erasures VALUES (?, ?)
                ON CONFLICT (hash) DO UPDATE SET number = excluded.number""",
                [(keyed_hash(secret, user), number) for user in users],
            )
        self.database.compact()

    def erasures(self, after: int = 0) -> tuple[str, dict[str, int]]:
        """The key of the hashes, and the time of each."""
        found = self._select("SELECT hash, number FROM slaterank_erasures WHERE number > ?", after)
        return self._select("SELECT secret FROM slaterank_log")[0][0] if found else "", dict(found)

    def _claim(self, sql: Session) -> str:
        """Projects are told apart by their folders' names, as in Redis. A file is its folder's."""
        row = FORMAT, self._owner, secrets.token_hex()
        sql("INSERT INTO slaterank_log VALUES (1, ?, ?, ?) ON CONFLICT DO NOTHING", *row)
        [(version, owner, secret)] = sql("SELECT format, owner, secret FROM slaterank_log")
        if version != FORMAT:
            raise SlaterankError(f"The feedback log has format {version}: upgrade slaterank.")
        if owner != self._owner and not hasattr(self.database, "path"):
            raise SlaterankError(
                f"This PostgreSQL database has the feedback of the project {owner!r}: "
                "give each project a database or a schema of its own."
            )
        return str(secret)

    def _next_number(self, sql: Session) -> int:
        [(last,)] = sql(_LAST.format("reports"))
        return max(time.time_ns() // 1000, int(last or 0) + 1)

    def _of_slates(
        self, named: str, values: list[object], floor: int, through: int, limit: int | None
    ) -> list[Numbered]:
        most = f"LIMIT {limit + 1}" if limit else ""
        query = f"""SELECT r.number, r.body
            FROM ({named} {most}) named CROSS JOIN slaterank_reports r
            WHERE r.slate_id = named.slate_id AND r.user_id = named.user_id
                AND r.number + 0 > ? AND r.number + 0 <= ? {most}"""
        return [
            (number, _DECODE(body))
            for number, body in sorted(self._select(query, *values, floor, through))
        ]

    def _select(self, query: str, *values: object) -> list[Any]:
        if not self.database.exists:
            return []
        with self.database.session() as sql:
            return sql(query, *values)


_LAST = "SELECT max(number) FROM slaterank_{}"
_PAGE = f"""SELECT number, {{}} FROM slaterank_reports WHERE number > ? AND number <= ?
    ORDER BY number LIMIT {PAGE}"""


def stored(number: int, report: Report) -> tuple[int, str, str, int, str]:
    body = msgspec.json.encode(report)
    digest = int.from_bytes(hashlib.blake2b(body, digest_size=8).digest(), signed=True)
    return number, report.slate_id, report.user_id, digest, body.decode()


def keyed_hash(secret: str, user: str) -> str:
    return hashlib.sha256(f"{secret}{user}".encode()).hexdigest()


def _adopt(sql: Session, reports: Sequence[Report]) -> None:
    owners = {report.slate_id: report.user_id for report in reports if report.shows}
    for report in reports:
        if not report.shows and report.user_id == columns.ONE_VISIT + report.slate_id:
            query = "SELECT min(user_id) FROM slaterank_reports WHERE slate_id = ?"
            owner = owners.get(report.slate_id) or sql(query, report.slate_id)[0][0]
            report.user_id = owner or report.user_id

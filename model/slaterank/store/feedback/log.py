"""The durable log of feedback.

A report's number is the microsecond at which it arrived, or the next that is free. Numbers so keep
rising when the log is moved or restored, and "applied through this number" stays true.
Ids are indexed by their hashes, which are short whatever the id, and safe to write into SQL.
"""

import hashlib
import secrets
import time
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, get_args

import msgspec

from slaterank import columns
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.store.erased import Erasures, keyed_hash
from slaterank.store.feedback.database import FORMAT, Database, PostgreSQL, Session, open_database
from slaterank.store.feedback.reports import News, Report, Subject

PAGE_REPORTS, PAGE_BYTES = 5_000, 4 << 20  # the most that is read at a time
INSERT = "INSERT INTO slaterank_reports VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"

_LAST = """SELECT coalesce(max(number), 0) FROM (SELECT max(number) AS number FROM slaterank_reports
    UNION ALL SELECT max(number) FROM slaterank_erasures) AS each_table"""
_DECODE = msgspec.json.Decoder(Report).decode


class Appended(NamedTuple):
    are_new: list[bool]
    before: int  # the log's last number before, and after
    through: int


class FeedbackLog:
    def __init__(self, project: Project, database: Database | None = None) -> None:
        self.database = database or open_database(project)
        self._owner, self._is_claimed = project.home.root.resolve().name, False

    def append(self, reports: Sequence[Report]) -> Appended:
        """Commit all or none. A report is known by what was sent, so a retry is a repeat."""
        with self.database.session(writes=True) as sql:
            if not self._is_claimed:
                self._claim(sql)
            [(before,)] = sql(_LAST)
            every, first = [*reports, *_adopt(sql, reports)], _following(before)
            sql.many(INSERT, [stored(n, report) for n, report in enumerate(every, first)])
            kept = {n for (n,) in sql(f"SELECT number FROM {_between(before)}")}
        self._is_claimed = True
        are_new = [number in kept for number in range(first, first + len(reports))]
        return Appended(are_new, before, max(kept, default=before))

    def last_number(self) -> int:
        return sum(number for (number,) in self._select(_LAST))

    def backlog(self, after: int) -> int:
        return sum(count for (count,) in self._select(f"SELECT count(*) FROM {_between(after)}"))

    def users(self, after: int, through: int) -> tuple[dict[str, int], int]:
        """The users of one page with the last number of each, and the number that it reaches."""
        page, reached = self._page("user_id", _between(after, through), through)
        return {user: number for number, _, user in page}, reached

    def news(self, after: int | Mapping[str, int], through: int, floor: int) -> News:
        """One page of the reports after a number: everyone's, or those of some users, each after
        their own. The cost depends on nothing else in the log, which is read back to `floor`."""
        if isinstance(after, int):
            source = _between(after, through)
        else:
            asked = _values((_key(user), number) for user, number in after.items())
            source = f"""{asked} CROSS JOIN slaterank_reports
                WHERE user_key = column1 AND number > column2 AND number <= {through}"""
        page, reached = self._page("slate_key, user_key", source, through)
        if not page:
            return News([], set(), reached)
        found = self._select(f"""SELECT number, body FROM {_of_slates({row[2:] for row in page})}
            AND number + 0 > {floor} AND number + 0 <= {reached}""")  # `+ 0` picks the other index
        reports = [(number, _DECODE(body)) for number, body in sorted(found)]
        return News(reports, {row[0] for row in page}, reached)

    def pages(self, through: int, after: int = 0) -> Iterator[list[tuple[int, str]]]:
        """Numbers and JSON. A reader holds up SQLite's writer, so it never stays long."""
        while after < through:
            _, reached = self._page("0", _between(after, through), through)
            if page := self._select(f"SELECT number, body FROM {_between(after, reached)}"):
                yield page
            after = reached

    def changes(
        self, subject: Subject, after: int, through: int
    ) -> Iterator[list[tuple[int, Report]]]:
        """In pages. All there ever were are found by their subject, and later ones by number."""
        source = f"slaterank_reports WHERE number + 0 <= {through} AND slate_key"
        source = f"{_between(after, through)} AND slate_key + 0" if after else source
        found = sorted(self._select(f"SELECT number, size FROM {source} = {_key(subject)}"))
        step = min(PAGE_REPORTS, max(1, PAGE_BYTES // max((size for _, size in found), default=1)))
        for start in range(0, len(found), step):
            numbers = ", ".join(str(number) for number, _ in found[start : start + step])
            page = self._select(
                f"SELECT number, body FROM slaterank_reports WHERE number IN ({numbers})"
            )
            yield [(n, report) for n, body in sorted(page) if not (report := _DECODE(body)).rows]

    def sample(self, after: int, every: int) -> tuple[list[tuple[int, int, Report]], int]:
        """Of one page, the reports of the slates whose key is a multiple of `every`: the number,
        that key and the report. And the number that the page reaches."""
        last = max(after, self.last_number())
        _, reached = self._page("0", _between(after, last), last)
        chosen = f"{_between(after, reached)} AND slate_key / {every} * {every} = slate_key"
        page = sorted(self._select(f"SELECT number, slate_key, body FROM {chosen}"))
        return [(number, key, _DECODE(body)) for number, key, body in page], reached

    def trim(self, seconds: float, through: int) -> None:
        """Delete what arrived so long before the newest report, as far as `through`. Changes of
        users and items stay, as they are still in force."""
        cut = min(through, self.last_number() - round(seconds * 1e6))
        past = f"AND slate_key NOT IN {tuple(map(_key, get_args(Subject)))}"
        while page := self._page("0", f"{_between(0, cut)} {past}", cut)[0]:
            with self.database.session(writes=True) as sql:
                sql(f"DELETE FROM {_between(0, page[-1][0])} {past}")

    def erase(self, users: Collection[str]) -> None:
        """Delete their reports, and keep keyed hashes of their ids with the time."""
        with self.database.session(writes=True) as sql:
            secret, number = self._claim(sql), _following(sql(_LAST)[0][0])
            delete = "DELETE FROM slaterank_reports WHERE user_key = ? AND user_id = ?"
            sql.many(delete, [(_key(user), user) for user in users])
            note = """INSERT INTO slaterank_erasures VALUES (?, ?)
                ON CONFLICT (hash) DO UPDATE SET number = excluded.number"""
            sql.many(note, [(keyed_hash(secret, user), number) for user in users])
        self.database.compact()

    def erasures(self, after: int = 0) -> Erasures:
        found = self._select(f"SELECT hash, number FROM slaterank_erasures WHERE number > {after}")
        secret = self._select("SELECT secret FROM slaterank_log")[0][0] if found else ""
        return Erasures(secret, dict(found))

    def _claim(self, sql: Session) -> str:
        """Projects are told apart by their folders' names, as in Redis. A file is its folder's."""
        row = FORMAT, self._owner, secrets.token_hex()
        sql("INSERT INTO slaterank_log VALUES (1, ?, ?, ?) ON CONFLICT DO NOTHING", *row)
        [(version, owner, secret)] = sql("SELECT format, owner, secret FROM slaterank_log")
        if version != FORMAT:
            raise SlaterankError(f"The feedback log has format {version}: upgrade slaterank.")
        if owner != self._owner and isinstance(self.database, PostgreSQL):
            raise SlaterankError(
                f"This PostgreSQL database has the feedback of the project {owner!r}: "
                "give each project a database or a schema of its own."
            )
        return str(secret)

    def _page(self, names: str, source: str, through: int) -> tuple[list[Any], int]:
        """The number, the size and `names` of the first reports, and the number they reach."""
        query = f"SELECT number, size, {names} FROM {source} ORDER BY number LIMIT {PAGE_REPORTS}"
        found = self._select(query)
        page = found[: max(1, bisect_right([*accumulate(row[1] for row in found)], PAGE_BYTES))]
        return page, through if len(page) == len(found) < PAGE_REPORTS else page[-1][0]

    def _select(self, query: str) -> list[Any]:
        return self.database.select(query) if self.database.exists else []


def stored(number: int, report: Report) -> tuple[object, ...]:
    body = msgspec.json.encode(report).decode()
    keys = _key(report.slate_id), _key(report.user_id), _key(body)
    return number, *keys, len(body), report.user_id, body


def _adopt(sql: Session, reports: Sequence[Report]) -> list[Report]:
    """An event that names no user is given that of its slate, and waits for the slate if need be.

    Return those that waited for one of these slates: they leave the log, to arrive anew.
    """
    owners = {r.slate_id: r.user_id for r in reports if r.shows and not _is_anonymous(r)}
    waited = []
    if owners:
        keys = [(_key(slate), _key(columns.ONE_VISIT + slate)) for slate in owners]
        found = sorted(sql(f"SELECT number, body FROM {_of_slates(keys)}"))
        waited = [(number, r) for number, body in found if not (r := _DECODE(body)).shows]
        sql.many("DELETE FROM slaterank_reports WHERE number = ?", [(n,) for n, _ in waited])
    for report in (*reports, *(report for _, report in waited)):
        if not report.shows and _is_anonymous(report):
            if report.slate_id not in owners:
                first = "SELECT user_id FROM slaterank_reports WHERE slate_key = ? LIMIT 1"
                [(owners[report.slate_id],)] = sql(first, _key(report.slate_id)) or [("",)]
            report.user_id = owners[report.slate_id] or report.user_id
    return [report for _, report in waited]


def _is_anonymous(report: Report) -> bool:
    return report.user_id == columns.ONE_VISIT + report.slate_id


def _following(number: int) -> int:
    return max(time.time_ns() // 1000, number + 1)


def _between(after: int, through: int = 1 << 62) -> str:
    return f"slaterank_reports WHERE number > {after} AND number <= {through}"


def _of_slates(keys: Iterable[tuple[int, int]]) -> str:
    return f"""{_values(keys)} CROSS JOIN slaterank_reports
        WHERE slate_key = column1 AND user_key = column2"""


def _values(pairs: Iterable[tuple[int, int]]) -> str:
    return f"(VALUES {', '.join(map(str, pairs))}) AS asked"


def _key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)

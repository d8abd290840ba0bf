"""Whose a row is: a user's, a visitor's session's, or nobody's."""

from slaterank import columns
from slaterank.database import literal
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading, read_id

VISIT = "_visit"  # the session's key, even of a row that has a user


def read_owners(
    source: Source, user: str | None, session: str | None, otherwise: str
) -> dict[str, Reading]:
    """The user or what stands for one, and the `VISIT`. Either column may be absent."""
    signed_in, visit = (
        read_id(source, name, required=False) if name in source.columns else Reading.none("VARCHAR")
        for name in (user, session)
    )
    visit = visit._replace(value=f"{literal(columns.SESSION)} || {visit.value}")
    owner = f"coalesce({signed_in.value}, {visit.value}, {otherwise})"
    return {columns.USER: signed_in._replace(value=owner), VISIT: visit}

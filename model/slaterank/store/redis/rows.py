"""A view's rows in Redis, in Feast's format, so that each model reads only rows that fit it.

Two releases share one Redis while one takes over from the other. So a row carries a tag of what
its features mean, and a row that is replaced by one that lacks some of them is kept for a day.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.timestamp_pb2 import Timestamp  # type: ignore[import-untyped]

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.features.kinds import category_of
from slaterank.store import feast_views, views
from slaterank.store.redis.feast_store import entity_key, hash_fields
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.values import field_name, reader, serialize

DISPLACED_SECONDS = 86_400
_MARK_BYTES = 4

Stored = Sequence[bytes | None]


class ViewRows:
    def __init__(self, schema: Schema, view: str) -> None:
        self.view, self.types = view, feast_views.view_types(schema)[view]
        *self._features, self._stamp = hash_fields(view, list(self.types))
        self._visit_s = 60 * schema.features.history.visit_minutes
        self._tagged = f"_tag:{view}".encode()
        self.fields = [*self._features, self._tagged]
        meanings = _meanings(schema)
        self.marks = {
            name: _mark(name, field_name(dtype), meanings.get(name))
            for name, dtype in self.types.items()
        }
        self._tag = b"".join(self.marks.values())
        self._readers = [(name, reader(dtype)) for name, dtype in self.types.items()]

    def read(self, key: bytes, stored: Stored, ask: Callable[..., Any]) -> dict[str, Any] | None:
        """The features, from the values of `fields`; None if Redis has none that fit."""
        if not _covers(stored[-1], self._tag):
            displaced = ask("GET", self._displaced(key))
            stored = list(map(_unpack(displaced).get, self.fields)) if displaced else [None]
        if not any(each is not None for each in stored) or not _covers(stored[-1], self._tag):
            return None
        return {name: read(raw) for (name, read), raw in zip(self._readers, stored, strict=False)}

    def write(self, redis: Keyspace, rows: pa.Table) -> None:
        """Store rows, one per key. History is always replaced, as a late click changes a row and
        not its stamp. A profile with a later stamp keeps its values, where they have our types."""
        if self.view in views.USER_VIEWS:
            rows = self._without_past_visits(rows)
        ids = rows[views.key(self.view)].to_pylist()
        keys = [entity_key(redis, views.key(self.view), entity) for entity in ids]
        micros = rows[columns.STAMP].cast(pa.int64()).to_pylist()
        values = [serialize(rows[name], dtype) for name, dtype in self.types.items()]
        values += [[self._tag] * len(rows), [_stamp(each) for each in micros]]

        pipeline = redis.client.pipeline(transaction=False)
        for key in keys:
            pipeline.execute_command("HMGET", key, self._tagged, self._stamp)
        doubtful = [
            key
            for key, new, (tag, stamp) in zip(keys, micros, pipeline.execute(), strict=True)
            if not _covers(self._tag, tag) or self._is_later(stamp, new)
        ]
        for key in doubtful:
            pipeline.hgetall(key)
        held = dict(zip(doubtful, pipeline.execute(), strict=True))

        pairs = [item for field in (*self.fields, self._stamp) for item in (field, b"")]
        for entity, key, new, row in zip(ids, keys, micros, zip(*values, strict=True), strict=True):
            pairs[1::2] = row
            if old := held.get(key):
                if not _covers(self._tag, old.get(self._tagged)):
                    pipeline.set(
                        self._displaced(key), msgspec.msgpack.encode(old), DISPLACED_SECONDS
                    )
                if self._is_later(stamp := old.get(self._stamp.encode()), new):
                    pairs[1::2] = [*self._kept(old, row), self._tag, stamp]
            pipeline.execute_command("HSET", key, *pairs)
            if self.view in views.USER_VIEWS and entity.startswith(columns.VISITOR):
                pipeline.expireat(key, new // 1_000_000 + self._visit_s)
        pipeline.execute()
        if self.view in views.ITEM_VIEWS:
            redis.announce(ids)

    def _without_past_visits(self, rows: pa.Table) -> pa.Table:
        ended = pc.less(
            rows[columns.STAMP].cast(pa.int64()), int(time.time() - self._visit_s) * 10**6
        )
        return rows.filter(
            pc.invert(pc.and_(ended, pc.starts_with(rows[columns.USER], columns.VISITOR)))
        )

    def _is_later(self, stamp: bytes | None, micros: int) -> bool:
        dated = self.view in views.PROFILE_VIEWS and stamp
        return bool(dated and Timestamp.FromString(stamp).ToMicroseconds() > micros)

    def _kept(self, old: dict[bytes, bytes], row: Stored) -> list[bytes | None]:
        return [
            old[field] if old.get(field) == b"" or read(old.get(field)) is not None else new
            for field, (_, read), new in zip(self._features, self._readers, row, strict=False)
        ]

    def _displaced(self, key: bytes) -> bytes:
        return f"displaced:{self.view}:".encode() + key


def marks(schema: Schema) -> dict[str, bytes]:
    """A digest of the name, type and meaning of each online feature, by its Feast reference."""
    every = [ViewRows(schema, view) for view in views.ONLINE_VIEWS]
    return {f"{rows.view}:{name}": mark for rows in every for name, mark in rows.marks.items()}


def lacking(held: Schema, wanted: Schema) -> list[str]:
    """The features of `wanted` that rows written for `held` do not have, or not in that sense."""
    return [ref for ref, _ in sorted(marks(wanted).items() - marks(held).items())]


def _meanings(schema: Schema) -> dict[str, object]:
    """What decides the value of a history feature, beside its name."""
    length = schema.features.history.recent_items
    feature = category_of(schema)
    category = feature and feature.column
    found: dict[str, object] = {
        columns.RECENT_ITEMS: length,
        columns.RECENT_CATEGORIES: (length, category),
    }
    for name, task in schema.tasks.items():
        meaning = task.kind, task.threshold, task.given
        found[columns.recent(name)] = length, meaning
        for side in ("user", "item"):
            found[columns.count(side, name)] = found[columns.rate(side, name)] = meaning
    return found


def _mark(*description: object) -> bytes:
    return hashlib.blake2b(msgspec.json.encode(description), digest_size=_MARK_BYTES).digest()


@cache
def _covers(tag: bytes | None, other: bytes | None) -> bool:
    """Whether `tag` has every mark of `other`. Rows of plain Feast, and of format 1, have none."""
    if tag is None or other is None:
        return True
    return all(other[at : at + _MARK_BYTES] in tag for at in range(0, len(other), _MARK_BYTES))


def _unpack(row: bytes) -> dict[bytes, bytes]:
    return msgspec.msgpack.decode(row, type=dict[bytes, bytes])


def _stamp(micros: int) -> bytes:
    seconds, rest = divmod(micros, 1_000_000)
    return bytes(Timestamp(seconds=seconds, nanos=rest * 1000).SerializeToString())

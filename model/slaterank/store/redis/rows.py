"""A view's rows in Redis, in Feast's format, so that each model reads only rows that fit it.

Two releases share one Redis while one takes over from the other. So a row carries a tag of what
its features mean, and a row that is replaced by one that lacks some of them is kept for a day.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from google.protobuf.timestamp_pb2 import Timestamp  # type: ignore[import-untyped]

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.features.counters import FADING
from slaterank.store import feast_views, views
from slaterank.store.redis.feast_store import entity_key, hash_fields
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.values import field_name, reader, serialize, writer

DISPLACED_SECONDS = 86_400
_MARK_BYTES = 4

Stored = Sequence[bytes | None]


# The cursor that is expected, when the row expires, and its fields and values, the cursor first.
_SWAP = """
if (redis.call('HGET', KEYS[1], ARGV[3]) or '') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], unpack(ARGV, 3))
if ARGV[2] ~= '0' then redis.call('PEXPIREAT', KEYS[1], ARGV[2]) end
return 1
"""


class Cursor(NamedTuple):
    """What a row of history holds: a snapshot, and the feedback log up to a number."""

    snapshot: str
    through: int

    @classmethod
    def parse(cls, stored: bytes | None) -> Cursor | None:
        snapshot, _, through = (stored or b"").partition(b":")
        return cls(snapshot.decode(), int(through)) if stored else None

    def __bytes__(self) -> bytes:
        return f"{self.snapshot}:{self.through}".encode()


class Held(NamedTuple):
    cursor: Cursor | None
    row: dict[str, Any] | None  # None unless Redis has one that fits


class Update(NamedTuple):
    id: str
    row: Mapping[str, Any]
    stamp: int  # in microseconds, as is the next
    cursor: Cursor
    expires: int | None = None


class ViewRows:
    def __init__(self, schema: Schema, view: str) -> None:
        self.view, self.types = view, feast_views.view_types(schema)[view]
        *self._features, self._stamp = hash_fields(view, list(self.types))
        self._cursor = f"_through:{view}".encode()
        self._tagged = f"_tag:{view}".encode()
        self.fields = [*self._features, self._tagged]
        meanings = _meanings(schema)
        self.marks = {
            name: _mark(name, field_name(dtype), meanings.get(name))
            for name, dtype in self.types.items()
        }
        self.tag = b"".join(self.marks.values())
        self._readers = [(name, reader(dtype)) for name, dtype in self.types.items()]
        self._writers = [(name, writer(dtype)) for name, dtype in self.types.items()]

    def read(self, key: bytes, stored: Stored, ask: Callable[..., Any]) -> dict[str, Any] | None:
        """The features, from the values of `fields`; None if Redis has none that fit."""
        if not _covers(stored[-1], self.tag):
            kept = ask("GET", displaced(self.view, key))
            stored = list(map(_unpack(kept).get, self.fields)) if kept else [None]
        if not any(each is not None for each in stored) or not _covers(stored[-1], self.tag):
            return None
        return {name: read(raw) for (name, read), raw in zip(self._readers, stored, strict=False)}

    def fetch(
        self, redis: Keyspace, ids: list[str], names: Collection[str] = ()
    ) -> dict[str, Held]:
        """With some of the features, or by default all."""
        wanted = [at for at, name in enumerate(self.types) if name in names or not names]
        fields = [self._cursor, self._tagged, *(self._features[at] for at in wanted)]
        readers, pipeline = [self._readers[at] for at in wanted], _pipeline(redis)
        for key in self._keys(redis, ids):
            pipeline.execute_command("HMGET", key, *fields)
        held = {}
        for entity, (cursor, tag, *stored) in zip(ids, pipeline.execute(), strict=True):
            fits = (tag or any(each is not None for each in stored)) and _covers(tag, self.tag)
            row = {name: read(raw) for (name, read), raw in zip(readers, stored, strict=True)}
            held[entity] = Held(Cursor.parse(cursor), row if fits else None)
        return held

    def swap(self, redis: Keyspace, updates: list[Update], held: Mapping[str, Held]) -> list[str]:
        """Write each row if its cursor is still as it was fetched. Return those that were not."""
        ids, pipeline = [update.id for update in updates], _pipeline(redis)
        for update, key in zip(updates, self._keys(redis, ids), strict=True):
            pairs = self._pairs([*self._serialized(update), _stamp(update.stamp)])
            was, expires = bytes(held[update.id].cursor or b""), (update.expires or 0) // 1000
            cursor = self._cursor, bytes(update.cursor)
            pipeline.execute_command("EVAL", _SWAP, 1, key, was, expires, *cursor, *pairs)
        written = pipeline.execute()
        if self.view in views.ITEM_VIEWS and ids:
            redis.announce(ids)
        return [entity for entity, done in zip(ids, written, strict=True) if not done]

    def put(self, redis: Keyspace, updates: list[Update]) -> None:
        self._write(redis, updates, map(self._serialized, updates))

    def write(self, redis: Keyspace, rows: pa.Table, cursor: Cursor) -> None:
        """`put` for a table, whose values are serialized a column at a time."""
        ids, stamps = rows[views.key(self.view)].to_pylist(), rows[columns.STAMP].cast(pa.int64())
        updates = [
            Update(entity, {}, stamp, cursor)
            for entity, stamp in zip(ids, stamps.to_pylist(), strict=True)
        ]
        values = [serialize(rows[name], dtype) for name, dtype in self.types.items()]
        self._write(redis, updates, zip(*values, [self.tag] * len(rows), strict=True))

    def _write(self, redis: Keyspace, updates: list[Update], rows: Iterable[Stored]) -> None:
        """History is always replaced. A profile with a later stamp keeps its values, where they
        have our types."""
        ids, pipeline = [update.id for update in updates], _pipeline(redis)
        for key in (keys := self._keys(redis, ids)):
            pipeline.execute_command("HMGET", key, self._tagged, self._stamp)
        doubtful = [
            key
            for key, update, (tag, stamp) in zip(keys, updates, pipeline.execute(), strict=True)
            if not _covers(self.tag, tag) or self._is_later(stamp, update.stamp)
        ]
        for key in doubtful:
            pipeline.hgetall(key)
        held = dict(zip(doubtful, pipeline.execute(), strict=True))
        for key, update, row in zip(keys, updates, rows, strict=True):
            values = [*row, _stamp(update.stamp)]
            if old := held.get(key):
                if not _covers(self.tag, old.get(self._tagged)):
                    pipeline.set(
                        displaced(self.view, key), msgspec.msgpack.encode(old), DISPLACED_SECONDS
                    )
                if self._is_later(stamp := old.get(self._stamp.encode()), update.stamp):
                    values = [*self._kept(old, row), self.tag, stamp]
            cursor = [self._cursor, bytes(update.cursor)] * (self.view not in views.PROFILE_VIEWS)
            pipeline.execute_command("HSET", key, *self._pairs(values), *cursor)
            if update.expires:
                pipeline.pexpireat(key, update.expires // 1000)
        pipeline.execute()
        if self.view in views.ITEM_VIEWS:
            redis.announce(ids)

    def _keys(self, redis: Keyspace, ids: list[str]) -> list[bytes]:
        return [entity_key(redis, views.key(self.view), entity) for entity in ids]

    def _serialized(self, update: Update) -> Stored:
        return [*(write(update.row.get(name)) for name, write in self._writers), self.tag]

    def _pairs(self, values: Stored) -> list[Any]:
        return [*chain.from_iterable(zip((*self.fields, self._stamp), values, strict=True))]

    def _is_later(self, stamp: bytes | None, micros: int) -> bool:
        dated = self.view in views.PROFILE_VIEWS and stamp
        return bool(dated and Timestamp.FromString(stamp).ToMicroseconds() > micros)

    def _kept(self, old: dict[bytes, bytes], row: Stored) -> list[bytes | None]:
        return [
            old[field] if old.get(field) == b"" or read(old.get(field)) is not None else new
            for field, (_, read), new in zip(self._features, self._readers, row, strict=False)
        ]


def displaced(view: str, key: bytes) -> bytes:
    return f"displaced:{view}:".encode() + key


def marks(schema: Schema) -> dict[str, bytes]:
    """A digest of the name, type and meaning of each online feature, by its Feast reference."""
    every = [ViewRows(schema, view) for view in views.ONLINE_VIEWS]
    return {f"{rows.view}:{name}": mark for rows in every for name, mark in rows.marks.items()}


def lacking(held: Schema, wanted: Schema) -> list[str]:
    """The features of `wanted` that rows written for `held` do not have, or not in that sense."""
    return [ref for ref, _ in sorted(marks(wanted).items() - marks(held).items())]


def _pipeline(redis: Keyspace) -> Any:
    return redis.client.pipeline(transaction=False)


def _meanings(schema: Schema) -> dict[str, object]:
    """What decides the value of a history feature, beside its name."""
    length = schema.features.history.recent_items
    limits, (first, declared) = schema.features.history, next(iter(schema.tasks.items()))
    found: dict[str, object] = {
        columns.RECENT_ITEMS: length,
        columns.EVENTS: (limits.impressions, limits.positives),
        **dict.fromkeys(FADING, (first, declared.kind, declared.threshold, declared.given)),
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

"""Feature values to and from the Feast messages that Redis holds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast.protos.feast.types.Value_pb2 import Value
from feast.types import FeastType

Reader = Callable[[bytes | None], Any]


def field_name(dtype: FeastType) -> str:
    """The field of Feast's `Value` that holds a type."""
    return f"{dtype.to_value_type().name.lower()}_val"


def reader(dtype: FeastType) -> Reader:
    """Reads one stored value. One that is absent or of another type is None."""
    field, parse = field_name(dtype), Value.FromString
    is_list = field.endswith("_list_val")

    def read(stored: bytes | None) -> Any:
        if not stored or (value := parse(stored)).WhichOneof("val") != field:
            return None
        return getattr(value, field).val[:] if is_list else getattr(value, field)

    return read


def writer(dtype: FeastType) -> Callable[[Any], bytes]:
    field = field_name(dtype)
    if field.endswith("_list_val"):
        return lambda value: b"" if value is None else _serialized(field, {"val": value})
    return partial(_serialized, field)


def serialize(column: pa.ChunkedArray, dtype: FeastType) -> list[bytes]:
    """A column as stored values. Each distinct scalar is serialized once."""
    field = field_name(dtype)
    if field.endswith("_list_val"):
        return _serialize_lists(column.combine_chunks(), field)
    coded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    distinct = [_serialized(field, v) for v in coded.dictionary.to_pylist()]
    return [distinct[index] for index in coded.indices.to_numpy().tolist()]


def _serialize_lists(lists: pa.ListArray, field: str) -> list[bytes]:
    flat = lists.flatten()
    if pa.types.is_string(flat.type):
        flat = flat.fill_null("")
    elements = flat.to_numpy(zero_copy_only=False).tolist()
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy()).tolist()
    present = lists.is_valid().to_numpy(zero_copy_only=False).tolist()
    return [
        _serialized(field, {"val": elements[start:end]}) if valid else b""
        for start, end, valid in zip([0, *ends], ends, present, strict=False)
    ]


def _serialized(field: str, value: Any) -> bytes:
    return bytes(Value(**{field: value}).SerializeToString())

"""An answer's receipt: all that feedback needs in order to be held against that answer."""

import base64
import zlib
from collections.abc import Iterable
from enum import IntEnum

import msgspec
import numpy as np
from numpy.typing import NDArray

MOST_ITEMS = 200


class Placer(IntEnum):
    RANKER = 0
    PIN = 1
    BOOST = 2
    CONTROL = 3  # the teams of an interleaved answer
    TREATMENT = 4


class Receipt(msgspec.Struct, array_like=True):
    """It has the first `MOST_ITEMS`, by short hashes of their ids, and nothing of the user."""

    version: str
    tasks: list[str]
    hashes: bytes
    predictions: bytes  # the upper half of each float32
    placers: bytes
    experiment: str = ""
    period: int = 0
    arm: int = 0

    @classmethod
    def of(
        cls,
        version: str,
        tasks: list[str],
        ids: list[str],
        predictions: NDArray[np.float32],
        placers: bytes,
    ) -> Receipt:
        halves = (predictions[:MOST_ITEMS].view(np.uint32) + 0x8000 >> 16).astype("<u2")
        hashes = _hashes(ids[:MOST_ITEMS]).tobytes()
        return cls(version, tasks, hashes, halves.tobytes(), placers[:MOST_ITEMS])

    @classmethod
    def parse(cls, text: str) -> Receipt | None:
        """None if it is not one, or has been changed."""
        try:
            packed = base64.urlsafe_b64decode(text + "==")
            receipt = _DECODE(packed[4:]) if packed[:4] == _check(packed[4:]) else None
        except ValueError:
            return None
        if not receipt or not (
            receipt.version.isalnum() and all(map(str.isidentifier, receipt.tasks))
        ):
            return None
        items = len(receipt.placers)
        sizes = len(receipt.hashes), len(receipt.predictions)
        return receipt if sizes == (2 * items, 2 * items * len(receipt.tasks)) else None

    def __str__(self) -> str:
        packed = msgspec.msgpack.encode(self)
        return base64.urlsafe_b64encode(_check(packed) + packed).decode().rstrip("=")

    def places(self, ids: Iterable[str]) -> list[int | None]:
        """Where the answer had each of these items. Two that share a hash are not found."""
        found: dict[int, int | None] = {}
        for place, key in enumerate(np.frombuffer(self.hashes, "<u2").tolist()):
            found[key] = None if key in found else place
        return list(map(found.get, _hashes(ids).tolist()))

    @property
    def predicted(self) -> NDArray[np.float32]:
        """[items, tasks]"""
        halves = np.frombuffer(self.predictions, "<u2").astype(np.uint32) << 16
        return halves.view(np.float32).reshape(len(self.placers), len(self.tasks))


_DECODE = msgspec.msgpack.Decoder(Receipt).decode


def _hashes(ids: Iterable[str]) -> NDArray[np.uint16]:
    return np.fromiter(map(zlib.crc32, map(str.encode, ids)), np.uint32).astype("<u2")


def _check(packed: bytes) -> bytes:
    return zlib.crc32(packed).to_bytes(4)

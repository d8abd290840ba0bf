"""A kind that slaterank does not have: degrees, of which 359 is next to 0."""

import msgspec
import numpy as np

from slaterank.features.kinds.kind import Kind
from slaterank.features.layout import Span
from slaterank.ingest.files.values import read_number


class Angle(Kind):
    stored = "DOUBLE"

    @classmethod
    def read(cls, source, name):
        return read_number(source, name)

    @classmethod
    def parse(cls, sent, size):
        return msgspec.convert(sent, list[float | None])

    @classmethod
    def fit(cls, column, rows, earlier):
        return cls(column=column)

    @property
    def span(self):
        return Span("numbers", 2)

    def encode(self, values, codes, floats):
        radians = np.radians(np.asarray(values, np.float64))
        floats[:] = np.stack([np.cos(radians), np.sin(radians)], 1)

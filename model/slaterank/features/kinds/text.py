"""`text`: a bag of words. The network also counts those that two texts share, known or not."""

import unicodedata
import zlib
from collections import Counter
from typing import Any, Self

import regex

from slaterank.features.kinds.category import Category
from slaterank.features.kinds.kind import Codes, Floats, TrainingRows, Values
from slaterank.features.layout import Span
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading

MAX_CHARACTERS = 10_000
FEWEST_WORDS, MOST_WORDS = 8, 48  # that are read, if a text has them
MOST_EMBEDDED = 16

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUNS = regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+)", regex.V1)


def words_of(text: str) -> list[str]:
    """Each once, in order. Scripts that join their words give each pair of characters."""
    found = []
    for joined, word in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += [joined[at : at + 2] for at in range(len(joined) - 1)] or [joined or word]
    return list(dict.fromkeys(found))


class Text(Category, kw_only=True):
    groups = False
    longest: int  # in words, in training

    @classmethod
    def read(cls, source: Source, name: str) -> Reading:
        raw = source.columns[name]
        long = f"texts of `{name}` were cut to the limit of {MAX_CHARACTERS:,} characters"
        source.findings.note(source.count(f"len({raw}) > {MAX_CHARACTERS}"), long)
        return Reading(f"{raw}[:{MAX_CHARACTERS}]", [])

    @classmethod
    def parse(cls, sent: list[Any], size: int | None) -> list[Any]:
        texts = super().parse(sent, size)
        if any(len(text) > MAX_CHARACTERS for text in texts if text):
            raise ValueError(f"Expected text of at most {MAX_CHARACTERS:,} characters")
        return texts

    @classmethod
    def fit(cls, column: str, rows: TrainingRows, earlier: Self | None) -> Self:
        counts: Counter[str] = Counter()
        longest = 1
        for text, count in rows.counts(f'"{column}"').items():
            longest = max(longest, len(words := words_of(text)))
            counts.update(dict.fromkeys(words[:MOST_EMBEDDED], count))
        return cls(column=column, vocabulary=cls.learn(rows, counts, earlier), longest=longest)

    @property
    def codes(self) -> int:
        return min(self.longest, MOST_EMBEDDED)

    @property
    def span(self) -> Span:
        return Span("words", min(max(self.longest, FEWEST_WORDS), MOST_WORDS))

    def encode(self, values: Values, codes: Codes, floats: Floats) -> None:
        codes[:, 0] = self.unknown
        for row, text in enumerate(values):
            words = words_of(text)[: floats.shape[1]] if text else []
            found = self.look_up(words[: codes.shape[1]])
            codes[row, : len(found)] = found
            floats[row, : len(words)] = [zlib.crc32(word.encode()) >> 8 for word in words]

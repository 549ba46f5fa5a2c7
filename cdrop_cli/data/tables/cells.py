"""One column's values, and the spellings that count as the same."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cdrop_cli.data.dataset import Array

MISSING = ("", "?", "NA", "N/A", "#N/A", "<NA>", "NaN", "NaT", "null", "\\N")
NO_NUMBER = {"-", "--", "–", "—", ".", "none", "nil", "missing", "unknown", "n.a.", "#div/0!", "#value!", "#num!"}
"""A missing value among numbers, but a category like any other among words."""
NO_WORD = -1


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    return tidy(text).casefold()


def as_word(text: str) -> str:
    """In one letter case, except where that is likely to be the meaning, as in `Aa` and `aa`."""
    return folded(text) if len(tidy(text)) > 2 else tidy(text)


def spelled(number: float) -> str:
    return "" if np.isnan(number) else repr(float(number)).removesuffix(".0")


@dataclass(frozen=True)
class Cells:
    """Each is a number, a word, or missing."""

    numbers: Array
    """NaN where a cell is not one."""
    codes: Array | None = None
    """Each cell's place in `words`, or `NO_WORD`."""
    words: Sequence[str] = ()

    def __getitem__(self, rows: Array) -> "Cells":
        return Cells(self.numbers[rows], None if self.codes is None else self.codes[rows], self.words)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Cells":
        numbers = np.concatenate([part.numbers for part in parts])
        if not (words := sorted({word for part in parts for word in part.words})):
            return Cells(numbers)
        place, codes = {word: code for code, word in enumerate(words)}, []
        for part in parts:
            renumbered = np.array([*(place[word] for word in part.words), NO_WORD])
            codes.append(np.full(len(part.numbers), NO_WORD) if part.codes is None else renumbered[part.codes])
        return Cells(numbers, np.concatenate(codes), words)

    def word_counts(self) -> dict[str, int]:
        """Of the words that a column of numbers cannot have."""
        if self.codes is None:
            return {}
        codes, counts = np.unique(self.codes[self.codes != NO_WORD], return_counts=True)
        found = zip((self.words[int(code)] for code in codes), counts.tolist(), strict=True)
        return {word: count for word, count in found if word not in NO_NUMBER}

    def as_categories(self) -> tuple[list[str], Array]:
        """The distinct values as text, where "" is a missing one, and each cell's place among them."""
        codes = np.full(len(self.numbers), NO_WORD) if self.codes is None else self.codes.astype(np.int64)
        is_word, which = codes != NO_WORD, np.empty(len(codes), np.int64)
        used, which[is_word] = np.unique(codes[is_word], return_inverse=True)
        numbers, places = np.unique(self.numbers[~is_word], return_inverse=True)
        which[~is_word] = places + len(used)
        return [*(self.words[code] for code in used), *map(spelled, numbers)], which

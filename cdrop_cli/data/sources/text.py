"""A text file, as windows of characters in which each one predicts the next.

Its splits are contiguous, so a text divides itself: `partition` calls `Text.cut` with the recipe's sizes and folds.
"""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array, Examples
from cdrop_cli.data.prepare import Splits
from cdrop_cli.objectives.tokens import NextToken
from cdrop_cli.recipe.schema import Sampling

MAX_BYTES = 200_000_000
MAX_VOCABULARY = 20_000
MAX_CONTEXT = 4096
DEFAULT_TEST_SIZE = "10%"
UNSEEN = "\N{REPLACEMENT CHARACTER}"
"""Token 0, which stands for every character that the training text lacks."""
_PASSAGE = 128
"""So many characters in a row are not the same by chance."""
_SHAKESPEARE = "text/shakespeare.txt"
_SHAKESPEARE_URL = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"

Context = Annotated[int, Field(ge=1, le=MAX_CONTEXT)]


def read_characters(path: Path) -> Array:
    """The file's code points, without a byte-order mark and with every line ending in a line feed."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise InputError(f"{path} has {size:,} bytes; the limit for a text is {MAX_BYTES:,}")
        with path.open("rb") as file:
            is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        content = path.read_text("utf-16" if is_wide else "utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason} at byte {error.start:,}); save it so") from None
    if "\0" in content:
        raise InputError(f"{path} is not UTF-8 text (it holds zero bytes); save it so")
    return np.frombuffer(content.encode("utf-32-le"), "<u4")


def _rows(tokens: Array, starts: Array, length: int) -> Array:
    return sliding_window_view(tokens, length)[starts] if len(starts) else np.empty((0, length), tokens.dtype)


def _copied_passages(characters: Array, held_out: Sequence[range]) -> Array:
    """The starts of the text's consecutive passages that also lie, at any offset, in one of these stretches."""
    weights = np.random.default_rng(0).integers(2**64, size=_PASSAGE, dtype=np.uint64)
    passages = characters[: len(characters) // _PASSAGE * _PASSAGE].reshape(-1, _PASSAGE)
    hashes, copied = np.einsum("ij,j->i", passages, weights), np.zeros(len(passages), bool)
    for stretch in held_out:
        if len(stretch) >= _PASSAGE:
            theirs = np.sort(np.correlate(characters[stretch.start : stretch.stop].astype(np.uint64), weights))
            copied |= theirs.take(theirs.searchsorted(hashes), mode="clip") == hashes
    starts = np.flatnonzero(copied) * _PASSAGE
    is_itself = np.any([(starts >= each.start) & (starts + _PASSAGE <= each.stop) for each in held_out], axis=0)
    return starts[~is_itself]


@dataclass(frozen=True)
class Text:
    """It is divided in stretches, which are ranges of characters: training, then validation, then test."""

    characters: Array
    context: int

    def _length(self, key: str, size: int | str, whole: int) -> int:
        """In characters. A count is one of windows, and a window's last target is one character more."""
        if isinstance(size, int):
            return size * self.context + 1 if size else 0
        if not size.endswith("%"):
            raise InputError(f"dataset.{key}: a text has no classes; write a count of windows or a share (10%)")
        return round(float(size[:-1]) * whole / 100)

    def _stretches(self, sampling: Sampling, fold: int) -> tuple[list[range], range, range]:
        """Under folds, training lies on both sides of the test stretch."""
        total = len(self.characters)
        if sampling.folds:
            test = range(total * fold // sampling.folds, total * (fold + 1) // sampling.folds)
        else:
            size = DEFAULT_TEST_SIZE if sampling.test_size is None else sampling.test_size
            test = range(max(0, total - self._length("test_size", size, total)), total)
        before, after = range(test.start), range(test.stop, total)
        if sampling.train_size is not None:
            length = self._length("train_size", sampling.train_size, len(before) + len(after))
            if length > len(before) + len(after):
                raise InputError(f"dataset.train_size: that is {length:,} characters, more than the test text leaves")
            before, after = before[:length], after[: max(0, length - len(before))]
        shorter, longer = sorted([before, after], key=len)
        end = max(0, len(longer) - self._length("val_size", sampling.val_size or 0, len(before) + len(after)))
        return [longer[:end], shorter], longer[end:], test

    def _windows(self, tokens: Array, starts: Array, length: int) -> Examples:
        return Examples(_rows(tokens, starts, length), _rows(tokens, starts + 1, self.context))

    def _held_out_starts(self, stretch: range) -> Array:
        return np.arange(stretch.start, stretch.stop - self.context, self.context)

    def _training_starts(self, stretch: range) -> Array:
        """Of rows that are two windows long and overlap by one, so that every window lies in one of them."""
        last = stretch.stop - 2 * self.context
        starts = np.arange(stretch.start, last, self.context)
        return np.append(starts, last) if last >= stretch.start else starts

    def _without_copies(self, starts: Array, held_out: Sequence[range]) -> Array:
        """A copy may reach almost a passage further on either side of those that are found."""
        copied = _copied_passages(self.characters, held_out)
        first, last = starts - 2 * _PASSAGE + 1, starts + 2 * self.context + _PASSAGE - 1
        kept = starts[copied.searchsorted(first) == copied.searchsorted(last)]
        if not len(kept):
            raise InputError("the training text only repeats the held-out text, so there is nothing new to test on")
        return kept

    def _encoded(self, training: list[range]) -> tuple[Array, list[str]]:
        """All the text as tokens, by a vocabulary of the training text alone."""
        seen = np.zeros(max(self.characters.max(), ord(UNSEEN)) + 1, bool)
        for stretch in training:
            seen[self.characters[stretch.start : stretch.stop]] = True
        seen[ord(UNSEEN)] = False
        known = np.flatnonzero(seen)
        if len(known) > MAX_VOCABULARY:
            raise InputError(f"the text has {len(known):,} different characters; the limit is {MAX_VOCABULARY:,}")
        if len(known) < 2:
            raise InputError("the training text is one character over and over")
        token_of = np.zeros(len(seen), np.int16)
        token_of[known] = np.arange(1, len(known) + 1)
        return token_of[self.characters], [UNSEEN, *map(chr, known)]

    def cut(self, sampling: Sampling, fold: int) -> Splits:
        if sampling.label_noise or sampling.features:
            raise InputError(f"dataset.{'features' if sampling.features else 'label_noise'} is not for text")
        training, *held_out = self._stretches(sampling, fold)
        starts = {"training": np.concatenate([self._training_starts(stretch) for stretch in training])}
        starts |= dict(zip(("validation", "test"), map(self._held_out_starts, held_out), strict=True))
        for split, found in starts.items():
            if not len(found) and (split != "validation" or sampling.val_size):
                raise InputError(
                    f"{len(self.characters):,} characters leave too few for a {split} split with windows of "
                    f"{self.context:,}; use a longer text, a shorter dataset.context or other sizes"
                )
        tokens, vocabulary = self._encoded(training)
        rows = len(starts["training"])
        starts["training"] = self._without_copies(starts["training"], held_out)
        train = self._windows(tokens, starts["training"], 2 * self.context)
        val, test = (self._windows(tokens, starts[split], self.context) for split in ("validation", "test"))
        unseen = np.count_nonzero(test.labels == 0)
        source = digest(self.context, self.characters.data)
        return Splits(
            train,
            val,
            test,
            NextToken(self.context, vocabulary),
            test_ids=starts["test"] // self.context,
            fingerprint=digest(source, fold, sampling.folds, *(found.data for found in starts.values())),
            source=source,
            copies=rows - len(train),
            note=f"training lacks {unseen:,} of the test characters, which count as one kind" if unseen else None,
        )


def text(data_folder: Path, path: Path, context: Context = 256) -> Text:
    """The next character of a UTF-8 file, from up to `context` characters before it."""
    return Text(read_characters(path), context)


def shakespeare(data_folder: Path, path: Path | None = None, context: Context = 256) -> Text:
    """Like `text`, on your copy of Tiny Shakespeare: `path`, or text/shakespeare.txt in the data folder."""
    path = path or data_folder / _SHAKESPEARE
    if not path.exists():
        raise InputError(f"{path} is missing. Save {_SHAKESPEARE_URL} there, or set dataset.path to your copy")
    return text(data_folder, path, context)

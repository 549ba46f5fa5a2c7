"""Numbers and dates as people write them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array
from cdrop_cli.data.tables.cells import MISSING, NO_NUMBER, NO_WORD, Cells, as_word, tidy

_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}|(?=[{mark}]\d))"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
"""By decimal mark."""
_CURRENCY = re.compile(r" ?([$€£¥₹]|\b(USD|EUR|GBP|CHF)\b) ?")
_PLAIN = str.maketrans("−－．，０１２３４５６７８９", "--.,0123456789")
_WITH_UNIT = re.compile(r"(.*\d) ([^\d\s]+)")
_TRUTH = {"true": 1.0, "false": 0.0}
_MISSING = {marker.casefold() for marker in MISSING}
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([ T]\d\d?:\d\d.*)?")
_NAMED_MONTH = re.compile(r"(\d\d?[ -][A-Za-z]{3,9},?[ -]|[A-Za-z]{3,9}\.? \d\d?,? )(\d\d|\d{4})( \d\d?:\d\d.*)?")


def number_in(text: str, mark: str) -> float | None:
    """With that decimal mark, and any separators of thousands, currency, percent sign or accountant's minus."""
    bare, scale = _CURRENCY.sub("", text.translate(_PLAIN)), 1.0
    if bare.startswith("(") and bare.endswith(")"):
        bare, scale = bare[1:-1], -1.0
    if bare.endswith("-"):
        bare, scale = bare[:-1], -1.0
    if bare.endswith("%"):
        bare, scale = bare[:-1].rstrip(), scale * 100
    if not (match := _NUMBERS[mark].fullmatch(bare)):
        return None
    whole, fraction = re.sub(r"\D", "", match[1]), (match[2] or ".")[1:]
    return float(f"{'-' if bare[0] == '-' else ''}{whole or 0}.{fraction}{match[3] or ''}") / scale


def decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The one that more of these cells need."""
    votes, doubtful = {".": 0, ",": 0}, None
    for cell in {tidy(cell) for cell in cells if "." in cell or "," in cell}:
        marks = [mark for mark in votes if number_in(cell, mark) is not None]
        if len(marks) == 1:
            votes[marks[0]] += 1
        elif marks and (delimiter == ";" or ("," in cell and delimiter != ",")):
            doubtful = max(cell, doubtful or "")
    if doubtful and not any(votes.values()):
        raise InputError(f"'{doubtful}' may have decimals or thousands; save the numbers without a thousands separator")
    return max(votes, key=votes.__getitem__)


def _days(moments: Any) -> Array:
    return ((pd.Series(moments) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def _dates(texts: list[str]) -> list[float]:
    """As days since 1970."""
    numbered = (re.match(r"(\d\d?)\D(\d\d?)\D", text) for text in texts)
    pairs = [(int(match[1]), int(match[2]), match.string) for match in numbered if match]
    day_first, month_first = any(pair[0] > 12 for pair in pairs), any(pair[1] > 12 for pair in pairs)
    if day_first == month_first and (unclear := [text for first, second, text in pairs if first != second]):
        raise InputError(f"'{unclear[0]}' may begin with the day or with the month; write dates as 2024-01-31")
    days = _days(pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)).copy()
    for place in np.flatnonzero(np.isnan(days)):
        moment = pd.to_datetime(texts[place], format="mixed", dayfirst=day_first, errors="coerce", utc=True)
        days[place] = np.nan if pd.isna(moment) else moment.timestamp() / 86_400
    return days.tolist()


def _values(texts: list[str], mark: str) -> dict[str, float]:
    """Of those of a column's distinct texts that are not words. NaN stands for a missing one."""
    values = {text: np.nan for text in texts if text.casefold() in _MISSING}
    values |= {text: _TRUTH[text.casefold()] for text in texts if text.casefold() in _TRUTH}
    rest = [text for text in texts if text not in values and text.casefold() not in NO_NUMBER]
    if dates := [text for text in rest if _DATE.fullmatch(text) or _NAMED_MONTH.fullmatch(text)]:
        values |= {text: day for text, day in zip(dates, _dates(dates), strict=True) if not np.isnan(day)}
    bare = {text: text for text in rest if text not in values}
    matches = list(map(_WITH_UNIT.fullmatch, bare))
    if len(matches) > 1 and len({match and match[2] for match in matches}) == 1:  # one unit throughout
        bare = {match.string: match[1] for match in matches if match} or bare
    for decimal in (mark, "," if mark == "." else "."):
        found = {text: number_in(number, decimal) for text, number in bare.items() if text not in values}
        values |= {text: number for text, number in found.items() if number is not None}
    return values


def _finite(numbers: Array) -> Array:
    """With one pattern of bits for a missing value and one for zero, so that equal rows are equal bytes."""
    return np.where(np.isfinite(numbers), numbers + 0.0, np.nan)


def cells_of(column: Any, mark: str) -> Cells:
    """From a pandas series."""
    if column.dtype.kind in "biuf":
        return Cells(_finite(column.to_numpy(float, na_value=np.nan)))
    if column.dtype.kind == "M":
        return Cells(_finite(_days(pd.to_datetime(column, utc=True))))
    if column.dtype.kind == "m":
        return Cells(_finite(column.dt.total_seconds().to_numpy(float, na_value=np.nan)))
    try:
        which, distinct = pd.factorize(column)
    except TypeError:
        raise InputError("its cells hold lists or records; give each number a column of its own") from None
    # The last place stands for the missing cells, which `factorize` numbers -1.
    numbers, codes = np.full(len(distinct) + 1, np.nan), np.full(len(distinct) + 1, NO_WORD)
    texts = {}
    for place, value in enumerate(distinct.tolist()):
        if isinstance(value, int | float):
            numbers[place] = value
        else:
            texts[place] = tidy(str(value))
    values, words = _values(list(texts.values()), mark), dict[str, int]()
    for place, text in texts.items():
        if text in values:
            numbers[place] = values[text]
        else:
            codes[place] = words.setdefault(as_word(text), len(words))
    return Cells(_finite(numbers)[which], codes[which] if words else None, list(words))


def texts_of(column: Any) -> Array:
    """A pandas series as it is written, with "" for a missing cell."""
    which, distinct = pd.factorize(column)
    texts = (tidy(str(value).removesuffix(".0") if isinstance(value, float) else str(value)) for value in distinct)
    return np.array([*("" if text.casefold() in _MISSING else text for text in texts), ""], object)[which]

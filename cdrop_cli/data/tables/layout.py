"""Finding the delimiter and the header in the first lines of a text file."""

import csv
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.tables.cells import folded, tidy

_DELIMITERS = ",;\t|"
_LONGEST_PREAMBLE = 100


@dataclass(frozen=True)
class FileLayout:
    delimiter: str
    header: list[str]
    lines: int
    """Up to the header's last."""
    sample: list[list[str]]
    """The first rows below it."""


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _with(delimiter: str, lines: Sequence[str], wanted: set[str]) -> tuple[tuple[float, ...], FileLayout] | None:
    """The layout that a delimiter gives, after how well it fits."""
    reader, rows, ends = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [], []
    with suppress(csv.Error):  # with the wrong delimiter, a wide row is one endless field
        for row in reader:
            if _filled(row):
                rows.append(row)
                ends.append(reader.line_num)
    if not rows:
        return None
    top = rows[:_LONGEST_PREAMBLE]
    width, alike = Counter(map(len, rows)).most_common(1)[0]
    usual = sorted(map(_filled, rows))[len(rows) // 2]
    merits = [(len(wanted & set(map(folded, row))), _filled(row) > usual / 2, len(row) >= width - 1) for row in top]
    at = merits.index(max(merits))
    fit = (merits[at][0], width > 1, round(alike / len(rows), 1), -at, width)
    return fit, FileLayout(delimiter, [tidy(name) for name in rows[at]], ends[at], rows[at + 1 :])


def find_layout(lines: Sequence[str], wanted: Collection[str]) -> FileLayout:
    """The header is the row that has most of the `wanted` names, or else the first that is as full as the others."""
    found = list(filter(None, (_with(delimiter, lines, set(map(folded, wanted))) for delimiter in _DELIMITERS)))
    if not found or not any(line.strip(f"{_DELIMITERS} \r\n") for line in lines):
        raise InputError("it is empty")
    return max(found, key=lambda pair: pair[0])[1]

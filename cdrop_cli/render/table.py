"""A table of text, before any output format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap

from rich.cells import cell_len

BEST_MARK = "*"
COMMAND = re.compile(r"`((?:cdrop|report) [\w =-]+)`")
"""As notes and answers name one."""


class Best(str):
    """A cell that is best on validation."""


def printable(text: str) -> str:
    """Without control characters, which a terminal would obey and an SVG file cannot hold."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def marked(cell: str) -> str:
    return cell + BEST_MARK if isinstance(cell, Best) else cell


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    """A header may have several lines."""
    body: Sequence[Sequence[str]]
    labels: int
    """How many leading columns name the line; the rest are numbers."""
    notes: Sequence[str] = ()
    short: dict[str, str] = field(default_factory=dict)
    """Headers and closing words for when room is scarce."""
    closing_words: int = 0
    """How many last columns hold words. Such a table is never cut into parts."""
    in_sections: bool = False
    """The first column repeats, and may be shown as a heading above the lines that share it."""
    paragraphs: Sequence[str] = ()
    """Prose that comes before it."""

    @classmethod
    def of_notes(cls, notes: Sequence[str]) -> "Table":
        """Without a header, a table is only its text."""
        return cls("", [], [], 0, notes)

    def is_text(self, column: int) -> bool:
        return column < self.labels or column >= len(self.header) - self.closing_words

    def widths(self) -> list[int]:
        columns = zip(self.header, *self.body, strict=True)
        return [2 + max(cell_len(line) for cell in column for line in marked(cell).split("\n")) for column in columns]

    def stacked(self) -> "Table":
        """Narrower, with each number's margin or remark on a line of its own."""

        def broken(column: int, cell: str) -> str:
            return cell if self.is_text(column) else type(cell)(re.sub(r" (?=[±(])", "\n", cell))

        return replace(self, body=[list(starmap(broken, enumerate(line))) for line in self.body])

    def fitted(self, width: int) -> list["Table"]:
        """The table in `width` characters: with short headers, then in parts that each repeat the labels."""
        if sum(self.widths()[self.in_sections :]) <= width + 2:
            return [self]
        header, words = [self.short.get(name, name) for name in self.header], len(self.header) - self.closing_words
        body = [[*line[:words], *(self.short.get(cell, cell) for cell in line[words:])] for line in self.body]
        table = replace(self, header=header, body=body)
        widths = table.widths()
        room = width + 2 - min(sum(widths[: self.labels]), width // 2 + 4)  # long labels wrap
        parts: list[list[int]] = [[]]
        for column in range(self.labels, len(widths)):
            if parts[-1] and not self.closing_words and sum(widths[other] for other in (*parts[-1], column)) > room:
                parts.append([])
            parts[-1].append(column)
        return [
            replace(
                table,
                title=table.title if part is parts[0] else "",
                header=[*table.header[: self.labels], *(table.header[column] for column in part)],
                body=[[*line[: self.labels], *(line[column] for column in part)] for line in table.body],
                notes=table.notes if part is parts[-1] else (),
            )
            for part in parts
        ]

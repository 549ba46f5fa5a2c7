"""Tables for a terminal, Markdown and LaTeX. Whatever a user has named stays plain text in each."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from rich import box
from rich.console import RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from cdrop_cli.render.table import BEST_MARK, Best, Table

_VERDICT_STYLES = {"better": "green", "worse": "red"}
_LATEX_WIDTH = 80
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after a line break they would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": "'",
    "θ̄": r"$\bar\theta$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "--": "-{}-",
    "–": "--",
    "†": r"\dag{}",
}


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def _lines(cell: str) -> list[str]:
    first, *rest = _printable(cell).split("\n")
    return [first + BEST_MARK if isinstance(cell, Best) else first, *rest]


def _fitted(tables: Sequence[Table], width: int) -> list[Table]:
    return [part for table in tables for part in table.fitted(width)]


def _widths_within(table: Table, width: int) -> dict[int, int]:
    """By column. Words wrap, the widest first, so that no number is ever cut."""
    widths = {column: room - 2 for column, room in enumerate(table.widths()) if column >= table.in_sections}
    while sum(widths.values()) + 2 * len(widths) - 2 > width:
        widest = max(filter(table.is_text, widths), key=widths.__getitem__)
        if widths[widest] <= 4:
            break
        widths[widest] -= 1
    return widths


def _drawn(table: Table, widths: dict[int, int], body: Sequence[Sequence[str]], with_header: bool) -> RichTable:
    drawn = RichTable(
        box=box.SIMPLE_HEAD, show_header=with_header, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for column, width in widths.items():
        heading = Text("\n".join(_lines(table.header[column])))
        drawn.add_column(heading, justify="left" if table.is_text(column) else "right", overflow="fold", width=width)
    for line in body:
        cells = [
            Text("\n".join(_lines(cell)), "bold" if isinstance(cell, Best) else _VERDICT_STYLES.get(cell, ""))
            for cell in line[table.in_sections :]
        ]
        drawn.add_row(*cells, style="dim" if line[0] == "published" else "")
    return drawn


def to_terminal(tables: Sequence[Table], width: int) -> Iterator[RenderableType]:
    for table in _fitted(tables, width):
        for paragraph in table.paragraphs:
            yield Text(_printable(paragraph) + "\n")
        if table.title:
            yield Text(_printable(table.title), style="bold")
        widths = _widths_within(table, width)
        if table.header:
            yield _drawn(table, widths, [] if table.in_sections else table.body, with_header=True)
        for section, lines in groupby(table.body if table.in_sections else (), itemgetter(0)):
            yield Text(_printable(section) + ":", style="italic")
            yield _drawn(table, widths, list(lines), with_header=False)
        if table.notes:
            yield Text("\n".join(map(_printable, table.notes)), style="dim")
        if table.header or table.notes:
            yield Text()


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$#])", r"\\\1", _printable(text)).replace("-\n", "-").replace("\n", " ")


def to_markdown(tables: Sequence[Table]) -> str:
    blocks: list[str] = []
    for table in tables:
        blocks += map(_markdown, table.paragraphs)
        if table.header:
            rule = [":--" if table.is_text(column) else "--:" for column in range(len(table.header))]
            body = [[_markdown(" ".join(_lines(cell))) for cell in line] for line in table.body]
            lines = ["| " + " | ".join(line) + " |" for line in (map(_markdown, table.header), rule, *body)]
            blocks += [f"**{_markdown(table.title)}**", "\n".join(lines)]
        if table.notes:
            blocks.append(" ".join(map(_markdown, table.notes)))
    return "\n\n".join(blocks) + "\n"


def _latex(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        if match[0] in _LATEX:
            return _LATEX[match[0]]
        # pdfLaTeX stops at a letter that its fonts lack.
        is_accented = "À" <= match[0] <= "ÿ" and match[0] not in "ÐÞðþ"
        return match[0] if match[0].isascii() or is_accented else f"(U+{ord(match[0]):04X})"

    return re.sub(r"(?<![\w}-])-(?=\d)", "$-$", re.sub(r"θ̄|--|[^A-Za-z0-9]", escape, _printable(text)))


def _latex_cell(cell: str, align: str) -> str:
    lines = [_latex(line) for line in _lines(cell)]
    if isinstance(cell, Best):
        lines[0] = rf"\textbf{{{lines[0]}}}"
    return (
        lines[0]
        if len(lines) == 1
        else rf"\begin{{tabular}}[t]{{@{{}}{align}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"
    )


def to_latex(tables: Sequence[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for table in _fitted(tables, _LATEX_WIDTH):
        lines += [rf"\noindent {_latex(paragraph)}\par\medskip" for paragraph in table.paragraphs]
        if table.header:
            aligns = ["l" if table.is_text(column) else "r" for column in range(len(table.header))]
            head, *body = (" & ".join(map(_latex_cell, line, aligns)) + r" \\" for line in (table.header, *table.body))
            lines += [r"\begin{center}\footnotesize\setlength{\tabcolsep}{4pt}"]
            if table.title:
                lines += [rf"\textbf{{{_latex(table.title)}}}\par\nopagebreak\smallskip"]
            lines += [rf"\begin{{tabular}}{{{''.join(aligns)}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
            lines += [r"\end{tabular}", r"\end{center}"]
        if table.notes:
            lines += [rf"{{\footnotesize\noindent {_latex(' '.join(table.notes))}\par}}", ""]
    return "\n".join(lines) + "\n"

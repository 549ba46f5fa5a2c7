"""Tables for a terminal, Markdown and LaTeX. Whatever a user has named stays plain text in each."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from textwrap import wrap

from rich import box
from rich.console import RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from cdrop_cli.render.table import BEST_MARK, COMMAND, Best, Table, printable

_VERDICT_STYLES = {"better": "green", "worse": "red"}
_LATEX_WIDTH = 84
_LATEX_HEIGHT = 40
"""The characters and lines of small type that a page holds."""
_MOST_FLOATS = 16
"""LaTeX stops when too many wait for a page."""
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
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
    '"': "''",
}


def _lines(cell: str) -> list[str]:
    first, *rest = printable(cell).split("\n")
    return [first + BEST_MARK if isinstance(cell, Best) else first, *rest]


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
    for table in (part for whole in tables for part in whole.fitted(width)):
        for paragraph in table.paragraphs:
            yield Text(printable(paragraph) + "\n")
        if table.title:
            yield Text(printable(table.title), style="bold")
        widths = _widths_within(table, width)
        if table.header:
            yield _drawn(table, widths, [] if table.in_sections else table.body, with_header=True)
        for section, lines in groupby(table.body if table.in_sections else (), itemgetter(0)):
            yield Text(printable(section) + ":", style="italic")
            yield _drawn(table, widths, list(lines), with_header=False)
        if table.notes:
            yield Text("\n".join(map(printable, table.notes)), style="dim")
        if table.header or table.notes:
            yield Text()


def _markdown(text: str) -> str:
    """The commands that a report names stay code."""
    special = rf"{COMMAND.pattern}|[\\`*_\[\]<>|~&$#]"
    escaped = re.sub(special, lambda match: match[0] if match[1] else f"\\{match[0]}", printable(text))
    return escaped.replace("-\n", "-").replace("\n", " ")


def _markdown_paragraph(text: str) -> str:
    """A name at its start could make it a list."""
    return re.sub(r"^(\d*)([-+.)])(?= |-)", r"\1\\\2", _markdown(text).strip())


def _markdown_cell(cell: str) -> str:
    first, *rest = map(_markdown, cell.split("\n"))
    first = rf"**{first}**\{BEST_MARK}" if isinstance(cell, Best) else first
    return f"{first} ({', '.join(rest)})" if rest else first


def to_markdown(tables: Sequence[Table]) -> str:
    blocks: list[str] = []
    for table in tables:
        blocks += map(_markdown_paragraph, table.paragraphs)
        if table.title:
            blocks.append(f"**{_markdown(table.title).strip()}**")
        if table.header:
            rule = [":--" if table.is_text(column) else "--:" for column in range(len(table.header))]
            lines = [map(_markdown, table.header), rule, *(map(_markdown_cell, line) for line in table.body)]
            blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
        if len(table.notes) > 1 and not table.header:
            blocks.append("\n".join(f"- {_markdown_paragraph(note)}" for note in table.notes))
        elif table.notes:
            blocks.append(_markdown_paragraph(" ".join(table.notes)))
    return "\n\n".join(blocks) + "\n"


def _latex_character(match: re.Match[str]) -> str:
    if (character := match[0]) in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{letter}}}"
    return character if character in "ßæÆøØœŒłŁ÷" else f"(U+{ord(character):04X})"


def _spelled(text: str) -> str:
    """With the codes of letters that pdfLaTeX's fonts lack, which take more room than the letters would."""

    def code_or_letter(match: re.Match[str]) -> str:
        return written if (written := _latex_character(match)).startswith("(U+") else match[0]

    return re.sub(r"θ̄|.", code_or_letter, unicodedata.normalize("NFC", text))


def _latex(text: str) -> str:
    text = re.sub(r"θ̄|--|[^A-Za-z0-9]", _latex_character, unicodedata.normalize("NFC", printable(text)))
    return re.sub(r"(?<![\w}-])-(?=\d)", "$-$", re.sub(r"(?<!\S)''", "``", text)).replace("\n", " ")


def _latex_prose(text: str) -> str:
    pieces = map(_latex, COMMAND.split(text))
    return "".join(rf"\texttt{{{piece}}}" if index % 2 else piece for index, piece in enumerate(pieces))


def _wrapped(cell: str, width: int) -> list[str]:
    """What has to wrap does so early, since capitals and symbols are wider than the digits that `width` counts."""
    early = max(1, width * 4 // 5)
    return [part for line in _lines(cell) for part in ([line] if len(line) <= width else wrap(line, early) or [""])]


def _latex_cell(cell: str, width: int, align: str, anchor: str) -> str:
    lines = list(map(_latex, _wrapped(cell, width)))
    if isinstance(cell, Best):
        lines[0] = rf"\textbf{{{lines[0]}}}"
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{align}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _parts(table: Table) -> list[Table]:
    """Side by side, as few as will fit. A margin goes under its mean if that saves a part."""
    body = [[*map(_spelled, line[: table.labels]), *line[table.labels :]] for line in table.body]
    table = replace(table, header=list(map(_spelled, table.header)), body=body)
    return min(table.fitted(_LATEX_WIDTH), table.stacked().fitted(_LATEX_WIDTH), key=len)


def _pages(table: Table) -> Iterator[Table]:
    """A float cannot cross a page, so a long table is several."""
    widths, height = _widths_within(table, _LATEX_WIDTH), 0
    body: list[Sequence[str]] = []
    for line in table.body:
        opens_section = table.in_sections and not (body and body[-1][0] == line[0])
        needed = opens_section + max(len(_wrapped(line[column], width)) for column, width in widths.items())
        if body and height + needed > _LATEX_HEIGHT:
            yield replace(table, body=body, notes=())
            body, height = [], 0
        body.append(line)
        height += needed
    yield replace(table, body=body)


def _tabular(table: Table) -> Iterator[str]:
    widths = _widths_within(table, _LATEX_WIDTH)
    aligns = {column: "l" if table.is_text(column) else "r" for column in widths}

    def written(line: Sequence[str], anchor: str) -> str:
        cells = (_latex_cell(line[column], widths[column], aligns[column], anchor) for column in widths)
        return " & ".join(cells) + r" \\"

    yield from (
        rf"\begin{{tabular}}{{@{{}}{''.join(aligns.values())}@{{}}}}",
        r"\toprule",
        written(table.header, "b"),
        r"\midrule",
    )
    for section, lines in groupby(table.body, lambda line: line[0] if table.in_sections else ""):
        if section:
            heading = _latex_cell(section, _LATEX_WIDTH, "l", "t")
            yield rf"\multicolumn{{{len(widths)}}}{{@{{}}l}}{{\itshape {heading}}} \\"
        yield from (written(line, "t") for line in lines)
    yield from (r"\bottomrule", r"\end{tabular}")


def _float(table: Table, caption: str, label: str) -> Iterator[str]:
    yield from (r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_latex(caption)}.}}", rf"\label{{{label}}}")
    yield r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}"
    yield from _tabular(table)
    if table.notes:
        yield rf"\par\smallskip\parbox{{\linewidth}}{{{_latex_prose(' '.join(table.notes))}}}"
    yield r"\end{table}"


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower())[:8])


def to_latex(tables: Sequence[Table], name: str = "") -> str:
    """Floats with captions. Their labels begin with `name`, so that one document can hold several reports."""
    blocks = [r"% Needs \usepackage{booktabs}, and no other package. Each table is a whole float."]
    labels: Counter[str] = Counter()
    for table in tables:
        blocks += map(_latex_prose, table.paragraphs)
        if not table.header:
            blocks += [rf"{{\footnotesize\noindent {_latex_prose(' '.join(table.notes))}\par}}"] if table.notes else []
            continue
        # A title's first words stay the same when seeds are added.
        stem = ":".join(filter(None, ["tab", _slug(name), _slug(re.split("[:;]|, by ", table.title)[0]) or "table"]))
        for index, page in enumerate(page for part in _parts(table) for page in _pages(part)):
            labels[stem] += 1
            label = f"{stem}.{labels[stem]}" if labels[stem] > 1 else stem
            blocks.append("\n".join(_float(page, f"{table.title} (continued)" if index else table.title, label)))
            if labels.total() % _MOST_FLOATS == 0:
                blocks.append(r"\clearpage")
    return "\n\n".join(blocks) + "\n"

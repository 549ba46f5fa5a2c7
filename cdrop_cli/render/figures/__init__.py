"""Figures of results: which charts a report gets, and how one figure lays them out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil

from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from cdrop_cli.analysis.blocks import Block, blocks
from cdrop_cli.analysis.rows import Row
from cdrop_cli.base.errors import InputError
from cdrop_cli.render.canvas import colours, style
from cdrop_cli.render.compose import Report
from cdrop_cli.render.figures.charts import Chart, Panel, first_panels, folded, spread_note
from cdrop_cli.render.figures.curves import curve_panels, retain_panels, score_panel
from cdrop_cli.render.figures.differences import differences_figure
from cdrop_cli.render.figures.grids import grid_charts
from cdrop_cli.render.labels import block_titles, dataset_title, model_title, title_parts
from cdrop_cli.render.layouts import Names

__all__ = ["differences_figure", "page_charts", "panel_figure", "results_figure"]

_MOST_PANELS = 24
_MOST_ROWS_AS_CURVES = 2
_PANEL = (4.6, 3.6)
_CHARACTER, _LINE = 0.085, 0.22
"""Sizes are in inches."""


def _is_grid(block: Block) -> bool:
    return block.is_pivot or len(block.rows) > _MOST_ROWS_AS_CURVES


def _titled_blocks(report: Report) -> list[tuple[Block, str]]:
    """Those with a result."""
    found = [block for block in blocks(report.rows) if any(row.has_results for row in block.rows)]
    return list(zip(found, block_titles([block.rows for block in found]), strict=True))


def _whole_titles(rows: Sequence[Row]) -> dict[Row, list[str]]:
    """In parts: each row's data set and model, then whatever else tells it from the others."""
    parts = {row: [dataset_title(row), model_title(row), *own] for row, own in title_parts(rows).items()}
    return {row: list(dict.fromkeys(filter(None, own))) for row, own in parts.items()}


def _by_schedule(title: str, panels: Sequence[Panel], rows: Sequence[Row], names: Names) -> Chart:
    drawn = {label for row in rows for label, arm in row.arms.items() if arm.finished}
    return Chart(title, panels, {names[label]: ink for label, ink in colours(names).items() if label in drawn}, rows)


def _figure_charts(report: Report) -> list[Chart]:
    """The paper's Figure 3 for a row, its Figure 4 where that has a switch, and lines or dots for a grid."""
    titles, names, charts, plain = _whole_titles(report.rows), report.names, [], []
    for block, title in _titled_blocks(report):
        if _is_grid(block):
            charts += grid_charts(block, title, report.metrics[block.rows[0]], names)
            continue
        for row in filter(lambda row: row.has_results, block.rows):
            if any(label.startswith("switch") for label in row.arms):
                lead = [*retain_panels(row, names), *curve_panels(row, ["loss"], names)]
            else:
                lead = [] if curve_panels(row, ["test"], names) else curve_panels(row, ["loss", "val"], names)
            if lead:
                charts.append(_by_schedule(" ".join(titles[row]), [*lead, score_panel(row, names)], [row], names))
            else:
                plain.append(row)
    if not plain:
        return charts
    shared = [part for part in titles[plain[0]] if all(part in titles[row] for row in plain)]
    own = {row: " ".join(part for part in titles[row] if part not in shared) for row in plain}
    panels = [replace(score_panel(row, names), title=own[row]) for row in plain]
    return [_by_schedule(" ".join(shared), panels, plain, names), *charts]


def page_charts(report: Report) -> Iterator[Chart]:
    """Every curve of a row. A grid has its cells, also on validation, and the curves of the cell to use."""
    titles, names = _whole_titles(report.rows), report.names
    advised = {each.choices[each.schedule].row for each in report.answers if each.schedule in each.choices}
    for block, title in _titled_blocks(report):
        if _is_grid(block):
            metrics = dict.fromkeys([*report.metrics[block.rows[0]], "peak-val", "val-loss"])
            yield from grid_charts(block, title, list(metrics), names)
        for row in block.rows:
            if row.has_results and (row in advised or not _is_grid(block)):
                curves = curve_panels(row, ["val", "loss", "val_loss"], names)
                panels = [score_panel(row, names), *curves, *retain_panels(row, names)]
                yield _by_schedule(" ".join(titles[row]), panels, [row], names)


def _columns(chart: Chart) -> int:
    return 2 if len(chart.panels) == 4 else min(3, len(chart.panels))


def _legend(chart: Chart, width: float) -> tuple[list[str], int]:
    """Its names, and the fewest columns that make it as low as this width allows."""
    names = [folded(name, 40) for name in chart.legend]
    widest = 0.7 + _CHARACTER * max(len(line) for name in names for line in name.split("\n"))
    return names, ceil(len(names) / ceil(len(names) / max(1, int(width / widest))))


def _height(chart: Chart, width: float) -> float:
    names, columns = _legend(chart, width)
    lines = ceil(len(names) / columns) * (1 + max(name.count("\n") for name in names))
    return _PANEL[1] * ceil(len(chart.panels) / _columns(chart)) + _LINE * (lines + 2)


def _draw(chart: Chart, part: SubFigure, width: float) -> None:
    for index, panel in enumerate(chart.panels):
        panel.draw(part.add_subplot(ceil(len(chart.panels) / _columns(chart)), _columns(chart), index + 1))
    if chart.title:
        part.suptitle(folded(chart.title, int(width / _CHARACTER / 1.2)))
    names, columns = _legend(chart, width)
    keys = [Line2D([], [], color=colour, lw=3) for colour in chart.legend.values()]
    part.legend(keys, names, loc="outside lower center", ncols=columns, handlelength=1.4, columnspacing=1.4)


def results_figure(report: Report) -> Figure:
    if not (charts := _figure_charts(report)):
        raise InputError("there is nothing to plot: no run has finished")
    shown, cut = first_panels(charts, _MOST_PANELS)
    width = max(6.4, _PANEL[0] * max(map(_columns, shown)))
    heights = [_height(chart, width) for chart in shown]
    note = f"{spread_note(report.rows)} {cut}"
    with style():
        figure = Figure(figsize=(width, sum(heights) + _LINE))
        parts = figure.subfigures(len(shown), squeeze=False, height_ratios=heights)
        for chart, (part,) in zip(shown, parts, strict=True):
            _draw(chart, part, width)
        figure.supxlabel(folded(note, int(width / _CHARACTER)), size="small")
    return figure


def panel_figure(panel: Panel) -> Figure:
    """For a page, which arranges panels to fit its window."""
    with style():
        figure = Figure(figsize=_PANEL)
        panel.draw(figure.add_subplot())
    return figure

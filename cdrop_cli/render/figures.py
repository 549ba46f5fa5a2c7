"""Figures of results: learning curves, the switch experiment, grids and paired differences."""

from collections.abc import Callable
from functools import partial
from math import ceil
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cdrop_cli.analysis.grids import Block, as_key, grids
from cdrop_cli.analysis.rows import Row
from cdrop_cli.analysis.verdict import Verdict
from cdrop_cli.base.errors import InputError
from cdrop_cli.dropout.schedules import retain_at
from cdrop_cli.render.canvas import colours, style
from cdrop_cli.render.compose import Report
from cdrop_cli.render.labels import axis_label, cell_label, row_titles, value_label

MOST_PANELS = 24
_MOST_CURVE_PANELS = 2
Panel = Callable[[Axes], None]


def _curves(row: Row, title: str, series: str, axes: Axes) -> None:
    """Each schedule's mean over seeds, in a band of one standard deviation."""
    palette, settled = colours(row.arms), []
    for label, arm in row.arms.items():
        if curves := [run.record.result.curves for run in arm.done]:
            values = np.array([getattr(each, series) for each in curves])
            mean, spread = values.mean(0), values.std(0, ddof=min(1, len(values) - 1))
            axes.plot(curves[0].step, mean, color=palette[label], label=label, lw=1.3, marker="o" * (len(mean) < 3))
            axes.fill_between(curves[0].step, mean - spread, mean + spread, color=palette[label], alpha=0.15, lw=0)
            settled += [*(mean - spread)[len(mean) // 10 :], *(mean + spread)[len(mean) // 10 :]]
    if series == "test" and max(settled) > min(settled):  # the climb from chance would flatten all that follows
        room = (max(settled) - min(settled)) / 10
        axes.set_ylim(min(settled) - room, max(settled) + room)
    axes.set(
        title=title, xlabel="gradient updates", ylabel="test accuracy (%)" if series == "test" else "training loss"
    )
    axes.locator_params("x", nbins=5)
    axes.legend(ncols=1 + len(row.arms) // 6)


def _retain(row: Row, title: str, axes: Axes) -> None:
    target = min((value for key, value in row.settings.items() if key.startswith("retain.")), default=1.0)
    for (label, arm), colour in zip(row.arms.items(), colours(row.arms).values(), strict=True):
        steps = np.linspace(0, row.record.total_steps - 1, len(arm.role.strengths))
        axes.plot(steps, retain_at(target, np.array(arm.role.strengths)), color=colour, label=label, lw=1.3)
    axes.set(title=title, xlabel="gradient updates", ylabel="retain probability θ(t)")
    axes.locator_params("x", nbins=5)


def _spread(grid: Block, metric: str, title: str, axes: Axes) -> None:
    """Lines along a numeric axis if there is one with three values, else bars; whiskers are a standard deviation."""

    def levels(axis: str) -> list[object]:
        return list({as_key(row.role.cell[axis]): row.role.cell[axis] for row in grid.rows}.values())

    numeric = [
        axis for axis in grid.axes if len(levels(axis)) > 2 and all(type(at) in (int, float) for at in levels(axis))
    ]
    along = (numeric or grid.axes)[0]
    others = [axis for axis in grid.axes if axis != along]
    series: dict[str, list[tuple[object, float, float]]] = {}
    for row in grid.rows:
        for label, arm in row.arms.items():
            if values := list(arm.values(metric).values()):
                name = ", ".join(filter(None, [label * (not grid.is_pivot), cell_label(row, others)]))
                spread = float(np.std(values, ddof=min(1, len(values) - 1)))
                series.setdefault(name, []).append((row.role.cell[along], float(np.mean(values)), spread))
    palette = {} if grid.is_pivot or others else colours(series)
    for index, (name, points) in enumerate(series.items()):
        places, means, spreads = zip(*(sorted(points) if numeric else points), strict=True)  # type: ignore[type-var]
        if numeric:
            axes.errorbar(places, means, spreads, marker="o", ms=4, capsize=3, label=name, color=palette.get(name))
        else:
            thickness = 0.8 / len(series)
            centres = [levels(along).index(place) - 0.4 + thickness * (index + 0.5) for place in places]
            axes.bar(centres, means, thickness, yerr=spreads, capsize=2, label=name, color=palette.get(name))
    if numeric:
        ticks = np.array(levels(along), float)
        axes.set_xscale("log" if ticks.min() > 0 and ticks.max() / ticks.min() > 12 else "linear")
        axes.set_xticks(ticks, map(value_label, levels(along)))
        axes.minorticks_off()
    else:
        many = len(levels(along)) > 4
        names = [fill(value_label(level), 30 if many else 18) for level in levels(along)]
        axes.set_xticks(range(len(names)), names, rotation=60 * many, ha="right" if many else "center", size="small")
    axes.set(title=title, xlabel=axis_label(along), ylabel=metric)
    if any(series):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _facets(grid: Block) -> list[tuple[str, Block]]:
    """A grid with many axes as several with at most two each (one, if schedules take a dimension)."""
    keep = 2 if grid.is_pivot else 1
    inner = sorted(grid.axes, key=lambda axis: -len({as_key(row.role.cell[axis]) for row in grid.rows}))[:keep]
    facets: dict[str, list[Row]] = {}
    for row in grid.rows:
        facets.setdefault(cell_label(row, [axis for axis in grid.axes if axis not in inner]), []).append(row)
    return [(name, Block(rows, inner)) for name, rows in facets.items()]


def _panels(report: Report) -> list[Panel]:
    rows = [row for row in report.rows if any(arm.done for arm in row.arms.values())]
    titles = {row: fill(title, 50) for row, title in row_titles(rows).items()}
    panels: list[Panel] = []
    for grid in grids(rows):
        if grid.is_pivot or len(grid.rows) > _MOST_CURVE_PANELS:
            for name, facet in _facets(grid):
                title = fill(", ".join(filter(None, [facet.rows[0].recipe, name])), 50)
                panels += [partial(_spread, facet, metric, title) for metric in report.metrics[facet.rows[0]]]
            continue
        for row in grid.rows:
            if any(label.startswith("switch") for label in row.arms):
                panels += [partial(_retain, row, titles[row]), partial(_curves, row, titles[row], "loss")]
            panels.append(partial(_curves, row, titles[row], "test"))
    return panels


def results_figure(report: Report) -> Figure:
    """Figure 3 for a row, Figure 4 where it has a switch, and bars or lines for a grid."""
    if not (panels := _panels(report)):
        raise InputError("there is nothing to plot: no run has finished")
    shown = panels[:MOST_PANELS]
    columns = 3 if len(shown) % 3 == 0 else min(2, len(shown))
    with style():
        figure = Figure(figsize=(4.6 * columns + 2, 4.2 * ceil(len(shown) / columns)))
        for index, panel in enumerate(shown):
            panel(figure.add_subplot(ceil(len(shown) / columns), columns, index + 1))
        if len(shown) < len(panels):
            figure.suptitle(f"The first {len(shown)} of {len(panels)} panels")
    return figure


def differences_figure(verdict: Verdict) -> Figure | None:
    """Each seed's paired difference, and the mean with its 95% interval."""
    if not (judged := [(each, each.difference) for each in verdict.comparisons if each.difference]):
        return None
    several = len({comparison.pairing.context for comparison, _ in judged}) > 1
    with style():
        figure = Figure(figsize=(8, min(40.0, 1 + 0.4 * len(judged))))
        axes = figure.add_subplot()
        for place, (comparison, found) in enumerate(judged):
            colour = {"better": "tab:green", "worse": "tab:red"}.get(comparison.outcome, "tab:gray")
            differences = comparison.pairing.differences
            axes.plot(differences, [place + 0.22] * len(differences), "|", color=colour, alpha=0.6)
            axes.errorbar(found.mean, place, xerr=found.margin, fmt="o", color=colour, capsize=4)
        names = [f"{each.pairing.context}: " * several + each.pairing.name for each, _ in judged]
        axes.set_yticks(range(len(names)), [fill(name, 50) for name in names])
        axes.axvline(0, color="black", lw=1)
        axes.set(xlabel=f"points of test accuracy, against {verdict.baseline}", ylim=(len(names) - 0.4, -0.6))
    return figure

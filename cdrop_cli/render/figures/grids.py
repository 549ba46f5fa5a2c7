"""A grid's cells side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cdrop_cli.analysis.blocks import Block, grouped
from cdrop_cli.analysis.rows import Row
from cdrop_cli.objectives.metrics import METRICS
from cdrop_cli.render.canvas import colours
from cdrop_cli.render.figures.charts import Chart, Panel, deviation, folded, loss_title, score_title
from cdrop_cli.render.labels import axis_label, cell_label, value_label
from cdrop_cli.render.layouts import Names

_TICK_ROOM = 48
"""The characters that fit along a panel."""


@dataclass(frozen=True)
class _Point:
    row: Row
    name: str
    """Of its line."""
    mean: float
    whisker: float


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """At 0, 1, …, and slanted if a word would not fit."""
    room = max(1, _TICK_ROOM // len(names) - 1)
    if all(len(word) <= room for name in names for word in name.split()):
        axes.set_xticks(range(len(names)), [folded(name, room) for name in names])
    else:
        slanted = [folded(name, 26) for name in names]
        axes.set_xticks(range(len(names)), slanted, rotation=40, ha="right", rotation_mode="anchor", size="small")
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.grid(False, axis="x")


def _is_a_scale(block: Block, axis: str) -> bool:
    return len(block.levels(axis)) > 2 and block.is_numeric(axis)


def _plot_lines(
    points: Sequence[_Point], along: str, levels: list[Any], palette: Mapping[str, str], axes: Axes
) -> None:
    for line in grouped(sorted(points, key=lambda point: point.row.role.cell[along]), lambda point: point.name):
        places, means, whiskers = zip(
            *((each.row.role.cell[along], each.mean, each.whisker) for each in line), strict=True
        )
        axes.errorbar(places, means, whiskers, marker="o", ms=4, capsize=3, color=palette[line[0].name])
    axes.set_xscale("log" if min(levels) > 0 and max(levels) / min(levels) > 12 else "linear")
    axes.set_xticks(levels, map(value_label, levels))
    axes.minorticks_off()


def _plot_dots(points: Sequence[_Point], along: str, levels: list[Any], palette: Mapping[str, str], axes: Axes) -> None:
    """Not bars, which have to start at 0 and so hide the differences."""
    shifts = dict(zip(palette, np.linspace(-0.35, 0.35, len(palette) + 2)[1:-1], strict=True))
    for point in points:
        place = levels.index(point.row.role.cell[along]) + shifts[point.name]
        axes.errorbar(place, point.mean, point.whisker, fmt="o", capsize=3, color=palette[point.name])
    name_ticks(axes, list(map(value_label, levels)))


def _quantity(row: Row, metric: str) -> str:
    meaning = METRICS[metric].meaning(row.data.score)
    if row.record.maker != "engine":  # its scores are as given, from no known evaluation
        meaning = f"{'test' if METRICS[metric].split == 'test' else 'validation'} {row.data.score.name}"
    if METRICS[metric].quantity == "loss":
        return loss_title(row, meaning)
    return score_title(row, meaning, is_difference=metric == "gap")


def grid_charts(block: Block, title: str, metrics: Sequence[str], names: Names) -> list[Chart]:
    """One axis runs along a panel. Its lines are the schedules, or else a second axis; other axes make more panels."""
    along, *others = sorted(block.axes, key=lambda axis: (not _is_a_scale(block, axis), -len(block.levels(axis))))
    lined, outer = (others[:1], others[1:]) if block.is_pivot else ([], others)
    if lined:
        palette = colours(cell_label(row, lined) for row in block.rows)
    else:
        drawn = {label for row in block.rows for label, arm in row.arms.items() if arm.finished}
        palette = {names[label]: colour for label, colour in colours(names).items() if label in drawn}

    def plot(points: Sequence[_Point], on_scale: Sequence[_Point], axes: Axes) -> None:
        (_plot_lines if _is_a_scale(block, along) else _plot_dots)(points, along, block.levels(along), palette, axes)
        ends = [(0, each.mean + side * each.whisker) for each in on_scale for side in (-1, 1)]
        axes.update_datalim(ends, updatex=False)
        axes.autoscale(axis="y")
        axes.set_xlabel(folded(axis_label(along), _TICK_ROOM))

    def panels(metric: str) -> list[Panel]:
        """All on one scale."""
        points = [
            _Point(row, cell_label(row, lined) or names[label], values.mean(), float(deviation(values)))
            for row in block.rows
            for label, arm in row.arms.items()
            if len(values := np.array(list(arm.values(metric).values())))
        ]
        return [
            Panel(_quantity(facet[0].row, metric), partial(plot, facet, points), cell_label(facet[0].row, outer))
            for facet in grouped(points, lambda point: cell_label(point.row, outer))
        ]

    found = {metric: own for metric in metrics if (own := panels(metric))}
    if outer:
        return [Chart(f"{title}, {metric}", own, palette, block.rows) for metric, own in found.items()]
    return [Chart(title, [panel for own in found.values() for panel in own], palette, block.rows)] if found else []

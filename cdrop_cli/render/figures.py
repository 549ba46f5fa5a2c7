"""Figures of results: learning curves, the switch experiment, grids and paired differences."""

from collections.abc import Callable
from functools import partial
from math import ceil
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cdrop_cli.analysis.blocks import Block, blocks, grouped
from cdrop_cli.analysis.rows import Arm, Row
from cdrop_cli.base.errors import InputError
from cdrop_cli.dropout.schedules import retain_at
from cdrop_cli.objectives.metrics import METRICS
from cdrop_cli.render.canvas import colours, style
from cdrop_cli.render.compose import Report
from cdrop_cli.render.labels import axis_label, axis_title, cell_label, examples_name, row_titles, value_label
from cdrop_cli.render.layouts import Names
from cdrop_cli.render.verdicts import Wording

MOST_PANELS = 24
_MOST_CURVE_PANELS = 2
Panel = Callable[[Axes], None]


def _deviation(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Over seeds, which run along the first axis."""
    return values.std(0, ddof=min(1, len(values) - 1))


def _series(arm: Arm, series: str) -> NDArray[np.float64]:
    """Seeds × evaluations, with each seed's folds pooled."""
    seeds = list(arm.finished.values())
    curves = np.array([[getattr(run.record.result.curves, series) for run in folds] for folds in seeds])
    pooled = partial(np.average, axis=1, weights=[run.record.data.test for run in seeds[0]])
    return arm.score.from_mean(pooled(arm.score.to_mean(curves))) if series == "test" else pooled(curves)


def _curves(row: Row, title: str, series: str, names: Names, axes: Axes) -> None:
    """Each schedule's mean over seeds, in a band of one standard deviation."""
    palette, score, settled = colours(names), row.data.score, []
    for label, arm in row.arms.items():
        if arm.finished:
            steps, values = arm.done[0].record.result.curves.step, _series(arm, series)
            mean, deviation, marker = values.mean(0), _deviation(values), "o" if len(steps) < 3 else ""
            axes.plot(steps, mean, color=palette[label], label=names[label], lw=1.3, marker=marker)
            axes.fill_between(steps, mean - deviation, mean + deviation, color=palette[label], alpha=0.15, lw=0)
            settled += [*(mean - deviation)[len(mean) // 10 :], *(mean + deviation)[len(mean) // 10 :]]
    if series == "test" and max(settled) > min(settled):  # the climb from chance would flatten all that follows
        room = (max(settled) - min(settled)) / 10
        axes.set_ylim(min(settled) - room, max(settled) + room)
    quantity = axis_title(f"test {score.name}", score.unit) if series == "test" else "training loss"
    axes.set(title=title, xlabel="gradient updates", ylabel=quantity)
    axes.locator_params("x", nbins=5)
    axes.legend(ncols=1 + len(row.arms) // 6)


def _retain(row: Row, title: str, names: Names, axes: Axes) -> None:
    target = min((value for key, value in row.settings.items() if key.startswith("retain.")), default=1.0)
    for label, arm in row.arms.items():
        steps = np.linspace(0, row.record.total_steps - 1, len(arm.role.strengths))
        axes.plot(steps, retain_at(target, np.array(arm.role.strengths)), color=colours(names)[label], lw=1.3)
    axes.set(title=title, xlabel="gradient updates", ylabel="retain probability θ(t)")
    axes.locator_params("x", nbins=5)


def _cells(block: Block, metric: str, title: str, names: Names, axes: Axes) -> None:
    """Lines along a numeric axis if there is one with three values, else bars; whiskers are a standard deviation."""
    numeric = [axis for axis in block.axes if len(block.levels(axis)) > 2 and block.is_numeric(axis)]
    along = (numeric or block.axes)[0]
    levels, others = block.levels(along), [axis for axis in block.axes if axis != along]
    series: dict[str, list[tuple[object, float, float]]] = {}
    for row in block.rows:
        for label, arm in row.arms.items():
            if len(values := np.array(list(arm.values(metric).values()))):
                name = cell_label(row, others) if block.is_pivot else names[label]
                series.setdefault(name, []).append((row.role.cell[along], values.mean(), float(_deviation(values))))
    palette = {} if block.is_pivot else {names[label]: colour for label, colour in colours(names).items()}
    for index, (name, points) in enumerate(series.items()):
        places, means, whiskers = zip(*(sorted(points) if numeric else points), strict=True)  # type: ignore[type-var]
        if numeric:
            axes.errorbar(places, means, whiskers, marker="o", ms=4, capsize=3, label=name, color=palette.get(name))
        else:
            thickness = 0.8 / len(series)
            centres = [levels.index(place) - 0.4 + thickness * (index + 0.5) for place in places]
            axes.bar(centres, means, thickness, yerr=whiskers, capsize=2, label=name, color=palette.get(name))
    if numeric:
        axes.set_xscale("log" if min(levels) > 0 and max(levels) / min(levels) > 12 else "linear")
        axes.set_xticks(levels, map(value_label, levels))
        axes.minorticks_off()
    else:
        width, rotation, side = (30, 60, "right") if len(levels) > 4 else (18, 0, "center")
        ticks = [fill(value_label(level), width) for level in levels]
        axes.set_xticks(range(len(ticks)), ticks, rotation=rotation, ha=side, size="small")
    score = block.rows[0].data.score
    quantity = axis_title(f"{metric} {score.name}", score.unit) if METRICS[metric].split else metric
    axes.set(title=title, xlabel=axis_label(along), ylabel=quantity)
    if any(series):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _facets(block: Block) -> list[tuple[str, Block]]:
    """A block with many axes as several with at most two each (one, if schedules take a dimension)."""
    inner = sorted(block.axes, key=lambda axis: -len(block.levels(axis)))[: 2 if block.is_pivot else 1]
    outer = [axis for axis in block.axes if axis not in inner]
    facets = grouped(block.rows, lambda row: cell_label(row, outer))
    return [(cell_label(rows[0], outer), Block(rows, inner)) for rows in facets]


def _panels(report: Report) -> list[Panel]:
    rows, names = [row for row in report.rows if row.has_results], report.names
    titles = {row: fill(title, 50) for row, title in row_titles(rows).items()}
    panels: list[Panel] = []
    for block in blocks(rows):
        if block.is_pivot or len(block.rows) > _MOST_CURVE_PANELS:
            for name, facet in _facets(block):
                title = fill(", ".join(filter(None, [facet.rows[0].recipe, name])), 50)
                panels += [partial(_cells, facet, metric, title, names) for metric in report.metrics[facet.rows[0]]]
            continue
        for row in block.rows:
            if any(label.startswith("switch") for label in row.arms):
                panels += [partial(_retain, row, titles[row], names), partial(_curves, row, titles[row], "loss", names)]
            panels.append(partial(_curves, row, titles[row], "test", names))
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
        figure.supxlabel("Means over seeds; bands and whiskers are ±1 standard deviation across seeds.", size="small")
    return figure


def differences_figure(wording: Wording) -> Figure | None:
    """Each seed's paired difference, and the mean with its 95% interval."""
    if not (judged := [(each, each.difference) for each in wording.verdict.comparisons if each.difference]):
        return None
    pairings = [comparison.pairing for comparison, _ in judged]
    scores = dict.fromkeys(pairing.arm.score for pairing in pairings)
    with style():
        figure = Figure(figsize=(8, min(40.0, 1.2 + 0.4 * len(judged))))
        axes = figure.add_subplot()
        for place, (comparison, found) in enumerate(judged):
            colour = {"better": "tab:green", "worse": "tab:red"}.get(comparison.outcome, "tab:gray")
            differences = comparison.pairing.differences
            axes.plot(differences, np.full(len(differences), place + 0.22), "|", color=colour, alpha=0.6)
            axes.errorbar(found.mean, place, xerr=found.margin, fmt="o", color=colour, capsize=4)
        names = [wording.name(pairing) for pairing in pairings]
        if wording.has_contexts:
            names = [f"{wording.context(pairing)}: {wording.name(pairing)}" for pairing in pairings]
        axes.set_yticks(range(len(names)), [fill(name, 50) for name in names])
        axes.axvline(0, color="black", lw=1)
        quantities = dict.fromkeys(axis_title(f"test {score.name}", score.difference_unit) for score in scores)
        direction = "; lower is better" if all(score.lower_is_better for score in scores) else ""
        axes.set_xlabel(f"difference in {' or '.join(quantities)} from {wording.baseline}{direction}")
        axes.set_ylim(len(names) - 0.4, -0.6)
        covered = dict.fromkeys(
            f"seeds and {examples_name(scores)}" if found.limit else "seeds only" for _, found in judged
        )
        figure.supxlabel(f"Whiskers are 95% intervals over {', or '.join(covered)}; each tick is a seed.", size="small")
    return figure

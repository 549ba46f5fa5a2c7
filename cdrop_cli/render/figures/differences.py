"""A verdict as a figure."""

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.rows import Row
from cdrop_cli.analysis.statistics import Estimate
from cdrop_cli.analysis.verdict import Comparison, Finding
from cdrop_cli.render.canvas import style
from cdrop_cli.render.figures.charts import folded, score_title
from cdrop_cli.render.labels import examples_name
from cdrop_cli.render.verdicts import Wording

Judged = tuple[Comparison, Estimate]
_MARKS: dict[object, tuple[str, str]] = {Finding.better: ("tab:green", "o"), Finding.worse: ("tab:red", "s")}
_LINE = 0.32
"""In inches."""


def _scale(row: Row) -> Hashable:
    """Rows with the same one can share an axis. A score without a unit has a scale of its own."""
    score = row.data.score
    return score.name, score.sign, score.unit or (row.recipe, score_title(row, ""))


def _name(comparison: Comparison, wording: Wording) -> str:
    return folded(wording.name(comparison.pairing), 24)


def _sections(judged: Sequence[Judged], wording: Wording) -> list[list[Judged]]:
    return grouped(judged, lambda each: wording.context(each[0].pairing))


def _lines(judged: Sequence[Judged], wording: Wording) -> int:
    return len(judged) + (len(_sections(judged, wording)) if wording.has_contexts else 0)


def _plot(judged: Sequence[Judged], wording: Wording, axes: Axes) -> None:
    places, names = iter(range(_lines(judged, wording))), {}
    for section in _sections(judged, wording):
        if wording.has_contexts:
            heading, backing = folded(wording.context(section[0][0].pairing), 48), {"color": "white", "pad": 1}
            where = axes.get_yaxis_transform()
            axes.text(
                0.01, next(places), heading, transform=where, va="center", size="small", style="italic", bbox=backing
            )
        for (comparison, found), place in zip(section, places, strict=False):
            colour, marker = _MARKS.get(comparison.outcome, ("dimgray", "o"))
            seeds, face = comparison.pairing.differences, colour if comparison.outcome in _MARKS else "white"
            axes.plot(seeds, np.full(len(seeds), place + 0.28), "|", color=colour, alpha=0.6, ms=5)
            axes.errorbar(found.mean, place, xerr=found.margin, fmt=marker, color=colour, mfc=face, capsize=3)
            names[place] = _name(comparison, wording)
    axes.set_yticks(list(names), names.values())
    axes.set_ylim(max(names) + 0.7, -0.6)
    axes.axvline(0, color="black", lw=1, zorder=1)
    axes.locator_params("x", nbins=6)
    row = judged[0][0].pairing.row
    quantity = score_title(row, f"test {row.data.score.name}", is_difference=True)
    direction = "lower" if row.data.score.lower_is_better else "higher"
    axes.set_xlabel(folded(f"difference from {wording.baseline} in {quantity}; {direction} is better", 46))


def differences_figure(wording: Wording) -> Figure | None:
    """Each seed's paired difference, and the mean with its 95% interval. Each unit has an axis of its own."""
    if not (judged := [(each, each.difference) for each in wording.verdict.comparisons if each.difference]):
        return None
    panels = grouped(judged, lambda each: _scale(each[0].pairing.row))
    most_lines = 1 + max(_name(comparison, wording).count("\n") for comparison, _ in judged)
    heights = [_LINE * max(1, 0.65 * most_lines) * (_lines(panel, wording) + 0.3) for panel in panels]
    examples = examples_name(comparison.pairing.arm.score for comparison, _ in judged)
    covered = dict.fromkeys(f"seeds and {examples}" if found.limit else "seeds only" for _, found in judged)
    with style():
        figure = Figure(figsize=(5.4, sum(heights) + 0.75 * len(panels) + 0.5))
        for panel, (axes,) in zip(
            panels, figure.subplots(len(panels), squeeze=False, height_ratios=heights), strict=True
        ):
            _plot(panel, wording, axes)
        figure.supxlabel(
            f"Whiskers are 95% intervals over {', or '.join(covered)}.\n"
            "Ticks are seeds. Green is better, a red square worse, and hollow a tie.",
            size="small",
        )
    return figure

"""Validation score against rate, for each schedule that a search tried."""

from math import sqrt

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.render.canvas import colours, style
from cdrop_cli.render.labels import axis_title
from cdrop_cli.render.tuning.wording import group_name
from cdrop_cli.store.journal import Candidate, Journal


def _fence(candidates: list[Candidate], sign: int) -> float:
    """The worst score that is drawn in its place. A few hopeless rates would otherwise flatten all the others."""
    poor, best = np.quantile([sign * (each.mean() or 0) for each in candidates], [0.25, 1])
    return float(sign * (poor - (best - poor)))


def _scatter(axes: Axes, candidates: list[Candidate], group: str, colour: str, fence: float, sign: int) -> None:
    rates, means = np.array([(each.retain[group], each.mean()) for each in candidates]).T
    sizes, beyond = np.array([16 * sqrt(len(each.scores)) for each in candidates]), sign * means < sign * fence
    axes.scatter(rates[~beyond], means[~beyond], sizes[~beyond], color=colour, alpha=0.7, lw=0)
    axes.scatter(rates[beyond], np.full(beyond.sum(), fence), 24, color=colour, marker="v" if sign > 0 else "^", lw=0)


def search_figure(journal: Journal, without: float | None, none_name: str) -> Figure:
    """A row for each group, and a column for each schedule. `without` is the score without dropout."""
    assert journal.score
    scored = [each for each in journal.candidates if each.mean() is not None]
    columns, groups = grouped(scored, lambda each: each.schedule), list(scored[0].retain)
    sign = journal.score.sign
    fence = _fence(scored, sign)
    palette = colours(each.schedule for each in scored)
    with style():
        figure = Figure(figsize=(1 + 2.3 * len(columns), 0.8 + 2.3 * len(groups)))
        panels = figure.subplots(len(groups), len(columns), sharex=True, sharey=True, squeeze=False)
        for column, alike in zip(panels.T, columns, strict=True):
            column[0].set_title(alike[0].schedule)
            best = next((each for each in journal.best if each in alike), None)
            for axes, group in zip(column, groups, strict=True):
                if without is not None:
                    axes.axhline(without, color="black", lw=1, ls="--", label=none_name)
                _scatter(axes, alike, group, palette[alike[0].schedule], fence, sign)
                if best:
                    ring = {"ms": 13, "mfc": "none", "mec": "black", "label": "finalist"}
                    axes.plot(best.retain[group], best.mean() or 0, "o", **ring)  # type: ignore[arg-type]
                axes.margins(0.08)
                axes.set_xlabel(f"retain, {group_name(group)}")
                axes.tick_params(labelbottom=True)
        figure.supylabel(axis_title(f"validation {journal.score.name}", journal.score.unit), size="medium")
        title = "Larger dots have more seeds, and triangles lie off the scale"
        figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, title=title)
    return figure

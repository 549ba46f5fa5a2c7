"""One row's schedules during training. A run may have recorded any of its curves, or none."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from cdrop_cli.analysis.rows import Arm, Row
from cdrop_cli.dropout.schedules import retain_at
from cdrop_cli.render.canvas import along_steps, colours
from cdrop_cli.render.figures.charts import Panel, Values, deviation, loss_title, score_title
from cdrop_cli.render.figures.grids import name_ticks
from cdrop_cli.render.layouts import Names

Series = Literal["test", "val", "loss", "val_loss"]


def _by_seed(arm: Arm, series: Series) -> tuple[Values, Values] | None:
    """Steps, and seeds × steps with each seed's folds pooled. Runs of unequal length end with the shortest."""
    recorded = [run.record.result.curves for run in arm.done]
    if not recorded or not all(len(getattr(each, series)) == len(each.step) > 1 for each in recorded):
        return None
    steps = np.array(min((each.step for each in recorded), key=max), float)
    values = np.array([np.interp(steps, each.step, getattr(each, series)) for each in recorded])
    sizes = [run.record.data.test for run in next(iter(arm.finished.values()))]
    by_fold = values.reshape(len(arm.finished), len(sizes), len(steps))
    if len(sizes) == 1:
        return steps, values
    if series in ("test", "val"):
        return steps, arm.score.from_mean(np.average(arm.score.to_mean(by_fold), axis=1, weights=sizes))
    return steps, np.average(by_fold, axis=1, weights=sizes)


def _plot_curves(curves: Mapping[str, tuple[Values, Values]], palette: Mapping[str, str], axes: Axes) -> None:
    """Each schedule's mean over seeds, in a band of one standard deviation."""
    settled = []
    for label, (steps, values) in curves.items():
        mean, band = values.mean(0), deviation(values)
        thickness, marker = 1.4 if len(steps) < 150 else 0.8, "o" if len(steps) < 5 else ""
        axes.plot(steps, mean, color=palette[label], lw=thickness, marker=marker, ms=4)
        axes.fill_between(
            steps, mean - band, mean + band, color=palette[label], alpha=min(0.15, 0.6 / len(curves)), lw=0
        )
        settled += [*(mean - band)[len(mean) // 10 :], *(mean + band)[len(mean) // 10 :]]
    if room := (max(settled) - min(settled)) / 10:  # the start from chance would flatten all that follows
        axes.set_ylim(min(settled) - room, max(settled) + room)
    along_steps(axes)


def curve_panels(row: Row, wanted: Sequence[Series], names: Names) -> list[Panel]:
    """For those of these series that the row has."""
    score = row.data.score
    quantities = {
        "test": score_title(row, f"test {score.name}"),
        "val": score_title(row, f"validation {score.name}"),
        "loss": loss_title(row, f"training {score.loss}"),
        "val_loss": loss_title(row, f"validation {score.loss}"),
    }
    panels = []
    for series in wanted:
        is_repeat = series == "val_loss" and score.loss == score.name and "val" in wanted
        curves = {label: found for label, arm in row.arms.items() if (found := _by_seed(arm, series))}
        if curves and not is_repeat:
            panels.append(Panel(quantities[series], partial(_plot_curves, curves, colours(names))))
    return panels


def _plot_scores(row: Row, names: Names, axes: Axes) -> None:
    scores = {label: found for label, arm in row.arms.items() if (found := arm.values(row.default_metric))}
    for place, (label, by_seed) in enumerate(scores.items()):
        values = np.array(list(by_seed.values()))
        axes.errorbar(place, values.mean(), deviation(values), fmt="o", capsize=3, color=colours(names)[label])
    name_ticks(axes, [names[label] for label in scores])


def score_panel(row: Row, names: Names) -> Panel:
    """Its test curves, or each schedule's one test score if there are none."""
    alone = Panel(score_title(row, f"test {row.data.score.name}"), partial(_plot_scores, row, names))
    return next(iter(curve_panels(row, ["test"], names)), alone)


def retain_panels(row: Row, names: Names) -> list[Panel]:
    """θ(t) of the group that drops most, if the row's rates and schedules are known."""
    target = min((value for key, value in row.settings.items() if key.startswith("retain.")), default=1.0)
    strengths = {label: np.array(arm.role.strengths) for label, arm in row.arms.items() if arm.role.strengths}

    def plot(axes: Axes) -> None:
        for label, strength in strengths.items():
            steps = np.linspace(0, row.record.total_steps - 1, len(strength))
            axes.plot(steps, retain_at(target, strength), color=colours(names)[label], lw=1.4)
        along_steps(axes)

    return [Panel("retain probability θ(t)", plot)] if strengths and target < 1 else []

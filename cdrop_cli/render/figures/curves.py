"""One row's schedules during training. A run may have recorded any of its curves, or none."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from cdrop_cli.analysis.rows import Arm, Row, StoredRun
from cdrop_cli.dropout.schedules import retain_at
from cdrop_cli.render.canvas import UPDATES, along_steps, colours
from cdrop_cli.render.figures.charts import Panel, Values, deviation, loss_title, score_title
from cdrop_cli.render.figures.grids import name_ticks
from cdrop_cli.render.layouts import Names

Series = Literal["test", "val", "loss", "val_loss"]
_MOST_POINTS = 1000


def _recorded(run: StoredRun, series: Series) -> dict[int, float]:
    """By step: what a function logged, or else the run's evaluations."""
    result = run.record.result
    evaluations = getattr(result.curves, series)
    if len(evaluations) == len(result.curves.step) and series not in result.logged:
        return dict(zip(result.curves.step, evaluations, strict=True))
    return dict(sorted(result.logged.get(series, {}).items()))


def _thinned(values: Values) -> Values:
    """Means of neighbours along the last axis, for a loss that was logged at every step."""
    runs = np.array_split(values, min(_MOST_POINTS, values.shape[-1]), axis=-1)
    return np.stack([neighbours.mean(-1) for neighbours in runs], axis=-1)


def _by_seed(arm: Arm, series: Series) -> tuple[Values, Values] | None:
    """Steps, and seeds × steps with each seed's folds pooled. Runs of unequal length end with the shortest."""
    recorded = [_recorded(run, series) for run in arm.done]
    if min(map(len, recorded), default=0) < 2:
        return None
    steps = np.array(list(min(recorded, key=max)), float)
    values = np.array([np.interp(steps, list(each), list(each.values())) for each in recorded])
    steps, values = _thinned(steps), _thinned(values)
    sizes = [run.record.data.test for run in next(iter(arm.finished.values()))]
    by_fold = values.reshape(len(arm.finished), len(sizes), len(steps))
    if len(sizes) == 1:
        return steps, values
    if series in ("test", "val"):
        return steps, arm.score.from_mean(np.average(arm.score.to_mean(by_fold), axis=1, weights=sizes))
    return steps, np.average(by_fold, axis=1, weights=sizes)


def _plot_curves(
    curves: Mapping[str, tuple[Values, Values]], palette: Mapping[str, str], across: str, axes: Axes
) -> None:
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
    along_steps(axes, across)


def curve_panels(row: Row, wanted: Sequence[Series], names: Names) -> list[Panel]:
    """For those of these series that the row has."""
    score = row.data.score
    quantities = {
        "test": score_title(row, f"test {score.name}"),
        "val": score_title(row, f"validation {score.name}"),
        "loss": loss_title(row, f"training {score.loss}"),
        "val_loss": loss_title(row, f"validation {score.loss}"),
    }
    across = UPDATES if row.record.maker == "engine" else "step, as logged"
    panels = []
    for series in wanted:
        is_repeat = series == "val_loss" and score.loss == score.name and "val" in wanted
        curves = {label: found for label, arm in row.arms.items() if (found := _by_seed(arm, series))}
        if curves and not is_repeat:
            panels.append(Panel(quantities[series], partial(_plot_curves, curves, colours(names), across)))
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
    """θ(t) of the group that drops most, or s(t) where the rates are a function's own."""
    target = min((value for key, value in row.settings.items() if key.startswith("retain.")), default=None)
    arms = {label: arm for label, arm in row.arms.items() if arm.finished and arm.role.strengths and not arm.lapse}

    def plot(axes: Axes) -> None:
        for label, arm in arms.items():
            strength = np.array(arm.role.strengths)
            steps = np.linspace(0, arm.done[0].record.total_steps - 1, len(strength))
            axes.plot(steps, strength if target is None else retain_at(target, strength), color=colours(names)[label])
        along_steps(axes)

    if not any(arm.done[0].record.total_steps and any(arm.role.strengths) for arm in arms.values()):
        return []
    return [Panel("dropout strength s(t)" if target is None else "retain probability θ(t)", plot)]

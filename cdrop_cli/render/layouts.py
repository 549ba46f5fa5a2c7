"""The three layouts of results: a plain table of scores, the paper's Table 1, and a pivot table for a grid."""

from collections.abc import Mapping, Sequence
from math import prod
from statistics import median

from cdrop_cli.analysis.blocks import Block, grouped
from cdrop_cli.analysis.intervals import gain, level
from cdrop_cli.analysis.rows import Arm, Row, schedules_of
from cdrop_cli.analysis.tuned import best_on_validation
from cdrop_cli.analysis.verdict import Verdict
from cdrop_cli.objectives.metrics import METRICS
from cdrop_cli.render.labels import (
    axis_label,
    cell_label,
    configurations,
    counted_range,
    dataset_title,
    examples_name,
    model_title,
    number,
    value_label,
)
from cdrop_cli.render.published import published_figure, published_line, published_notes
from cdrop_cli.render.table import BEST_MARK, Best, Table

Names = Mapping[str, str]
_MOST_COLUMNS = 6
_NAMING = {
    "engine": ("Dataset", "Model", "Settings"),
    "function": ("From", "Function", "Settings"),
    "elsewhere": ("From", "Model", "Settings"),
}


class Means:
    """Writes arms' means in one metric, and can then say what the intervals that it wrote cover."""

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self._crossed: list[Arm] = []
        self._seeds_only: list[Arm] = []

    def text(self, arm: Arm, interval: bool = True) -> str:
        decimals = METRICS[self.metric].decimals(arm.score)
        text = number(arm.mean(self.metric), decimals)
        if interval and (found := level(arm, self.metric)):
            text += f" ±{number(found.margin, decimals)}"
            (self._crossed if found.limit else self._seeds_only).append(arm)
        if self.metric == "peak-val" and arm.done and arm.done[0].record.maker == "engine":
            curves = [run.record.result.curves for run in arm.done]
            text += f"\nepoch {median(each.step[each.best(arm.score)] / each.steps_per_epoch for each in curves):.4g}"
        return text

    def notes(self) -> list[str]:
        if not self._crossed:
            return ["± is the 95% interval over seeds only."] if self._seeds_only else []
        examples = examples_name(arm.score for arm in self._crossed)
        if METRICS[self.metric].split == "val":
            examples = examples.replace("test", "validation", 1)
        exception = ", except in rows marked seeds only" if self._seeds_only else ""
        return [f"± is the 95% interval over seeds and {examples}{exception}."]


def _cell(text: str, arm: Arm, is_best: bool) -> str:
    text = "\n".join([text, *(f"{count} {trouble}" for trouble, count in arm.troubles.items())])
    return Best(text) if is_best else text


def _title(metric: str, rows: Sequence[Row]) -> str:
    seeds = counted_range({len(arm.finished) for row in rows for arm in row.arms.values()}, "seed")
    folds = {row.data.folds for row in rows}
    score, shown = rows[0].data.score, METRICS[metric]
    unit = f", in {score.unit}" if score.unit not in ("", "%") else ""
    direction = " (lower is better)" if shown.split and score.lower_is_better else ""
    meaning = shown.meaning(score)
    if rows[0].record.maker != "engine" and shown.split:
        meaning = f"the {'test' if shown.split == 'test' else 'validation'} score as given"
    title = f"{metric}: {meaning}{unit if shown.quantity == 'score' else ''}{direction}; {seeds}"
    return f"{title}, {counted_range(folds, 'fold')}" if max(folds) > 1 else title


def _best_of(row: Row, metric: str) -> str | None:
    rivals = {label: arm for label, arm in row.arms.items() if not arm.lapse}
    return best_on_validation(rivals, metric) if len(rivals) > 1 else None


def _best_notes(body: Sequence[Sequence[str]], metric: str, among: str = "") -> list[str]:
    is_marked = any(isinstance(cell, Best) for line in body for cell in line)
    return [f"{BEST_MARK} Best{among} on validation, by {METRICS[metric].chooser}."] if is_marked else []


def plain_table(rows: Sequence[Row], metric: str, published: bool, names: Names) -> Table:
    labels, configuration, means = schedules_of(rows), configurations(rows), Means(metric)
    naming = {row: [dataset_title(row), model_title(row), configuration[row]] for row in rows}
    filled = [place for place in range(3) if any(own[place] for own in naming.values())]
    lead = [_NAMING[rows[0].record.maker][place] for place in filled]
    body = []
    for row in rows:
        best = _best_of(row, metric)
        cells = {label: _cell(means.text(arm), arm, label == best) for label, arm in row.arms.items()}
        body.append([*(naming[row][place] for place in filled), *(cells.get(label, "") for label in labels)])
    notes = means.notes()
    if notes and len(labels) > 1:
        notes.append("Differences are paired, so they can be clear where these intervals overlap.")
    notes += [*_best_notes(body, metric), *(published_notes(rows, metric) if published else [])]
    return Table(_title(metric, rows), [*lead, *(names[label] for label in labels)], body, len(lead), notes)


def _is_relative(row: Row) -> bool:
    return "none" in row.arms and bool(row.arms["none"].finished)


def _has_boost(row: Row) -> bool:
    return _is_relative(row) and {"constant", "curriculum"} <= row.arms.keys()


def _table_one_text(row: Row, arm: Arm, means: Means, verdict: Verdict) -> str:
    if arm.label == "none" or not _is_relative(row):
        return means.text(arm, interval=not _is_relative(row))
    text = number(gain(row, arm.label, means.metric), METRICS[means.metric].decimals(arm.score), signed=True)
    if arm.label != "curriculum" or not _has_boost(row):
        return text
    percent = verdict.boost(row, means.metric)
    return f"{text} (n/a)" if percent is None else f"{text} ({number(percent, 1)}%)"


def table_one(rows: Sequence[Row], metric: str, published: bool, names: Names, verdict: Verdict) -> Table:
    """`verdict` is the one against `constant`."""
    labels, configuration, means = schedules_of(rows), configurations(rows, with_size_rule=True), Means(metric)
    body = []
    for row in rows:
        best = _best_of(row, metric)
        cells = {
            label: _cell(_table_one_text(row, arm, means, verdict), arm, label == best)
            for label, arm in row.arms.items()
        }
        naming = [dataset_title(row), model_title(row), configuration[row], str(len(row.data.classes))]
        body.append([*naming, *(cells.get(label, "") for label in labels)])
        if published and (theirs := published_line(row)):
            body.append(["published", "", "", "", *(theirs.get(label, "") for label in labels)])

    notes = []
    if any(_is_relative(row) and len(row.arms) > 1 for row in rows):
        gloss = ", the paper's Unregularized network" if names["none"] == "none" else ""
        notes.append(f"Signed figures are differences from {names['none']}{gloss}.")
    notes += [*means.notes(), *_best_notes(body, metric), *(published_notes(rows, metric) if published else [])]
    headers = {**names, "curriculum": "curriculum (boost)"} if any(map(_has_boost, rows)) else names
    header = ["Dataset", "Architecture", "Configuration", "Classes", *(headers[label] for label in labels)]
    short = {"Architecture": "Model", "Configuration": "Config", "curriculum (boost)": "curriculum\n(boost)"}
    return Table(_title(metric, rows), header, body, 4, notes, short)


def pivot(block: Block, metric: str, published: bool, name: str) -> Table:
    """The last axes go across, as far as six columns allow, and the others go down."""
    sizes = [len(block.levels(axis)) for axis in block.axes]
    cut = next(cut for cut in range(1, len(sizes) + 1) if prod(sizes[cut:]) <= _MOST_COLUMNS)
    down, across = block.axes[:cut], block.axes[cut:]

    def place(row: Row, axes: Sequence[str]) -> tuple[str, ...]:
        return tuple(value_label(row.role.cell[axis]) for axis in axes)

    at = {(place(row, down), place(row, across)): row for row in block.rows}
    arms = {row: next(iter(row.arms.values())) for row in block.rows}
    lines, columns = (list(dict.fromkeys(places)) for places in zip(*at, strict=True))
    rivals = grouped(block.rows, lambda row: (place(row, across), row.content))
    best = {best_on_validation({row: arms[row] for row in alike}, metric) for alike in rivals if len(alike) > 1}
    body, means = [], Means(metric)
    for line in lines:
        cells = [at.get((line, column)) for column in columns]
        body.append([*line, *(_cell(means.text(arms[row]), arms[row], row in best) if row else "" for row in cells)])
        if published and any(theirs := [published_figure(row, metric) if row else "" for row in cells]):
            body.append(["published", *("" for _ in down[1:]), *theirs])

    notes = [f"Columns: {' and '.join(map(axis_label, across))}."] if across else []
    notes += [*means.notes(), *_best_notes(body, metric, " of its column")]
    if across and len({row.content for row in block.rows}) == 1 and (winner := best_on_validation(arms, metric)):
        notes.append(f"Best of all: {cell_label(winner, block.axes)}.")
    notes += published_notes(block.rows, metric) if published else []
    headers = ["\n".join(column) or metric for column in columns]
    return Table(f"{name}, {_title(metric, block.rows)}", [*map(axis_label, down), *headers], body, len(down), notes)

"""The two layouts of results: the paper's Table 1, and a pivot table for a grid."""

from collections.abc import Iterable, Sequence
from math import prod
from statistics import fmean, median

from cdrop_cli.analysis.grids import Block, as_key
from cdrop_cli.analysis.rows import Arm, Row, best_on_validation, in_order
from cdrop_cli.analysis.statistics import boost, estimate, paired
from cdrop_cli.objectives.metrics import METRICS
from cdrop_cli.render.labels import (
    axis_label,
    cell_label,
    configurations,
    counted,
    dataset_title,
    model_title,
    number,
    value_label,
)
from cdrop_cli.render.published import published_figure, published_line, published_notes
from cdrop_cli.render.table import BEST_MARK, Best, Table

_MOST_COLUMNS = 6
_HEADERS = {
    "none": "Unregularized\nnetwork",
    "constant": "Dropout",
    "anti": "Anti-\nCurriculum",
    "curriculum": "Curriculum Dropout\n(boost)",
}
_SHORT = {
    "Architecture": "Model",
    "Configuration": "Config",
    _HEADERS["none"]: "Unreg.",
    _HEADERS["anti"]: "Anti",
    _HEADERS["curriculum"]: "Curriculum\n(boost)",
}


def gain(row: Row, label: str, metric: str) -> float | None:
    """An arm's mean difference from the unregularized network, over the seeds that both finished."""
    if label not in row.arms or "none" not in row.arms:
        return None
    differences = paired(row.arms[label].values(metric), row.arms["none"].values(metric))
    return fmean(differences) if differences else None


def boost_of(row: Row, metric: str) -> float | None:
    return boost(gain(row, "constant", metric), gain(row, "curriculum", metric))


def _with_troubles(text: str, arm: Arm) -> str:
    return "\n".join([text, *(f"{count} {status}" for status, count in arm.troubles.items())])


def _level(arm: Arm, metric: str, interval: bool) -> str:
    values, decimals = list(arm.values(metric).values()), METRICS[metric].decimals(arm.score)
    text = number(arm.mean(metric), decimals)
    if interval and len(values) > 1:
        text += f" ±{number(estimate(values, 100 / arm.done[0].record.data.test).margin, decimals)}"
    if metric == "peak-val" and values:
        curves = [run.record.result.curves for run in arm.done]
        text += f"\nepoch {median(each.step[each.best(arm.score)] / each.steps_per_epoch for each in curves):.4g}"
    return text


def _title(metric: str, arms: Iterable[Arm]) -> str:
    arms = list(arms)
    counts = {len(arm.done) for arm in arms}
    seeds = f"{min(counts)} to " * (len(counts) > 1) + counted(max(counts), "seed")
    return f"{metric}: {METRICS[metric].meaning(arms[0].score)}; {seeds}"


def table_one(rows: Sequence[Row], metric: str, published: bool) -> Table:
    labels = in_order(label for row in rows for label in row.arms)
    configuration, body, relative = configurations(rows), [], set()
    for row in rows:
        has_none = "none" in row.arms and bool(row.arms["none"].done)
        best = best_on_validation(row.arms, metric) if len(row.arms) > 1 else None
        line = [dataset_title(row), model_title(row), configuration[row], str(len(row.data.classes))]
        for label in labels:
            if (arm := row.arms.get(label)) is None:
                line.append("")
                continue
            if has_none and label != "none":
                relative.add(label)
                text = number(gain(row, label, metric), METRICS[metric].decimals(arm.score), signed=True)
                if label == "curriculum" and "constant" in row.arms:
                    text += " (n/a)" if (percent := boost_of(row, metric)) is None else f" ({number(percent, 1)}%)"
            else:
                text = _level(arm, metric, interval=not has_none)
            line.append((Best if label == best else str)(_with_troubles(text, arm)))
        body.append(line)
        if published and (theirs := published_line(row)):
            body.append(["published", "", "", "", *(theirs.get(label, "") for label in labels)])
    notes = ["Signed figures are differences from the unregularized network."] * bool(relative)
    if any(isinstance(cell, Best) for line in body for cell in line):
        notes.append(f"{BEST_MARK} Best on validation, by {METRICS[metric].chooser}.")
    notes += published_notes(rows, metric) if published else []
    headers = _HEADERS if "curriculum" in relative else _HEADERS | {"curriculum": "Curriculum\nDropout"}
    header = ["Dataset", "Architecture", "Configuration", "Classes", *(headers.get(label, label) for label in labels)]
    return Table(_title(metric, (arm for row in rows for arm in row.arms.values())), header, body, 4, notes, _SHORT)


def pivot(grid: Block, metric: str, published: bool, name: str) -> Table:
    """The last axes go across, as far as six columns allow, and the others go down."""
    sizes = [len({as_key(row.role.cell[axis]) for row in grid.rows}) for axis in grid.axes]
    cut = next(cut for cut in range(1, len(sizes) + 1) if prod(sizes[cut:]) <= _MOST_COLUMNS)
    down, across = grid.axes[:cut], grid.axes[cut:]

    def place(row: Row, axes: Sequence[str]) -> tuple[str, ...]:
        return tuple(value_label(row.role.cell[axis]) for axis in axes)

    at = {(place(row, down), place(row, across)): row for row in grid.rows}
    arms = {row: next(iter(row.arms.values())) for row in grid.rows}
    lines, columns = (list(dict.fromkeys(places)) for places in zip(*at, strict=True))
    rivals: dict[object, dict[Row, Arm]] = {}  # accuracies on different data cannot be ranked
    for (_, column), row in at.items():
        rivals.setdefault((column, row.data.fingerprint), {})[row] = arms[row]
    best = {best_on_validation(alike, metric) for alike in rivals.values() if len(alike) > 1} - {None}
    body = []
    for line in lines:
        cells = [at.get((line, column)) for column in columns]
        texts = [_with_troubles(_level(arms[row], metric, True), arms[row]) if row else "" for row in cells]
        body.append(
            [*line, *(Best(text) if row and row in best else text for row, text in zip(cells, texts, strict=True))]
        )
        if published and any(theirs := [published_figure(row, metric) if row else "" for row in cells]):
            body.append(["published", *[""] * (len(down) - 1), *theirs])

    notes = [f"Columns: {' and '.join(map(axis_label, across))}."] * bool(across)
    notes += ["± is the 95% interval over seeds."] * any(len(arm.done) > 1 for arm in arms.values())
    if best:
        notes.append(f"{BEST_MARK} Best of its column on validation, by {METRICS[metric].chooser}.")
    if len({row.data.fingerprint for row in grid.rows}) == 1 and (winner := best_on_validation(arms, metric)):
        notes.append(f"Best of all: {cell_label(winner, grid.axes)}.")
    notes += published_notes(grid.rows, metric) if published else []
    headers = ["\n".join(column) for column in columns]
    title = f"{name}, {_title(metric, arms.values())}"
    return Table(title, [*map(axis_label, down), *(text or metric for text in headers)], body, len(down), notes)

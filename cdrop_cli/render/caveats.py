"""What a reader needs to know beside the means: lost runs, unofficial data, the test set's size, rare classes."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from cdrop_cli.analysis.rows import Arm, Row
from cdrop_cli.analysis.statistics import sampling_margin
from cdrop_cli.render.labels import counted, data_titles, number, row_titles
from cdrop_cli.render.table import Table

IMBALANCED = 1.5
"""The largest class over the smallest, from which accuracy alone can mislead."""


def margin_of_test_set(rows: Sequence[Row]) -> float | None:
    """The 95% sampling error of the test set that these rows share, at their mean accuracy."""
    means = [mean for row in rows for arm in row.arms.values() if (mean := arm.mean(row.default_metric)) is not None]
    return sampling_margin(fmean(means), rows[0].data.test) if means else None


def caveats(rows: Sequence[Row]) -> list[str]:
    by_data: dict[str, list[Row]] = {}
    for row in rows:
        by_data.setdefault(row.data.fingerprint, []).append(row)
    notes, names = [], data_titles([alike[0] for alike in by_data.values()])
    for alike in by_data.values():
        data, name = alike[0].data, names[alike[0]]
        if (margin := margin_of_test_set(alike)) is not None:
            notes.append(f"{name}: {data.test:,} test images leave a sampling error of ±{number(margin)} points (95%).")
        notes += [f"{name}: {data.note}."] * bool(data.note)
    runs = {run.record.id: run for row in rows for arm in row.arms.values() for run in arm.runs.values()}
    lost = Counter(run.status.replace("partial", "unfinished") for run in runs.values() if run.status != "done")
    if lost:
        counts = ", ".join(f"{count:,} {status}" for status, count in lost.items())
        notes.append(f"Of {counted(len(runs), 'run')}: {counts}. They are left out of the means.")
    reasons = dict.fromkeys(run.record.result.error for run in runs.values() if run.status == "failed")
    return list(dict.fromkeys(notes)) + [f"Failed: {reason}" for reason in list(reasons)[:5]]


def recalls(arm: Arm) -> list[float | None]:
    """Each class's mean recall over the finished runs."""
    by_class = zip(*(run.record.result.curves.recall for run in arm.done), strict=True)
    return [None if values[0] is None else fmean(values) for values in by_class]


def class_tables(rows: Sequence[Row], most_classes: int | None) -> list[Table]:
    """Balanced accuracy and recall where classes are imbalanced. With `most_classes`, only the weakest are listed."""
    rows = [row for row in rows if row.data.imbalance >= IMBALANCED and any(arm.done for arm in row.arms.values())]
    titles, tables = row_titles(rows), []
    if most_classes and len(rows) > 2:
        labels = list(dict.fromkeys(label for row in rows for label in row.arms))
        body = [
            [titles[row], number(row.data.majority)]
            + [number(row.arms[label].mean("balanced")) if label in row.arms else "" for label in labels]
            for row in rows
        ]
        note = "Per-class recall is in the HTML and JSON reports."
        return [Table("Imbalanced classes: balanced accuracy", ["", "Majority\nclass", *labels], body, 1, [note])]
    for row in rows:
        arms = {label: arm for label, arm in row.arms.items() if arm.done}
        lines = list(zip(row.data.classes, zip(*map(recalls, arms.values()), strict=True), strict=True))
        notes = [f"Always answering the majority class scores {number(row.data.majority)}."]
        if most_classes and len(lines) > most_classes:
            lines = sorted(lines, key=lambda line: fmean(100 if value is None else value for value in line[1]))
            lines = lines[:most_classes]
            notes.append(f"These are the {most_classes} weakest classes; the HTML and JSON reports have all.")
        body = [[name, *map(number, values)] for name, values in lines]
        body.append(["balanced accuracy", *(number(arm.mean("balanced")) for arm in arms.values())])
        tables.append(
            Table(f"{titles[row]}: imbalanced classes, so recall per class", ["Class", *arms], body, 1, notes)
        )
    return tables

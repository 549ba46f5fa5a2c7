"""What a reader needs to know beside the means: lost runs, the data's flaws, the test set's size, rare classes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.intervals import sampling_margin
from cdrop_cli.analysis.rows import Row, StoredRun, in_order, schedules_of
from cdrop_cli.render.labels import (
    NO_SCHEDULED_DROPOUT,
    counted,
    data_titles,
    listed,
    model_title,
    number,
    row_titles,
    schedule_names,
    with_unit,
)
from cdrop_cli.render.table import Table
from cdrop_cli.store.records import TRACEBACK

IMBALANCED = 1.5
"""The largest class over the smallest, from which accuracy alone can mislead."""
_MOST_REASONS = 5
_MOST_NAMES = 10


def _untrained(row: Row) -> Iterator[str]:
    for alike in grouped(sorted(row.untrained.items()), lambda item: item[1]):
        names = [f'"{name}"' for name, _ in alike]
        if len(names) > _MOST_NAMES:
            names[_MOST_NAMES:] = [f"{len(names) - _MOST_NAMES:,} more"]
        subject = f"Classes {listed(names)} are" if len(names) > 1 else f"Class {names[0]} is"
        where = f" in {alike[0][1]} of {row.data.folds} folds" if row.data.folds > 1 else ""
        yield f"{subject} tested but absent from training{where}."


def _about_the_data(alike: Sequence[Row]) -> Iterator[str]:
    data, score = alike[0].data, next(iter(alike[0].arms.values())).score
    if (margin := sampling_margin(alike)) is not None:
        examples = counted(max(row.tested for row in alike), f"test {score.example}")
        error = with_unit(f"±{number(margin, score.decimals)}", score.difference_unit)
        yield f"{examples} leave a sampling error of {error} (95%) in any one score."
    yield from _untrained(max(alike, key=lambda row: row.tested))
    if data.copies:
        yield f"{counted(data.copies, score.example)} left training or validation, as copies of held-out ones."
    if data.note:
        yield f"{data.note}."


def _failure(run: StoredRun) -> str:
    where = f" (traceback in {path})" if (path := run.folder / TRACEBACK).is_file() else ""
    return f"Failed: {run.record.result.error}{where}"


def _about_the_functions(rows: Sequence[Row]) -> Iterator[str]:
    """Where they did not follow their trials."""
    arms = [arm for row in rows if row.record.maker == "function" for arm in row.arms.values()]
    for alike in grouped((arm for arm in arms if arm.lapse), lambda arm: arm.lapse)[:_MOST_REASONS]:
        yield f"No verdict on {listed(in_order(arm.label for arm in alike))}: {alike[0].lapse}."
    for seed in dict.fromkeys(arm.fixed_seed for arm in arms if arm.fixed_seed is not None):
        yield f"The function seeds torch with {seed} in every run, which hides how much runs vary; use trial.seed."
    ramped = [run.record for arm in arms if not arm.lapse and len(set(arm.role.strengths)) > 1 for run in arm.done]
    if short := {record.id for record in ramped if 2 * record.result.steps < record.total_steps}:
        yield f"{counted(len(short), 'run')} ended before half of total_steps, and so of the schedule."


def caveats(rows: Sequence[Row]) -> list[str]:
    notes = [
        f'{model_title(row)} keeps randomness that no schedule reaches, under "{NO_SCHEDULED_DROPOUT}" too: '
        f"{', '.join(row.role.unscheduled)}."
        for row in rows
        if row.role.unscheduled
    ]
    by_data = grouped(rows, lambda row: row.content)
    names = data_titles([alike[0] for alike in by_data])
    notes += [f"{names[alike[0]]}: {note}" for alike in by_data for note in _about_the_data(alike)]
    runs = {(run.record.id, run.record.format): run for row in rows for run in row.runs}.values()
    if lost := Counter(run.trouble for run in runs if run.trouble):
        counts = ", ".join(f"{count:,} {trouble}" for trouble, count in lost.items())
        notes.append(f"Of {counted(len(runs), 'run')}: {counts}. They are left out of the means.")
    failures = grouped((run for run in runs if run.status == "failed"), lambda run: run.record.result.error)
    notes += [_failure(alike[0]) for alike in failures[:_MOST_REASONS]]
    notes += _about_the_functions(rows)
    return list(dict.fromkeys([*notes, *(f"Left out: {run.damage}." for run in runs if run.damage)]))


def class_tables(all_rows: Sequence[Row], most_classes: int | None) -> list[Table]:
    """Balanced accuracy and recall where classes are imbalanced. With `most_classes`, only the weakest are listed."""
    rows = [row for row in all_rows if row.imbalance >= IMBALANCED and row.has_results and row.has("balanced")]
    titles, names, tables = row_titles(all_rows), schedule_names(all_rows), []
    if most_classes and len(rows) > 2:
        labels = schedules_of(rows)
        body = [
            [titles[row], number(row.majority)]
            + [number(row.arms[label].mean("balanced")) if label in row.arms else "" for label in labels]
            for row in rows
        ]
        header = ["", "Majority\nclass", *(names[label] for label in labels)]
        note = "Per-class recall is in the HTML and JSON reports."
        return [Table("Imbalanced classes: balanced accuracy", header, body, 1, [note])]
    for row in rows:
        arms = {names[label]: arm for label, arm in row.arms.items() if arm.finished}
        lines = list(zip(row.data.classes, zip(*(arm.recalls for arm in arms.values()), strict=True), strict=True))
        notes = [f"Always answering the majority class scores {number(row.majority)}."]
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

"""A table with one column to predict from the others."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import BeforeValidator

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array, Dataset
from cdrop_cli.data.sources.targets import TaskKind, plain_task
from cdrop_cli.data.tables.cells import Cells, as_word, folded
from cdrop_cli.recipe.schema import as_list

if TYPE_CHECKING:
    from cdrop_cli.data.tables.reading import Sheet

MAX_CLASSES = 10_000
ColumnName = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, int | float) else name)]
ColumnNames = Annotated[tuple[ColumnName, ...], BeforeValidator(as_list)]


def _task_of(cells: Cells, target: str) -> TaskKind:
    numbers, words = cells.numbers[~np.isnan(cells.numbers)], cells.word_counts()
    if sum(words.values()) >= len(numbers):
        return "classification"
    task = plain_task(numbers)
    if task is None and not words:
        raise InputError(
            f"the {len(np.unique(numbers)):,} whole numbers of '{target}' could be classes or a quantity; "
            "say which with --task, or with `task` in the recipe's dataset: classification or regression"
        )
    return task or "classification"


def _quantities(sheet: "Sheet", target: str) -> Array:
    cells = sheet.cells(target)
    if words := cells.word_counts():
        raise InputError(f"{sheet.source}: a regression needs numbers, but '{target}' holds '{min(words):.40}'")
    return cells.numbers


def _class_keys(sheet: "Sheet", target: str) -> tuple[list[str], Array, dict[str, str]]:
    """The distinct values in one spelling, each row's place among them, and the name to show for each."""
    keys, which = sheet.cells(target).as_categories()
    written = sheet.texts(target)[np.unique(which, return_index=True)[1]]
    return keys, which, dict(zip(keys, written, strict=True))


def _in_order(key: str) -> tuple[bool, float, str]:
    try:
        return False, float(key), key
    except ValueError:
        return True, 0, key


def _classes(sheets: Sequence["Sheet"], target: str) -> tuple[list[str], list[Array]]:
    """Their names, and each sheet's labels, with NaN for a row that has none."""
    found = [_class_keys(sheet, target) for sheet in sheets]
    known, _, written = found[0]
    order = sorted(filter(None, known), key=_in_order)
    if len(order) > min(MAX_CLASSES, max(2, len(sheets[0]) // 2)):
        raise InputError(
            f"'{target}' has {len(order):,} different values in {len(sheets[0]):,} rows, too many for classes: "
            f"the limit is {MAX_CLASSES:,}, and half of the rows"
        )
    place, labels = {key: float(index) for index, key in enumerate(order)} | {"": np.nan}, []
    for sheet, (keys, which, names) in zip(sheets, found, strict=True):
        if strangers := [names[key] for key in keys if key not in place]:
            raise InputError(f"{sheet.source} has the class '{strangers[0]:.40}', which {sheets[0].source} does not")
        labels.append(np.array([place[key] for key in keys])[which])
    return [key if written[key].removesuffix(".0") == key else written[key] for key in order], labels


def _groups(sheet: "Sheet", column: str, rows: Array) -> Array:
    names = [as_word(name).removesuffix(".0") for name in sheet.texts(column)[rows]]
    if not all(names):
        raise InputError(f"{sheet.source}: {names.count(''):,} rows have no '{column}', so they are in no group")
    return np.array([name.lstrip("0") if name.isdigit() else name for name in names])


def table(
    data_folder: Path,
    path: Path,
    target: ColumnName,
    val_path: Path | None = None,
    test_path: Path | None = None,
    ignore: ColumnNames = (),
    categorical: ColumnNames = (),
    task: TaskKind | None = None,
    group: ColumnName | None = None,
) -> Dataset:
    """Your table in a CSV, TSV or Parquet file, with the `target` column to predict."""
    from cdrop_cli.data.tables.dataset import TableDataset, side_by_side
    from cdrop_cli.data.tables.reading import read_sheet

    special = [target] if group is None else [target, group]
    paths = {"train": path, "val": val_path, "test": test_path}
    sheets = {split: read_sheet(file, special, as_text=special) for split, file in paths.items() if file}
    first = sheets["train"]
    if group is not None and first.find(group) == first.find(target):
        raise InputError(f"dataset.group: '{group}' is the target")
    left_out = {first.find(name) for name in (*special, *ignore)}
    if not (names := sorted(set(first.names) - left_out, key=lambda name: (folded(name), name))):
        raise InputError(f"{path} has no column left to predict '{target}' from")

    if (task or _task_of(first.cells(target), target)) == "regression":
        classes, labels = list[str](), [_quantities(sheet, target) for sheet in sheets.values()]
    else:
        classes, labels = _classes(list(sheets.values()), target)
    rows = {split: np.flatnonzero(~np.isnan(values)) for split, values in zip(sheets, labels, strict=True)}
    for split, sheet in sheets.items():
        if not len(rows[split]):
            raise InputError(f"{sheet.source}: no row has a value for '{target}'")
    targets = {
        split: values[rows[split]].astype(int if classes else float)
        for split, values in zip(sheets, labels, strict=True)
    }
    groups = {split: _groups(sheet, group, rows[split]) for split, sheet in sheets.items() if group is not None}
    cells, slots = side_by_side(
        (name, Cells.joined([sheet.cells(name)[rows[split]] for split, sheet in sheets.items()])) for name in names
    )
    inputs = dict(zip(sheets, np.split(cells, np.cumsum([len(kept) for kept in rows.values()])[:-1]), strict=True))
    unlabelled = sum(map(len, sheets.values())) - len(cells)
    return TableDataset.of_splits(
        inputs,
        targets,
        groups,
        classes=classes,
        note=f"rows without a value for '{target}' were left out: {unlabelled:,}" if unlabelled else None,
        slots=slots,
        categorical=frozenset(map(first.find, categorical)),
    )

"""A recipe for a table, or for vectors."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Dataset
from cdrop_cli.data.prepare import divided_by
from cdrop_cli.data.sources.table import table
from cdrop_cli.data.sources.targets import TaskKind
from cdrop_cli.data.starters import lines
from cdrop_cli.data.tables.cells import folded
from cdrop_cli.data.tables.reading import read_sheet
from cdrop_cli.data.tables.suspects import SuspectColumns

_USUAL_TARGETS = ("target", "label", "class", "y")
_FEWEST_ROWS = 20
_STEPS = 3_000
log = logging.getLogger(__name__)


def _rows_recipe(dataset: Dataset, name: str, source: Sequence[str], scaling: Sequence[str]) -> str:
    labels, has_val, has_test = (
        np.asarray(dataset.labels),
        dataset.val_images is not None,
        dataset.test_images is not None,
    )
    training, counts = lines.training_size(len(labels), has_val, has_test), []
    if dataset.classes:
        counts = np.bincount(labels).tolist()
    task = "classification" if dataset.classes else "regression"
    source = [*source, f"task: {task}", *lines.split_lines(len(labels), has_val, has_test, "row")]
    batch = lines.batch_size(training, 32 if lines.has_folds(len(labels), has_test) else 128)
    epochs = max(3, min(40, round(_STEPS * batch / training)))
    training_lines = [
        *scaling,
        *lines.model_lines("{name: mlp, depth: 2, width: 128}", "{input: 1.0, fc: 0.9}"),
        "optimizer: {name: adam, lr: 5e-3, betas: [0.9, 0.999], lr_schedule: cosine}",
        f"train: {{epochs: {epochs}, batch_size: {batch}, eval_every: {'1ep' if epochs >= 10 else '5%'}}}",
    ]
    return lines.recipe_text(name, lines.summary_of(len(labels), "row", counts), source, training_lines, seeds=10)


def _require_enough(dataset: Dataset) -> None:
    if (rows := np.size(dataset.labels)) < _FEWEST_ROWS:
        raise InputError(f"{rows} rows are too few to train, validate and test on; at least {_FEWEST_ROWS} are needed")


def vectors_recipe(dataset: Dataset, path_in_recipe: str, name: str) -> str:
    _require_enough(dataset)
    source = ["name: npz", f"path: {lines.quoted(path_in_recipe)}"]
    scaling = ["normalize: true  # each input, by the training rows' mean and spread"]
    return _rows_recipe(dataset, name, source, scaling)


def _usual_target(path: Path) -> str:
    names = read_sheet(path).names
    if len(found := [name for name in names if folded(name) in _USUAL_TARGETS]) != 1:
        listed = ", ".join(names if len(names) <= 30 else [*names[:15], "…", *names[-15:]])
        raise InputError(f"say which column of {path} to predict with --target; it has {listed}")
    log.info("Predicting the column '%s'; --target names another.", found[0])
    return found[0]


def _suspects(dataset: Dataset) -> dict[str, str]:
    """The columns that a sweep of this recipe would refuse in its first fold that has any, with the reasons."""
    sampling = lines.sampling_for(np.size(dataset.labels))
    cut = divided_by(dataset, sampling)
    try:
        for fold in range(sampling.folds or 1):
            cut(fold)
    except SuspectColumns as found:
        return found.reasons
    return {}


def table_recipe(
    path: Path, path_in_recipe: str, name: str, target: str | None, task: TaskKind | None, ignore: Sequence[str]
) -> str:
    target, reasons = target or _usual_target(path), dict[str, str]()
    while True:
        dataset = table(path.parent, path, target, ignore=(*ignore, *reasons), task=task)
        _require_enough(dataset)
        if not (found := _suspects(dataset)):
            break
        for column, reason in found.items():
            log.warning("The recipe ignores column '%s', which %s.", column, reason)
        reasons |= found
    source = ["name: table", f"path: {lines.quoted(path_in_recipe)}", f"target: {lines.quoted(target)}"]
    if ignore or reasons:
        why = "; ".join(f"{column} {reason}" for column, reason in reasons.items())
        source.append(f"ignore: {lines.quoted([*ignore, *reasons])}" + (f"  # {why}" if why else ""))
    source.append("# group: patient  # keeps the rows that share this column's value on one side")
    return _rows_recipe(dataset, name, source, [])

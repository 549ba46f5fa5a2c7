"""Columns that would make a score meaningless: those that identify rows, and those that give the target away."""

import json
import re
from collections.abc import Callable, Iterable

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array
from cdrop_cli.data.tables.cells import Cells

_SAMPLE = 20_000
_FEWEST = 10
"""Fewer rows than this show nothing."""
_NAMED_AS_ID = re.compile(
    r"(?i:(^|[\W_])(id|uid|index|idx|key|row|no|nr|number|unnamed: \d+|column \d+)\.?$|^id[\W_])|[a-z]I[dD]$"
)
_LEAST_CHANGES, _MOST_ERRORS = 12, 0.01
_SAME_ORDER = 0.9995


class SuspectColumns(InputError):
    def __init__(self, reasons: dict[str, str]) -> None:
        listed = "; ".join(f"column '{name}' {reason}" for name, reason in list(reasons.items())[:8])
        names = json.dumps(list(reasons), ensure_ascii=False)
        super().__init__(f"{listed}. Add {names} to `ignore` in the recipe's dataset")
        self.reasons = reasons


def _identifies_rows(name: str, cells: Cells, table_rows: int) -> bool:
    if cells.word_counts():
        names, which = cells.as_categories()
        filled = int(np.count_nonzero(np.array([bool(name) for name in names])[which]))
        return filled >= max(_FEWEST, len(which) / 2) and len(names) > 0.9 * filled
    numbers = cells.numbers[~np.isnan(cells.numbers)]
    if len(numbers) < _FEWEST or (numbers % 1).any() or (distinct := len(np.unique(numbers))) <= 0.9 * len(numbers):
        return False
    # Measurements this close together would repeat.
    counts_rows = distinct == len(numbers) and np.ptp(numbers) < (1.5 if distinct >= 50 else 1) * table_rows
    return bool(counts_rows or _NAMED_AS_ID.search(name))


def _ranks(values: Array) -> Array:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[which]


def _gives_away(cells: Cells, targets: Array, has_classes: bool) -> bool:
    """Sorted by such a column, neighbours nearly always have the same target. The rows come in random order."""
    is_text = bool(cells.word_counts())
    keys = cells.as_categories()[1] if is_text else cells.numbers
    known = ~np.isnan(keys)
    if not is_text and not has_classes and np.count_nonzero(known) >= max(2 * _FEWEST, len(keys) / 10):
        first, second = _ranks(keys[known]), _ranks(targets[known])
        if np.ptp(first) and np.ptp(second) and abs(np.corrcoef(first, second)[0, 1]) > _SAME_ORDER:
            return True
    order = np.argsort(keys, kind="stable")
    keys, targets = keys[order], targets[order]
    changes, shares = targets[1:] != targets[:-1], np.unique(targets, return_counts=True)[1] / len(targets)
    # Classes may be ranges of a number, and the target then changes once between each two of them.
    by_range = has_classes and not is_text
    pairs = np.ones(len(changes), bool) if by_range else keys[1:] == keys[:-1]
    by_chance = np.count_nonzero(pairs) * (1 - np.square(shares).sum()) - (len(shares) - 1 if by_range else 0)
    errors = np.count_nonzero(changes[pairs]) - (len(shares) - 1 if by_range else 0)
    return bool(pairs.mean() >= 0.5 and by_chance >= _LEAST_CHANGES and errors <= _MOST_ERRORS * by_chance)


def refuse_suspects(
    names: Iterable[str], cells_of: Callable[[str], Cells], targets: Array, has_classes: bool, table_rows: int
) -> None:
    """Judged on these rows, which are for training and have no copies among them."""
    if len(targets) < _FEWEST:
        return
    sample, reasons = np.random.default_rng(0).permutation(len(targets))[:_SAMPLE], {}
    for name in names:
        cells = cells_of(name)
        if _identifies_rows(name, cells, table_rows):
            reasons[name] = "identifies rows"
        elif _gives_away(cells[sample], targets[sample], has_classes):
            reasons[name] = "gives the target away"
    if reasons:
        raise SuspectColumns(reasons)

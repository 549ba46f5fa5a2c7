"""Comparing schedules at their best: each one's cell is chosen on validation, and only then is test looked at."""

from collections.abc import Sequence
from dataclasses import dataclass

from cdrop_cli.analysis.grids import Block, grids
from cdrop_cli.analysis.rows import Arm, Row, best_on_validation, in_order
from cdrop_cli.analysis.statistics import estimate
from cdrop_cli.analysis.verdict import Pairing, Verdict, judge
from cdrop_cli.base.errors import InputError
from cdrop_cli.render.labels import (
    axis_label,
    cell_label,
    counted,
    number,
    row_titles,
    value_label,
)
from cdrop_cli.render.table import Table

METRIC = "test-at-best-val"


def _tunable(rows: Sequence[Row]) -> list[Block]:
    """Grids, cut where an axis changes the data: accuracies on different data cannot be ranked."""
    if not any(row.data.val for row in rows):
        raise InputError("--tuned chooses on validation, and these runs have no validation split; set dataset.val_size")
    by_data: dict[str, list[Row]] = {}
    for row in rows:
        if row.data.val:
            by_data.setdefault(row.data.fingerprint, []).append(row)
    if found := [grid for alike in by_data.values() for grid in grids(alike) if grid.axes]:
        return found
    raise InputError("--tuned needs a grid to tune over, such as sweep.grid: {retain.fc: [0.5, 0.7, 0.9]}")


def _edges(grid: Block, label: str, winner: Row) -> list[str]:
    """The numeric axes on which the winner is the first or the last value tried."""
    edges = []
    for axis in grid.axes:
        values = [row.role.cell[axis] for row in grid.rows if label in row.arms]
        if all(type(value) in (int, float) for value in values) and _moves(grid, label, winner, axis):
            at = winner.role.cell[axis]
            is_bound = axis.startswith("retain") and at == 1
            edges += [f"{axis_label(axis)}={value_label(at)}"] * (at in (min(values), max(values)) and not is_bound)
    return edges


def _moves(grid: Block, label: str, winner: Row, axis: str) -> bool:
    """Whether an axis changes this schedule's runs at all: `retain` does nothing to `none`."""
    others = [other for other in grid.axes if other != axis]
    along = [row for row in grid.rows if label in row.arms and cell_label(row, others) == cell_label(winner, others)]
    return any(winner.arms[label].ids.isdisjoint(row.arms[label].ids) for row in along)


@dataclass(frozen=True)
class Choice:
    """A schedule's best cell."""

    row: Row
    arm: Arm
    cell: str
    edges: list[str]


def _choose(grid: Block) -> dict[str, Choice | None]:
    choices: dict[str, Choice | None] = {}
    for label in in_order(label for row in grid.rows for label in row.arms):
        choices[label] = None
        if row := best_on_validation({row: row.arms[label] for row in grid.rows if label in row.arms}, METRIC):
            cell = cell_label(row, [axis for axis in grid.axes if _moves(grid, label, row, axis)]) or "any"
            choices[label] = Choice(row, row.arms[label], cell, _edges(grid, label, row))
    return choices


def _table(title: str, choices: dict[str, Choice | None]) -> Table:
    body, notes = [], []
    for label, choice in choices.items():
        if choice is None:
            notes.append(f"{label} has no best cell: its cells diverged, or have no finished seed in common.")
            continue
        arm, test = choice.arm, list(choice.arm.values(METRIC).values())
        margin = f" ±{number(estimate(test).margin)}" if len(test) > 1 else ""
        means = map(number, (arm.role.mean_strength, arm.mean("peak-val")))
        body.append([label, choice.cell, *means, number(arm.mean(METRIC)) + margin, str(len(test))])
        if choice.edges:
            notes.append(
                f"{label} is best at the edge of the grid ({', '.join(choice.edges)}); a wider one may do better."
            )
    header = ["Schedule", "Best cell", "Mean\nstrength", "Validation\n(peak)", "Test at\nbest val", "Seeds"]
    return Table(title, header, body, 2, notes)


def tuned(rows: Sequence[Row]) -> tuple[list[Table], Verdict, list[Choice]]:
    """A table for each grid, the verdict, and the cells that were chosen."""
    tables, pairings, notes, tunable = [], [], [], _tunable(rows)
    chosen: list[Choice] = []
    for grid in tunable:
        first, choices = grid.rows[0], _choose(grid)
        name = f"{first.recipe} ({row_titles([other.rows[0] for other in tunable])[first]})".removesuffix(" ()")
        title = f"{name}: each schedule's best of {counted(len(grid.rows), 'cell')}, chosen on validation"
        tables.append(_table(title, choices))
        chosen += filter(None, choices.values())
        if baseline := choices.pop("constant", None):
            pairings += [
                Pairing(name, label, each.row, each.arm, baseline.arm) for label, each in choices.items() if each
            ]
        else:
            notes.append(f"No verdict for {name}: no baseline, since constant has no result.")
    if outside := len(rows) - sum(len(grid.rows) for grid in tunable):
        notes.append(f"{counted(outside, 'row')} outside any grid with a validation split took no part in the tuning.")
    return tables, judge("tuned constant dropout", pairings, notes), chosen

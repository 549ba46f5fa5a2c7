"""Comparing schedules at their best: each one's cell is chosen on validation, and only then is test looked at."""

from collections.abc import Sequence

from cdrop_cli.errors import InputError
from cdrop_cli.report.grids import Grid, grids
from cdrop_cli.report.labels import axis_label, cell_label, counted, dataset_title, model_title, number, value_label
from cdrop_cli.report.rows import Row, best_on_validation, in_order
from cdrop_cli.report.statistics import estimate
from cdrop_cli.report.table import Table
from cdrop_cli.report.verdict import Pairing, Verdict, judge

METRIC = "test-at-best-val"


def _tunable(rows: Sequence[Row]) -> list[Grid]:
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


def _edges(grid: Grid, label: str, winner: Row) -> list[str]:
    """The numeric axes on which the winner is the first or the last value tried."""
    edges = []
    for axis in grid.axes:
        values = [row.role.cell[axis] for row in grid.rows if label in row.arms]
        if all(type(value) in (int, float) for value in values) and _moves(grid, label, winner, axis):
            at = winner.role.cell[axis]
            is_bound = axis.startswith("retain") and at == 1
            edges += [f"{axis_label(axis)}={value_label(at)}"] * (at in (min(values), max(values)) and not is_bound)
    return edges


def _moves(grid: Grid, label: str, winner: Row, axis: str) -> bool:
    """Whether an axis changes this schedule's runs at all: `retain` does nothing to `none`."""
    others = [other for other in grid.axes if other != axis]
    along = [row for row in grid.rows if label in row.arms and cell_label(row, others) == cell_label(winner, others)]
    ours = {run.record.id for run in winner.arms[label].runs.values()}
    return any(ours.isdisjoint(run.record.id for run in row.arms[label].runs.values()) for row in along)


def tuned(rows: Sequence[Row]) -> tuple[list[Table], Verdict, list[dict[str, object]]]:
    """A table for each grid, the verdict, and the choices as records."""
    tables, pairings, notes, choices = [], [], [], []
    for grid in _tunable(rows):
        first = grid.rows[0]
        name = f"{first.recipe} ({dataset_title(first)}, {model_title(first)})"
        candidates = {
            label: {row: row.arms[label] for row in grid.rows if label in row.arms}
            for label in in_order(label for row in grid.rows for label in row.arms)
        }
        winners = {label: row for label, arms in candidates.items() if (row := best_on_validation(arms, METRIC))}
        body, remarks = (
            [],
            [f"{label} has no finished cell that did not diverge." for label in candidates.keys() - winners.keys()],
        )
        for label, row in winners.items():
            arm, edges = row.arms[label], _edges(grid, label, row)
            test = list(arm.values(METRIC).values())
            cell = cell_label(row, [axis for axis in grid.axes if _moves(grid, label, row, axis)]) or "any"
            margin = f" ±{number(estimate(test).margin)}" if len(test) > 1 else ""
            strength, val = arm.role.mean_strength, arm.mean("peak-val")
            body.append([label, cell, number(strength), number(val), number(arm.mean(METRIC)) + margin, str(len(test))])
            if edges:
                remarks.append(
                    f"{label} is best at the edge of the grid ({', '.join(edges)}); a wider grid may do better."
                )
            choices.append(
                {"recipe": row.recipe, "schedule": label, "cell": row.role.cell, "mean_strength": strength}
                | {"validation": val, "test": arm.mean(METRIC), "at_edge": bool(edges)}
            )
            if label != "constant" and "constant" in winners:
                pairings.append(Pairing(name, label, row, arm, winners["constant"].arms["constant"]))
        notes += [f"No verdict for {name}: no baseline, since constant has no result."] * ("constant" not in winners)
        title = f"{name}: each schedule's best of {counted(len(grid.rows), 'cell')}, chosen on validation"
        header = ["Schedule", "Best cell", "Mean\nstrength", "Validation\n(peak)", "Test at\nbest val", "Seeds"]
        tables.append(Table(title, header, body, 2, remarks))
    return tables, judge("tuned constant dropout", pairings, notes), choices

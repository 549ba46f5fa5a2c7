"""Putting a report together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cdrop_cli.analysis.baselines import against_schedule, against_setting
from cdrop_cli.analysis.grids import Block, grids
from cdrop_cli.analysis.rows import Row, StoredRun, gather
from cdrop_cli.analysis.tuned import Choice, tuned
from cdrop_cli.analysis.verdict import Verdict
from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.base.options import normal_name
from cdrop_cli.objectives.metrics import METRICS
from cdrop_cli.render.caveats import caveats, class_tables
from cdrop_cli.render.labels import row_titles
from cdrop_cli.render.layouts import pivot, table_one
from cdrop_cli.render.table import Table


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    metrics: dict[Row, list[str]]
    """What the tables show for each row."""
    results: list[Table]
    verdict: Verdict
    notes: list[str]
    published: bool
    choices: list[Choice] = field(default_factory=list)
    """What `--tuned` chose."""

    def tables(self, most_classes: int | None = 10) -> list[Table]:
        """Everything, in reading order. One without a header is only its notes."""
        return [
            *self.results,
            self.verdict.table(),
            *class_tables(self.rows, most_classes),
            Table("", [], [], 0, self.notes),
        ]


def _shown(rows: Sequence[Row], asked: Sequence[str]) -> tuple[list[str], list[str]]:
    """The metrics that all these rows have, and a note for each one that they lack."""
    available = [metric for metric in asked if all(row.has(metric) for row in rows)]
    shown = available or [rows[0].default_metric if all(row.data.val for row in rows) else "final"]
    lacking = [metric for metric in asked if metric not in available]
    return shown, [f"{metric} needs {METRICS[metric].needs}, so this shows {shown[0]}." for metric in lacking]


def _results(rows: Sequence[Row], metric: str | None, published: bool) -> tuple[list[Table], dict[Row, list[str]]]:
    found = grids(rows)
    pivots = [grid for grid in found if grid.is_pivot]
    # Rows that ask for the same metrics share one Table 1, unless they differ in what they can show.
    plain: dict[tuple[str, ...], list[Row]] = {}
    for row in (row for grid in found if not grid.is_pivot for row in grid.rows):
        plain.setdefault(tuple(_shown([row], [metric] if metric else row.metrics)[0]), []).append(row)

    tables = []
    metrics: dict[Row, list[str]] = {}
    for group in [*(Block(alike, []) for alike in plain.values()), *pivots]:
        chosen = [
            _shown(group.rows, [metric] if metric else row.metrics) for row in group.rows[: 1 if group.axes else None]
        ]
        shown, notes = chosen[0][0], list(dict.fromkeys(note for _, own in chosen for note in own))
        metrics |= dict.fromkeys(group.rows, shown)
        for name in shown:
            table = (
                pivot(group, name, published, _name(group, pivots))
                if group.axes
                else table_one(group.rows, name, published)
            )
            tables.append(replace(table, notes=[*notes, *table.notes]))
    return tables, metrics


def _name(grid: Block, pivots: Sequence[Block]) -> str:
    """The recipe, and what sets this grid apart if the recipe was swept with several settings."""
    first, siblings = grid.rows[0], [other for other in pivots if other.rows[0].recipe == grid.rows[0].recipe]
    if len(siblings) == 1:
        return first.recipe
    return f"{first.recipe} ({row_titles([other.rows[0] for other in siblings])[first]})"


def compose(
    runs: Sequence[StoredRun],
    faults: Sequence[str] = (),
    metric: str | None = None,
    published: bool = False,
    tune: bool = False,
    baseline: tuple[str, Any] | None = None,
) -> Report:
    rows = gather(runs)
    if metric is not None:
        if (metric := normal_name(metric)) not in METRICS:
            raise InputError(f"--metric: {unknown('metric', metric, METRICS)}")
        if metric != "top10" and not any(row.has(metric) for row in rows):
            raise InputError(f"--metric: {metric} needs {METRICS[metric].needs}, which these runs lack")
    if tune and baseline:
        raise InputError("--tuned compares with tuned constant dropout, so it cannot take --baseline")
    results, metrics = _results(rows, metric, published)
    notes = caveats(rows) + [f"Left out: {fault}." for fault in faults]
    if tune:
        tables, verdict, choices = tuned(rows)
        return Report(rows, metrics, [*results, *tables], verdict, notes, published, choices)
    verdict = against_setting(rows, *baseline) if baseline else against_schedule(rows)
    return Report(rows, metrics, results, verdict, notes, published)

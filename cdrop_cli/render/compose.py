"""Putting a report together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cdrop_cli.analysis.answer import Answer, answers
from cdrop_cli.analysis.baselines import against_schedule, against_setting
from cdrop_cli.analysis.blocks import Block, blocks, grouped
from cdrop_cli.analysis.rows import Row, StoredRun, gather, schedules_of
from cdrop_cli.analysis.tuned import METRIC, Choice, Tuning, against_tuned, require_tunable, tunable_blocks, tune
from cdrop_cli.analysis.verdict import Verdict
from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.base.options import normal_name
from cdrop_cli.objectives.metrics import METRICS
from cdrop_cli.render.answers import answer_paragraphs, baseline_paragraph
from cdrop_cli.render.caveats import caveats, class_tables
from cdrop_cli.render.labels import block_titles, counted, schedule_names
from cdrop_cli.render.layouts import Names, pivot, plain_table, table_one
from cdrop_cli.render.published import is_table_one
from cdrop_cli.render.table import Table
from cdrop_cli.render.verdicts import Wording, tuning_table


def _shown(rows: Sequence[Row], asked: Sequence[str]) -> tuple[list[str], list[str]]:
    """The metrics that all these rows have, and a note for each one that they lack."""
    available = [metric for metric in asked if all(row.has(metric) for row in rows)]
    shown = available or [rows[0].default_metric if all(row.data.val for row in rows) else "final"]
    lacking = [metric for metric in asked if metric not in available]
    return shown, [f"{metric} needs {METRICS[metric].needs}, so this shows {shown[0]}." for metric in lacking]


@dataclass(frozen=True)
class Report:
    """Rows, and the options of `cdrop report`. Everything that a format shows follows from them."""

    rows: list[Row]
    faults: Sequence[str]
    metric: str | None
    published: bool
    is_tuned: bool
    baseline: tuple[str, Any] | None

    @cached_property
    def names(self) -> Names:
        return schedule_names(self.rows)

    def _asked(self, row: Row) -> list[str]:
        return [self.metric] if self.metric else row.metrics

    @cached_property
    def _pivots(self) -> list[Block]:
        return [block for block in blocks(self.rows) if block.is_pivot]

    @cached_property
    def metrics(self) -> dict[Row, list[str]]:
        """What the tables show for each row."""
        metrics = {row: _shown([row], self._asked(row))[0] for row in self.rows}
        for block in self._pivots:
            metrics |= dict.fromkeys(block.rows, _shown(block.rows, self._asked(block.rows[0]))[0])
        return metrics

    @cached_property
    def against_constant(self) -> Verdict:
        return against_schedule(self.rows)

    @cached_property
    def _tunings(self) -> list[Tuning]:
        """A grid with one schedule has no verdict to agree with, so it follows the metric that its table shows."""
        return [
            tune(block, self.metrics[block.rows[0]][0] if block.is_pivot and not self.is_tuned else METRIC)
            for block in tunable_blocks(self.rows)
        ]

    @cached_property
    def _tuning_titles(self) -> list[tuple[Tuning, str]]:
        return list(zip(self._tunings, block_titles([tuning.block.rows for tuning in self._tunings]), strict=True))

    @property
    def choices(self) -> list[Choice]:
        """What `--tuned` chose."""
        return [choice for tuning in self._tunings for choice in tuning.choices.values()] if self.is_tuned else []

    @cached_property
    def verdict(self) -> Verdict:
        if self.baseline:
            return against_setting(self.rows, *self.baseline)
        return against_tuned(self._tunings) if self.is_tuned else self.against_constant

    @cached_property
    def wording(self) -> Wording:
        titles = {row: title for tuning, title in self._tuning_titles for row in tuning.block.rows}
        return Wording(self.verdict, self.rows, titles)

    @cached_property
    def answers(self) -> list[Answer]:
        return answers(self.rows, self.against_constant, self._tunings)

    @cached_property
    def opening(self) -> list[str]:
        """The answer, in paragraphs."""
        return [baseline_paragraph(self.wording)] if self.baseline else answer_paragraphs(self.answers, self.names)

    def _row_table(self, rows: Sequence[Row], metric: str) -> Table:
        if is_table_one(rows[0]):
            table = table_one(rows, metric, self.published, self.names, self.against_constant)
        else:
            table = plain_table(rows, metric, self.published, self.names)
        notes = dict.fromkeys(note for row in rows for note in _shown([row], self._asked(row))[1])
        return replace(table, notes=[*notes, *table.notes])

    def _pivot_table(self, block: Block, metric: str, title: str) -> Table:
        table = pivot(block, metric, self.published, title)
        return replace(table, notes=[*_shown(block.rows, self._asked(block.rows[0]))[1], *table.notes])

    @cached_property
    def results(self) -> list[Table]:
        pivoted = {row for block in self._pivots for row in block.rows}
        others = [row for row in self.rows if row not in pivoted]
        sharing = grouped(others, lambda row: (is_table_one(row), row.record.maker, row.data.score, *self.metrics[row]))
        tables = [self._row_table(rows, metric) for rows in sharing for metric in self.metrics[rows[0]]]
        for block, title in zip(self._pivots, block_titles([block.rows for block in self._pivots]), strict=True):
            tables += [self._pivot_table(block, metric, title) for metric in self.metrics[block.rows[0]]]
        if self.is_tuned:
            tables += [tuning_table(tuning, title, self.names) for tuning, title in self._tuning_titles]
        return tables

    @cached_property
    def notes(self) -> list[str]:
        notes = []
        if self.is_tuned and (outside := len(self.rows) - sum(len(tuning.block.rows) for tuning in self._tunings)):
            notes.append(f"{counted(outside, 'row')} outside any grid with a validation split took no part in tuning.")
        arms = (arm for row in self.rows for arm in row.arms.values())
        if any(arm.data.folds > 1 and arm.troubles["unfinished"] for arm in arms):
            notes.append("A seed counts once all of its folds are done; `cdrop train` makes only the first.")
        return [*notes, *caveats(self.rows), *(f"Left out: {fault}." for fault in self.faults)]

    def extended(self, document: dict[str, Any]) -> dict[str, Any]:
        """Its JSON, with whatever this kind of report adds."""
        return document

    def tables(self, most_classes: int | None = 10) -> list[Table]:
        """Everything, in reading order."""
        return [
            replace(Table.of_notes([]), paragraphs=self.opening),
            *self.results,
            self.wording.table(),
            *class_tables(self.rows, most_classes),
            Table.of_notes(self.notes),
        ]


def _require_constant(rows: Sequence[Row]) -> None:
    """In a table of scores, its absence is most likely another name for it."""
    for table in grouped((row for row in rows if row.record.maker == "elsewhere"), lambda row: row.recipe):
        if "constant" not in (labels := schedules_of(table)):
            raise InputError(
                f"{table[0].recipe} has no schedule named constant to compare with, only {', '.join(labels[:20])}; "
                "rename the one with ordinary dropout, or name a baseline with --baseline schedule=NAME"
            )


def compose(
    runs: Sequence[StoredRun],
    faults: Sequence[str] = (),
    metric: str | None = None,
    published: bool = False,
    tune: bool = False,
    baseline: tuple[str, Any] | None = None,
) -> Report:
    """Raises `InputError` for options that these runs cannot serve."""
    rows = gather(run.checked() for run in runs)
    if metric is not None:
        if (metric := normal_name(metric)) not in METRICS:
            raise InputError(f"--metric: {unknown('metric', metric, METRICS)}")
        if metric != "top10" and not any(row.has(metric) for row in rows):
            raise InputError(f"--metric: {metric} needs {METRICS[metric].needs}, which these runs lack")
    if not baseline:
        _require_constant(rows)
    if tune and baseline:
        raise InputError("--tuned compares with tuned constant dropout, so it cannot take --baseline")
    if tune:
        require_tunable(rows)
    report = Report(rows, faults, metric, published, tune, baseline)
    _ = report.verdict  # a baseline that fits no row is refused before anything is written
    return report

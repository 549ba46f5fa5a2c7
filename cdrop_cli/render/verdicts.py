"""A verdict as a table, and the table of what tuning chose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cdrop_cli.analysis.baselines import axis_of
from cdrop_cli.analysis.rows import Row, schedules_of
from cdrop_cli.analysis.tuned import METRIC, Choice, Tuning
from cdrop_cli.analysis.verdict import Comparison, Finding, Obstacle, Pairing, Verdict
from cdrop_cli.render.labels import (
    SEEDS_ONLY,
    cell_label,
    counted,
    counted_range,
    examples_name,
    number,
    schedule_names,
    setting_label,
    title_parts,
)
from cdrop_cli.render.layouts import Means, Names
from cdrop_cli.render.table import Table

_WHY_SEEDS_ONLY = {
    "engine": "runs of format 1 have no score for each test example, so their intervals are too narrow. "
    "The same sweep trains new runs beside them.",
    "function": "with one test score a run, the verdict holds for this test set, and may not for new data. "
    "Return a score for each test example, the same ones in every run, to cover both.",
    "elsewhere": "with one test score a run, the verdict holds for the test data behind these scores, "
    "and may not for new data.",
}


def outcome_text(comparison: Comparison) -> str:
    outcome = comparison.outcome
    return f"no verdict: {outcome}" if isinstance(outcome, Obstacle) else str(outcome)


def limit_text(comparison: Comparison) -> str:
    """What there are too few of."""
    limit = comparison.difference and comparison.difference.limit
    return examples_name([comparison.pairing.arm.score]) if limit == "examples" else "seeds" if limit else SEEDS_ONLY


def _numbers(comparison: Comparison) -> list[str]:
    found, score, detectable = comparison.difference, comparison.pairing.arm.score, ""
    if found is None or comparison.p is None:
        return ["", "", "", "", ""]
    mean, low, high = (number(found.mean + side * found.margin, score.decimals, signed=True) for side in (0, -1, 1))
    if comparison.outcome == Finding.tie:
        size = found.detectable(comparison.among)
        detectable = f"±{number(size, score.decimals)}"
        if 0 < (whole_range := comparison.pairing.row.data.score.grain) <= size:
            detectable = f"over ±{whole_range:g}"
    p = f"{comparison.p:.3f}" if comparison.p >= 0.001 else "<0.001"
    return [mean, f"{low} to {high}", p, detectable, limit_text(comparison)]


@dataclass(frozen=True)
class Wording:
    """A verdict, with the names that its report gives to rows and schedules."""

    verdict: Verdict
    rows: Sequence[Row]
    tuned_titles: dict[Row, str]
    """For each row of a tuned block, the block's title."""

    @cached_property
    def _names(self) -> Names:
        return schedule_names(self.rows)

    @cached_property
    def _parts(self) -> dict[Row, list[str]]:
        return title_parts(self.rows)

    @property
    def baseline(self) -> str:
        if self.verdict.key:
            return setting_label(self.verdict.key, self.verdict.baseline)
        name = "constant dropout" if self.verdict.baseline == "constant" else self._names[str(self.verdict.baseline)]
        return f"tuned {name}" if self.verdict.is_tuned else name

    def _title(self, row: Row) -> str:
        return self.tuned_titles[row] if self.verdict.is_tuned else " ".join(self._parts[row])

    def name(self, pairing: Pairing) -> str:
        """Of what is compared with the baseline."""
        if not (key := self.verdict.key):
            return self._names[pairing.arm.label]
        axis = axis_of(key, pairing.row)
        return setting_label(axis, pairing.row.role.cell.get(axis, pairing.row.settings.get(key)))

    def context(self, pairing: Pairing) -> str:
        """What the two sides have in common."""
        if not self.verdict.key:
            return self._title(pairing.row)
        shared = [part for part in self._parts[pairing.row] if part in self._parts[pairing.baseline_row]]
        return " ".join([*shared, self._names[pairing.arm.label]] if len(pairing.row.arms) > 1 else shared)

    @cached_property
    def has_contexts(self) -> bool:
        return len({self.context(comparison.pairing) for comparison in self.verdict.comparisons}) > 1

    def _gaps(self) -> list[str]:
        """Why some rows, or all, have no comparison."""
        verdict = self.verdict
        if verdict.lacking:
            titles = ", ".join(map(self._title, verdict.lacking))
            why = "has no result" if verdict.is_tuned else "was not run"
            return [f"No verdict for {titles}: no baseline, since {self._names[str(verdict.baseline)]} {why}."]
        if verdict.comparisons:
            return []
        hint = " `report --baseline KEY=VALUE` compares along another setting." if len(self.rows) > 1 else ""
        return [f"No verdict: there is only one schedule, so no baseline to compare it with.{hint}"]

    def table(self) -> Table:
        comparisons = self.verdict.comparisons
        if not (judged := [comparison for comparison in comparisons if comparison.difference]):
            reasons = dict.fromkeys(f"No verdict: {comparison.outcome}." for comparison in comparisons)
            return Table.of_notes([*reasons, *self._gaps()])
        header = ["", "", "Difference", "95% interval", "p", "Could\ndetect", "Limited by", "Verdict"]
        body = [
            [self.context(each.pairing), self.name(each.pairing), *_numbers(each), outcome_text(each)]
            for each in comparisons
        ]
        first = 0 if self.has_contexts else 1
        metrics = " or ".join(sorted({each.pairing.arm.default_metric for each in comparisons}))
        seeds = counted_range({each.difference.count for each in judged if each.difference}, "paired seed")
        return Table(
            f"Against {self.baseline}, by {metrics}; {seeds}",
            header[first:],
            [line[first:] for line in body],
            2 - first,
            [*_method(judged), *self._gaps()],
            {"Difference": "Diff.", Finding.tie: "tie"},
            closing_words=2,
            in_sections=self.has_contexts,
        )


def _method(judged: Sequence[Comparison]) -> list[str]:
    crossed = [each for each in judged if each.difference and each.difference.limit]
    among = counted_range({each.among for each in judged}, "comparison")
    within = " within each recipe" if len({each.pairing.row.family for each in judged}) > 1 else ""
    notes = [f"p is Holm-corrected over {among}{within}; intervals are not."]
    scores = (each.pairing.arm.score for each in judged)
    if errors := dict.fromkeys(score.name for score in scores if score.lower_is_better):
        notes.insert(0, f"A negative difference in {' or '.join(errors)} is a gain.")
    if crossed:
        examples = examples_name(each.pairing.arm.score for each in crossed)
        notes.append(f"Intervals cover seeds and {examples}. More of what limits one would narrow it most.")
    makers = dict.fromkeys(each.pairing.row.record.maker for each in judged if each not in crossed)
    return [*notes, *(f"Seeds only: {_WHY_SEEDS_ONLY[maker]}" for maker in makers)]


def chosen_cell(choice: Choice) -> str:
    return cell_label(choice.row, choice.axes)


def tuning_table(tuning: Tuning, title: str, names: Names) -> Table:
    body, notes, means, block = [], [], Means(METRIC), tuning.block
    for label in schedules_of(block.rows):
        if (choice := tuning.choices.get(label)) is None:
            notes.append(f"{names[label]} has no best cell: its cells diverged, or have no finished seed in common.")
            continue
        arm = choice.arm
        figures = [number(arm.role.mean_strength), number(arm.mean("peak-val"), arm.score.decimals)]
        body.append([names[label], chosen_cell(choice) or "any", *figures, means.text(arm), str(len(arm.finished))])
        if edges := cell_label(choice.row, choice.edges):
            notes.append(f"{names[label]} is best at the edge of the grid ({edges}); a wider one may do better.")
    if block.rows[0].data.folds > 1:
        notes.append("Each fold is tested in the cell that its own validation split prefers.")
    header = ["Schedule", "Best cell", "Mean\nstrength", "Validation\n(peak)", "Test at\nbest val", "Seeds"]
    title = f"{title}: each schedule's best of {counted(len(block.rows), 'cell')}, chosen on validation"
    return Table(title, header, body, 2, [*means.notes(), *notes])

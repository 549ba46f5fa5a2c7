"""The report that ends `tune`. Every format of an ordinary report serves it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cdrop_cli.analysis.answer import Answer, answers
from cdrop_cli.analysis.blocks import Block, grouped
from cdrop_cli.analysis.finals import FinalAnswer
from cdrop_cli.analysis.rows import Row, StoredRun, schedules_of
from cdrop_cli.analysis.tuned import METRIC, Choice, Tuning
from cdrop_cli.analysis.verdict import Finding
from cdrop_cli.render.compose import Report
from cdrop_cli.render.labels import counted, number
from cdrop_cli.render.layouts import Means
from cdrop_cli.render.table import Table
from cdrop_cli.render.tuning.wording import against_others, final_paragraphs, rates, schedule_of
from cdrop_cli.store.journal import Candidate, Journal

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Kept:
    candidate: Candidate
    run: StoredRun
    """The one with the weights."""
    recipe: Path | None


@dataclass(frozen=True)
class TunedReport(Report):
    journal: Journal
    kept: Kept | None = None

    @classmethod
    def of(cls, rows: list[Row], journal: Journal) -> Self:
        return cls(rows, faults=(), metric=METRIC, published=False, is_tuned=True, baseline=None, journal=journal)

    def keeping(self, candidate: Candidate, run: StoredRun, recipe: Path | None) -> Self:
        return replace(self, kept=Kept(candidate, run, recipe))

    @cached_property
    def _tunings(self) -> list[Tuning]:
        choices = {label: Choice(row, arm) for row in self.rows for label, arm in row.arms.items()}
        return [Tuning(Block(self.rows, []), {label: choices[label] for label in schedules_of(self.rows)})]

    @cached_property
    def answer(self) -> FinalAnswer:
        (plain,) = answers(self.rows, self.verdict, self._tunings)
        return FinalAnswer.of(plain)

    @cached_property
    def answers(self) -> list[Answer]:
        return [self.answer]

    @cached_property
    def opening(self) -> list[str]:
        return final_paragraphs(self.answer, self.names)

    def _search_table(self) -> Table:
        journal, body = self.journal, []
        assert journal.score
        for alike in grouped(journal.candidates, lambda candidate: candidate.schedule):
            racers = [each for each in journal.leaders(alike[0].is_constant) if each in alike]
            for best in (racers or journal.ranked(alike))[:1]:
                counts = (len(best.scores), len(alike), sum(len(each.scores) for each in alike))
                mean = number(best.mean(), journal.score.decimals)
                body.append([schedule_of(best), rates(best.retain), mean, *(f"{count:,}" for count in counts)])
        title = f"The search: each schedule's best, by validation {journal.score.name}; {counted(journal.runs, 'run')}"
        notes = ["These scores are the best of many, so they are too good. The finalists' are from fresh seeds."]
        if lost := sum(score is None for candidate in journal.candidates for score in candidate.scores):
            notes.append(f"{counted(lost, 'run')} of the search failed or diverged.")
        return Table(title, ["Schedule", "Retain", "Validation", "Seeds", "Settings\ntried", "Runs"], body, 2, notes)

    def _finalists_table(self) -> Table:
        means, body = Means(METRIC), []
        for label, choice in self.answer.choices.items():
            arm = choice.arm
            kept = "" if label == "none" else rates(arm.role.cell["retain"])
            validation = number(arm.mean("peak-val"), arm.score.decimals)
            body.append([self.names[label], kept, validation, means.text(arm), str(len(arm.finished))])
        title = f"The finalists: {self.rows[0].data.score.name} on fresh seeds"
        return Table(title, ["Schedule", "Retain", "Validation", "Test", "Seeds"], body, 2, means.notes())

    @cached_property
    def results(self) -> list[Table]:
        return [self._finalists_table(), self._search_table()]

    @cached_property
    def answer_fields(self) -> dict[str, Any]:
        """What JSON's `answer` has beside its text."""
        assert self.kept and self.answer.choice
        chosen, arm = self.kept.candidate, self.answer.choice.arm
        return {
            "schedule": chosen.schedule,
            "options": chosen.options,
            "retain": dict.fromkeys(chosen.retain, 1.0) if chosen.schedule == "none" else chosen.retain,
            "validation": arm.mean("peak-val"),
            "test": arm.mean(METRIC),
            "gain_confirmed": against_others(self.answer).get("none") == Finding.better,
            "folder": str(self.kept.run.folder),
            "recipe": self.kept.recipe and str(self.kept.recipe),
        }

    def extended(self, document: dict[str, Any]) -> dict[str, Any]:
        candidates = [each.model_dump(exclude={"point"}) for each in self.journal.candidates]
        search = {"runs": self.journal.runs, "seconds": self.journal.seconds, "candidates": candidates}
        return document | {"answer": document["answer"] | self.answer_fields, "search": search}

    def search_figure(self) -> "Figure":
        from cdrop_cli.render.tuning.figure import search_figure

        none = self.answer.choices["none"].arm.mean("peak-val")
        return search_figure(self.journal, none, self.names["none"])

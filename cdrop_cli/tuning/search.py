"""Running a search round by round, on validation alone."""

import logging
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import ValidationError

from cdrop_cli.analysis.rows import StoredRun
from cdrop_cli.base.errors import InputError
from cdrop_cli.render.tuning.wording import standing
from cdrop_cli.store.journal import Journal, Round
from cdrop_cli.store.searches import JOURNAL, UNDER_WAY
from cdrop_cli.study.functions import changed_read
from cdrop_cli.tuning.budget import Budget
from cdrop_cli.tuning.problem import Problem
from cdrop_cli.tuning.rounds import next_round
from cdrop_cli.tuning.space import Space
from cdrop_cli.workers.crew import Crew
from cdrop_cli.workers.progress import Progress
from cdrop_cli.workers.sweep import Sweep

Display = Callable[[], AbstractContextManager[Callable[[Progress], None]]]
"""Gives a way to show the progress of one sweep."""
log = logging.getLogger(__name__)


def read_journal(folder: Path, recipe: str) -> Journal:
    if not (folder / JOURNAL).exists():
        return Journal(recipe=recipe)
    try:
        journal = Journal.model_validate_json((folder / JOURNAL).read_bytes())
    except ValidationError:
        raise InputError(f"{folder / JOURNAL} is damaged, or from a later cdrop; delete it to search again") from None
    if changed := changed_read(journal.reads):
        log.warning("%s has changed, so the search starts again.", changed)
        return Journal(recipe=recipe)
    return journal


def _training_seconds(runs: Sequence[StoredRun], slots: int) -> float:
    """Without the start of the workers, and with what was done before a resumption."""
    packs = {run.record.placement.pack: run.record.result.seconds for run in runs if run.record.placement}
    return max([sum(packs.values()) / slots, *packs.values()])


class Search:
    def __init__(self, problem: Problem, space: Space, crew: Crew, folder: Path, display: Display) -> None:
        self._problem, self._space, self._crew, self._folder, self._display = problem, space, crew, folder, display
        self._slots = len(crew.machine.slots)
        self.journal = read_journal(folder, problem.recipe.name)

    def run(self, budget: Budget, began: float) -> None:
        """`began` is when the command began, on the monotonic clock."""
        journal = self.journal
        if journal.runs:
            log.info("Going on from %s", standing(journal))
        while current := self._unfinished() or self._begin(budget):
            runs = self._train(current)
            self._enter(current, runs, time.monotonic() - began)
            began = time.monotonic()
            log.info("%s", standing(journal))
            for run in runs:
                if run.status != "failed":  # its folder holds the cause
                    shutil.rmtree(run.folder)

    def _unfinished(self) -> Round | None:
        return next((each for each in self.journal.rounds if each.seconds is None), None)

    def _begin(self, budget: Budget) -> Round | None:
        if coming := next_round(self._space, self.journal, budget, self._slots):
            self.journal.rounds.append(coming)
            self.journal.finished = False
            self.journal.write(self._folder)
        return coming

    def _train(self, current: Round) -> list[StoredRun]:
        seeds, entrants = self._problem.search_seeds(current.seeds), self.journal.entrants(current)
        requests = [self._problem.request(each, seeds[len(each.scores) :], blind=True) for each in entrants]
        sweep = Sweep(requests, self._crew, self._folder / UNDER_WAY)
        with self._display() as show:
            sweep.train(show, announced=False)
        return sweep.stored()

    def _enter(self, current: Round, runs: Sequence[StoredRun], seconds: float) -> None:
        journal, done = self.journal, [run for run in runs if run.status == "done"]
        if journal.score is None:
            _require_tunable(runs, done)
            journal.score, journal.steps = done[0].record.data.score, done[0].record.total_steps
        if current.kind == "race" and {run.status for run in runs} == {"failed"}:
            # Each has trained before, so the fault is hardly theirs. The round stays open, and none is ruled out.
            raise InputError(
                f"a whole round failed, and the same command tries it again: {runs[0].record.result.error}"
            )
        for run in done:
            journal.reads = run.record.result.reads | journal.reads
        # Two candidates that train alike are one run, with a role for each.
        scores = {(role.order[1], run.record.seed): run.metrics.get("peak-val") for run in runs for role in run.roles}
        seeds = self._problem.search_seeds(current.seeds)
        for place, candidate in enumerate(journal.entrants(current)):
            candidate.scores += [scores[place, seed] for seed in seeds[len(candidate.scores) :]]
        training = _training_seconds(runs, self._slots)
        current.seconds = max(seconds, training)
        is_first = len(journal.rounds) == 1
        current.pace = max(1e-3, (training if is_first else current.seconds) / max(1, current.runs))
        journal.write(self._folder)


def _require_tunable(runs: Sequence[StoredRun], done: Sequence[StoredRun]) -> None:
    if not done:
        raise InputError(f"the recipe as it is does not train: {runs[0].record.result.error}")
    for course in filter(None, (run.record.result.course for run in done)):
        if course.lapse:
            raise InputError(f"there is nothing to tune: {course.lapse}")
    if not done[0].record.data.val:
        raise InputError('tune chooses on validation, so the function must return "val" as well as "test"')

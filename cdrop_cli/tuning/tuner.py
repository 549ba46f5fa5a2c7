"""From a recipe to an answer and a trained model: search, confirm on fresh seeds, and keep the choice."""

import logging
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from cdrop_cli.analysis.rows import StoredRun, gather
from cdrop_cli.base.atomic import write_atomically
from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError
from cdrop_cli.recipe.expand import Request
from cdrop_cli.render.labels import listed
from cdrop_cli.render.tuning.report import TunedReport
from cdrop_cli.render.tuning.wording import group_name
from cdrop_cli.store.folder import RunFolder
from cdrop_cli.store.journal import Candidate, Journal
from cdrop_cli.store.searches import SEARCHES
from cdrop_cli.tuning.budget import Budget
from cdrop_cli.tuning.problem import Problem
from cdrop_cli.tuning.search import Display, Search
from cdrop_cli.workers.crew import Crew
from cdrop_cli.workers.sweep import Sweep

_FEWEST_SEEDS = 3
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finalist:
    candidate: Candidate
    request: Request


class Tuner:
    """Checked when it is made. Nothing is written or trained until `run`."""

    def __init__(self, problem: Problem, budget: Budget, crew: Crew, out: Path, keep_weights: bool = False) -> None:
        self.problem, self.budget, self.crew = problem, budget, crew
        self._out, self._keep_weights = out, keep_weights
        seeds = problem.search_seeds(1)
        (plain,) = crew.resolve([problem.request(Candidate(schedule="none", retain={}), seeds, blind=True)])
        self.space = problem.space(plain)
        self.first = Sweep([problem.request(self.space.first("constant"), seeds, blind=True)], crew, out)
        """The recipe's own rates."""
        schedules = [spec.model_dump() for spec in self.space.schedules]
        name = digest(problem.recipe.name, self.first.runs[0].id, list(self.space.start), schedules)
        self._folder = out / SEARCHES / name

    @property
    def plan(self) -> str:
        groups = list(map(group_name, self.space.start))
        rates = f"the rate{'s' if len(groups) > 1 else ''} of {listed(groups)}"
        schedules = listed(list(dict.fromkeys(spec.name for spec in self.space.schedules)))
        return f"Searching {rates} for {self.budget}: half under constant dropout, and half under {schedules}."

    def run(self, display: Display, began: float) -> TunedReport:
        """`began` is when the command began, on the monotonic clock."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with RunFolder(self._folder).held() as ours:
            if not ours:
                raise InputError("another command is running this search; --cluster spreads one over many machines")
            log.info("%s", self.plan)
            search = Search(self.problem, self.space, self.crew, self._folder, display)
            search.run(self.budget, began)
            report = self._confirm(search.journal, display)
            search.journal.finished = True
            search.journal.write(self._folder)
        return report

    def _finalists(self, journal: Journal) -> list[Finalist]:
        """From the simplest on. Confirming takes no more runs than the search did, unless the user asks for them."""
        seeds, best = self.problem.seeds, journal.best
        if not best:
            raise InputError("every candidate diverged or failed with some seed, so there is none to confirm")
        if not self.problem.seeds_were_asked_for:
            seeds = seeds[: max(_FEWEST_SEEDS, journal.runs // (1 + len(best)))]
        # With the first one's rates, the runs without dropout share its row of a report.
        none = Candidate(schedule="none", retain=best[0].retain)
        return [Finalist(candidate, self.problem.request(candidate, seeds)) for candidate in [none, *best]]

    def _confirm(self, journal: Journal, display: Display) -> TunedReport:
        finalists = self._finalists(journal)
        requests = [finalist.request for finalist in finalists]
        log.info("Confirming %s on %d fresh seeds.", listed([each.label for each in requests]), len(requests[0].seeds))
        runs = self._train(requests, display, self._keep_weights)
        report = TunedReport.of(gather(run.checked() for run in runs), journal)
        if (choice := report.answer.choice) is None:
            raise InputError(f"the finalists cannot be compared: {_first_fault(runs)}")
        chosen = next(each for each in finalists if each.request.label == choice.arm.role.schedule)
        first_seed = self.problem.request(chosen.candidate, [min(choice.arm.finished)])
        (kept,) = self._train([first_seed], display, keep_weights=True)
        if kept.record.result.weights is None:
            raise InputError(f"{chosen.request.label} was chosen, but left no weights when it was trained once more")
        return report.keeping(chosen.candidate, kept, self._write_recipe(chosen.candidate))

    def _train(self, requests: list[Request], display: Display, keep_weights: bool) -> list[StoredRun]:
        sweep = Sweep(requests, self.crew, self._out, keep_weights)
        with display() as show:
            sweep.train(show, announced=False)
        return sweep.stored()

    def _write_recipe(self, candidate: Candidate) -> Path | None:
        """Never over another one, which the user may have edited. A function that has no file has no recipe."""
        if (text := self.problem.recipe_text(candidate)) is None:
            return None
        name, content = self.problem.recipe.name, text.encode()
        paths = (self._out / (f"{name}-{number}.yaml" if number > 1 else f"{name}.yaml") for number in count(1))
        path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
        write_atomically(path, content)
        return path


def _first_fault(runs: list[StoredRun]) -> str:
    return next(filter(None, (run.record.result.error for run in runs)), "another command is training them")

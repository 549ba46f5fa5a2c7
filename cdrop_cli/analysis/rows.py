"""Stored runs, gathered into rows (the same settings and data) and arms (one schedule over its seeds)."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from cdrop_cli.analysis.settling import fitted, settled
from cdrop_cli.base.errors import InputError
from cdrop_cli.objectives.metrics import METRICS, default_metric, measure
from cdrop_cli.objectives.score import Score, decimals_for
from cdrop_cli.store.documents import Damaged, NewerFormat
from cdrop_cli.store.folder import RunFolder, find_runs
from cdrop_cli.store.records import DataFacts, Record, Role
from cdrop_cli.store.scores import ExampleScores

TROUBLES = ("diverged", "failed", "damaged", "unfinished")
"""What keeps a seed out of a mean, the gravest first."""
_PAPER_ORDER = ("none", "constant", "anti", "curriculum")


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    record: Record
    roles: Sequence[Role]
    damage: str | None = None
    """What `checked` found wrong with its scores."""

    @property
    def status(self) -> str:
        return "damaged" if self.damage else self.record.result.status

    @property
    def trouble(self) -> str | None:
        return {"done": None, "partial": "unfinished"}.get(self.status, self.status)

    @cached_property
    def metrics(self) -> dict[str, float]:
        metrics = measure(self.record.result.curves, self.record.data.score) if self.status == "done" else {}
        return (
            metrics
            if self.record.maker == "engine"
            else {name: metrics[name] for name in metrics if METRICS[name].split}
        )

    @cached_property
    def scores(self) -> ExampleScores | None:
        return RunFolder(self.folder).scores(self.record)

    def checked(self) -> "StoredRun":
        """This run with its scores read, or marked as damaged if they cannot be."""
        try:
            _ = self.scores
        except Damaged as error:
            return replace(self, damage=str(error))
        return self


def _recalls(runs: Iterable[StoredRun]) -> list[float | None]:
    by_class = zip(*(run.record.result.curves.recall for run in runs), strict=True)
    tested = ([recall for recall in recalls if recall is not None] for recalls in by_class)
    return [fmean(recalls) if recalls else None for recalls in tested]


def _pooled(folds: Sequence[StoredRun], metric: str) -> float:
    """One seed's value over all of its folds."""
    if len(folds) == 1:
        return folds[0].metrics[metric]
    if metric == "balanced":  # a fold may lack a class
        return fmean(recall for recall in _recalls(folds) if recall is not None)
    values, sizes = [run.metrics[metric] for run in folds], [run.record.data.test for run in folds]
    if METRICS[metric].split is None:
        return fmean(values, sizes)
    score = folds[0].record.data.score
    return score.from_mean(fmean(map(score.to_mean, values), sizes))


@dataclass(eq=False)
class Arm:
    label: str
    role: Role
    score: Score
    """Its row's, with the decimals that reports show."""
    runs: dict[tuple[int, int], StoredRun] = field(default_factory=dict)
    """By seed and fold."""

    @property
    def data(self) -> DataFacts:
        """Of its first run."""
        return self.runs[min(self.runs)].record.data

    @property
    def default_metric(self) -> str:
        return default_metric(self.data.val > 0)

    @cached_property
    def seeds(self) -> dict[int, list[StoredRun]]:
        """Each seed's runs, in the order of their folds."""
        seeds: dict[int, list[StoredRun]] = {}
        for seed, fold in sorted(self.runs):
            seeds.setdefault(seed, []).append(self.runs[seed, fold])
        return seeds

    @cached_property
    def finished(self) -> dict[int, list[StoredRun]]:
        """The seeds whose every fold is done. Only they count."""
        return {seed: folds for seed, folds in self.seeds.items() if not self._trouble(folds)}

    @cached_property
    def troubles(self) -> Counter[str]:
        """How many seeds each one keeps out."""
        return Counter(filter(None, map(self._trouble, self.seeds.values())))

    @staticmethod
    def _trouble(folds: Sequence[StoredRun]) -> str | None:
        missing = "unfinished" if len(folds) < folds[0].record.data.folds else None
        return min(filter(None, [missing, *(run.trouble for run in folds)]), key=TROUBLES.index, default=None)

    @property
    def done(self) -> list[StoredRun]:
        return [run for folds in self.finished.values() for run in folds]

    @cached_property
    def lapse(self) -> str | None:
        """Why its runs say nothing about their schedule, if their function did not follow it."""
        courses = (run.record.result.course for run in self.done)
        return next((course.lapse for course in courses if course and course.lapse), None)

    @property
    def fixed_seed(self) -> int | None:
        """The one that its function gives torch in every run, if it overrides the trial's so."""
        seeds = {run.record.result.torch_seed for run in self.done}
        return seeds.pop() if len(seeds) == 1 < len(self.done) else None

    @property
    def is_one_run_repeated(self) -> bool:
        return self.fixed_seed is not None and len(set(self.values("final").values())) == 1

    def repeats(self, other: "Arm") -> bool:
        """Whether the two have runs for the same seed, and all of those went exactly alike."""
        shared = self.runs.keys() & other.runs.keys()
        return {self.runs[at].record.result.curves == other.runs[at].record.result.curves for at in shared} == {True}

    def values(self, metric: str, fold: int | None = None) -> dict[int, float]:
        """By finished seed: over all its folds, or in one."""
        seeds = {seed: folds if fold is None else [folds[fold]] for seed, folds in self.finished.items()}
        return {
            seed: _pooled(runs, metric) for seed, runs in seeds.items() if all(metric in run.metrics for run in runs)
        }

    def mean(self, metric: str) -> float | None:
        return fmean(values.values()) if (values := self.values(metric)) else None

    @property
    def recalls(self) -> list[float | None]:
        """Each class's mean recall."""
        return _recalls(self.done)


@dataclass(eq=False)
class Row:
    role: Role
    """The role with the fullest grid cell."""
    record: Record
    arms: dict[str, Arm]
    metrics: list[str]

    @property
    def recipe(self) -> str:
        return self.role.recipe

    @property
    def settings(self) -> dict[str, Any]:
        return self.role.settings

    @property
    def data(self) -> DataFacts:
        """Of its first fold."""
        return self.record.data

    @property
    def content(self) -> str:
        """The same for rows on the same data, split the same way. Only their scores can be ranked."""
        return self.settings["dataset.content"]

    @property
    def seeds_only(self) -> bool:
        """It has no score for each example: it is of format 1, or each run gave a single number."""
        return self.record.format == 1 or (self.record.maker != "engine" and self.data.test == 1)

    @property
    def family(self) -> tuple[str, bool]:
        """Rows with the same one are compared, corrected and answered for together."""
        return self.recipe, self.seeds_only

    @property
    def default_metric(self) -> str:
        return default_metric(self.data.val > 0)

    @property
    def runs(self) -> list[StoredRun]:
        return [run for arm in self.arms.values() for run in arm.runs.values()]

    @property
    def has_results(self) -> bool:
        return any(arm.finished for arm in self.arms.values())

    @cached_property
    def _folds(self) -> list[DataFacts]:
        return list({run.record.data.fold: run.record.data for run in self.runs}.values())

    @property
    def tested(self) -> int:
        """How many examples its folds test."""
        return sum(data.test for data in self._folds)

    @property
    def imbalance(self) -> float:
        """In its most imbalanced fold."""
        return max(data.imbalance for data in self._folds)

    @property
    def untrained(self) -> Counter[str]:
        """For each class, how many folds test it without training on it."""
        return Counter(name for data in self._folds for name in data.untrained)

    @property
    def majority(self) -> float:
        return fmean([data.majority for data in self._folds], [data.test for data in self._folds])

    def has(self, metric: str) -> bool:
        """Whether its finished seeds, if there are any, have this metric."""
        firsts = (next(iter(arm.finished.values()), []) for arm in self.arms.values())
        return all(metric in run.metrics for folds in firsts for run in folds)


def load_runs(roots: Iterable[Path]) -> tuple[list[StoredRun], list[str]]:
    """Every readable run under these folders, and what is wrong with each of the others."""
    runs, faults = [], []
    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder of runs, such as runs/, or a .csv of scores")
        for folder in find_runs(root):
            try:
                runs.append(StoredRun(folder.path, folder.record(), folder.roles()))
            except (Damaged, NewerFormat) as error:
                faults.append(str(error))
    return runs, faults


def gather(runs: Iterable[StoredRun]) -> list[Row]:
    found: dict[str, list[tuple[Role, StoredRun]]] = {}
    for run in runs:
        for role in run.roles:
            found.setdefault(as_key([role.recipe, role.settings, run.record.format]), []).append((role, run))
    return sorted(map(_row, found.values()), key=lambda row: row.role.order)


def _shown_score(runs: Sequence[StoredRun]) -> Score:
    """An error can be far below the target's spread, which is all that was known before training."""
    data = min((run.record.data for run in runs), key=lambda data: data.fold)
    if runs[0].record.maker != "engine":
        return fitted(data.score, [run.metrics["final"] for run in runs if run.metrics], are_single=data.test == 1)
    if not data.score.root:
        return data.score
    errors = filter(None, (run.metrics.get(default_metric(data.val > 0)) for run in runs))
    return data.score.model_copy(update={"decimals": max([data.score.decimals, *map(decimals_for, errors)])})


def _row(members: list[tuple[Role, StoredRun]]) -> Row:
    members.sort(key=lambda member: (-member[0].order[0], member[0].order[1]))  # the latest sweep first
    if members[0][1].record.maker != "engine":
        members = settled(members)
    arms: dict[tuple[str, str], Arm] = {}
    score = _shown_score([run for _, run in members])
    for role, run in members:
        if (role.schedule, role.curve) not in arms:
            # A plugin's schedule may have been edited since: the same name, but not the same schedule.
            is_edited = any(name == role.schedule for name, _ in arms)
            label = f"{role.schedule} [{role.curve[:6]}]" if is_edited else role.schedule
            arms[role.schedule, role.curve] = Arm(label, role, score)
        runs, place = arms[role.schedule, role.curve].runs, (run.record.seed, run.record.data.fold)
        if place not in runs or (runs[place].trouble and not run.trouble):
            runs[place] = run
    fullest, run = max(members, key=lambda member: (len(member[0].cell), -member[1].record.data.fold))
    by_label = {arm.label: arm for arm in arms.values()}
    return Row(fullest, run.record, {label: by_label[label] for label in in_order(by_label)}, members[0][0].metrics)


def in_order(labels: Iterable[str]) -> list[str]:
    """Each once: the paper's four schedules, then the rest."""
    distinct = list(dict.fromkeys(labels))
    return list(dict.fromkeys([*(label for label in _PAPER_ORDER if label in distinct), *distinct]))


def schedules_of(rows: Iterable[Row]) -> list[str]:
    return in_order(label for row in rows for label in row.arms)


def as_key(value: object) -> str:
    return json.dumps(value, sort_keys=True)

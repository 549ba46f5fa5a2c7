"""Stored runs, gathered into rows (the same settings and data) and arms (one schedule over its seeds)."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from cdrop_cli.base.errors import InputError
from cdrop_cli.objectives.metrics import METRICS, default_metric, measure
from cdrop_cli.objectives.score import Score
from cdrop_cli.store.documents import Damaged, NewerFormat
from cdrop_cli.store.folder import RunFolder, find_runs
from cdrop_cli.store.records import DataFacts, Record, Role

_PAPER_ORDER = ("none", "constant", "anti", "curriculum")


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    record: Record
    roles: Sequence[Role]

    @property
    def status(self) -> str:
        return self.record.result.status

    @cached_property
    def metrics(self) -> dict[str, float]:
        return measure(self.record.result.curves, self.record.data.score) if self.status == "done" else {}


@dataclass(eq=False)
class Arm:
    label: str
    role: Role
    runs: dict[int, StoredRun] = field(default_factory=dict)

    @property
    def score(self) -> Score:
        return next(iter(self.runs.values())).record.data.score

    def values(self, metric: str) -> dict[int, float]:
        """By seed, for the runs that finished."""
        return {seed: run.metrics[metric] for seed, run in sorted(self.runs.items()) if metric in run.metrics}

    def mean(self, metric: str) -> float | None:
        return fmean(values.values()) if (values := self.values(metric)) else None

    @property
    def done(self) -> list[StoredRun]:
        return [run for run in self.runs.values() if run.status == "done"]

    @property
    def ids(self) -> set[str]:
        return {run.record.id for run in self.runs.values()}

    @property
    def troubles(self) -> Counter[str]:
        statuses = (run.status.replace("partial", "unfinished") for run in self.runs.values())
        return Counter(status for status in statuses if status != "done")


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
        return self.record.data

    @property
    def default_metric(self) -> str:
        return default_metric(self.data.val > 0)

    def has(self, metric: str) -> bool:
        """Whether its finished runs, if there are any, have this metric."""
        return all(metric in run.metrics for arm in self.arms.values() for run in arm.done[:1])


def load_runs(roots: Iterable[Path]) -> tuple[list[StoredRun], list[str]]:
    """Every readable run under these folders, and what is wrong with each of the others."""
    runs, faults = [], []
    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder of runs; `cdrop sweep` makes one")
        for folder in find_runs(root):
            try:
                runs.append(read_run(folder))
            except (Damaged, NewerFormat) as error:
                faults.append(str(error))
    return runs, faults


def read_run(folder: RunFolder) -> StoredRun:
    return StoredRun(folder.path, folder.record(), folder.roles())


def gather(runs: Iterable[StoredRun]) -> list[Row]:
    found: dict[str, list[tuple[Role, StoredRun]]] = {}
    for run in runs:
        for role in run.roles:
            found.setdefault(json.dumps([role.recipe, role.settings, run.record.format], sort_keys=True), []).append(
                (role, run)
            )
    return sorted(map(_row, found.values()), key=lambda row: row.role.order)


def _row(members: list[tuple[Role, StoredRun]]) -> Row:
    members.sort(key=lambda member: (-member[0].order[0], member[0].order[1]))  # the latest sweep first
    arms: dict[tuple[str, str], Arm] = {}
    for role, run in members:
        if (role.schedule, role.curve) not in arms:
            # A plugin's schedule may have been edited since: the same name, but not the same schedule.
            edited = any(name == role.schedule for name, _ in arms)
            arms[role.schedule, role.curve] = Arm(role.schedule + f" [{role.curve[:6]}]" * edited, role)
        seeds = arms[role.schedule, role.curve].runs
        if run.record.seed not in seeds or (run.status == "done" != seeds[run.record.seed].status):
            seeds[run.record.seed] = run
    fullest, run = max(members, key=lambda member: len(member[0].cell))
    by_label = {arm.label: arm for arm in arms.values()}
    return Row(fullest, run.record, {label: by_label[label] for label in in_order(by_label)}, members[0][0].metrics)


def in_order(labels: Iterable[str]) -> list[str]:
    """Each once: the paper's four schedules, then the rest."""
    distinct = dict.fromkeys(labels)
    return [label for label in _PAPER_ORDER if label in distinct] + [
        label for label in distinct if label not in _PAPER_ORDER
    ]


def best_on_validation(candidates: Mapping[Any, Arm], shown: str) -> Any | None:
    """The key of the best arm by the validation counterpart of the metric shown, over the seeds that all finished.

    An arm that diverged cannot win.
    """
    chooser = METRICS[shown].chooser
    values = {
        key: found for key, arm in candidates.items() if not arm.troubles["diverged"] and (found := arm.values(chooser))
    }
    seeds = set.intersection(*map(set, values.values())) if values else set()
    sign = METRICS[chooser].sign(next(iter(candidates.values())).score) if values else 1
    scores = {key: sign * fmean(found[seed] for seed in seeds) for key, found in values.items() if seeds}
    return max(scores, key=scores.__getitem__, default=None)

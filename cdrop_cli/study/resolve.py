"""Meeting a recipe's requests with their data and model, which gives each run its identity."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cdrop_cli.base.digests import digest
from cdrop_cli.base.durations import MAX_STEPS, Horizon
from cdrop_cli.base.errors import InputError
from cdrop_cli.base.options import Spec
from cdrop_cli.data.prepare import Partition, Splits, partition
from cdrop_cli.dropout.schedules import tabulate
from cdrop_cli.engine.machine import Machine
from cdrop_cli.objectives.objective import Objective
from cdrop_cli.objectives.regression import Regression
from cdrop_cli.objectives.tables import VectorInputs
from cdrop_cli.recipe.departures import departures_from
from cdrop_cli.recipe.expand import Request
from cdrop_cli.recipe.schema import NO_DATA, Data, Settings
from cdrop_cli.registry.discovery import Registry
from cdrop_cli.store.records import DataFacts
from cdrop_cli.study.functions import FunctionResolver
from cdrop_cli.study.memory import require_room
from cdrop_cli.study.networks import Network, examine
from cdrop_cli.study.roles import role_of
from cdrop_cli.study.runs import Run

MAX_EVALUATIONS = 100_000
REVISION = 1
"""Part of every identity. Raise it when a change to the engine or to a built-in model changes results."""
FOREIGN_REVISION = 1
"""The same for the models of plugins, whose results also change with the way that cdrop finds their dropout."""

Retain = tuple[tuple[str, float], ...]
log = logging.getLogger(__name__)


def _facts(splits: Splits, fold: int, folds: int, normalize: bool) -> DataFacts:
    objective, imbalance, majority, untrained = splits.objective, 1.0, 0.0, []
    if splits.true_labels is not None:
        counts = np.bincount(splits.true_labels)
        untrained = [objective.classes[label] for label in np.setdiff1d(splits.test.labels, splits.true_labels)]
        imbalance = counts.max() / (1 if untrained else counts[counts > 0].min())
        majority = 100 * np.mean(splits.test.labels == counts.argmax())
    return DataFacts(
        fingerprint=splits.fingerprint,
        source=splits.source,
        fold=fold,
        folds=folds,
        copies=splits.copies,
        score=objective.score,
        classes=list(objective.classes),
        image_shape=splits.image_shape,
        input_shape=objective.input_shape,
        output_shape=None if objective.output_shape == (len(objective.classes),) else objective.output_shape,
        vocabulary=objective.vocabulary,
        train=len(splits.train),
        val=len(splits.val),
        test=len(splits.test),
        imbalance=imbalance,
        majority=majority,
        untrained=untrained,
        note=splits.note,
        moments=splits.moments if normalize else None,
        levels=splits.levels,
        encoding=splits.encoding,
        takes_vectors=isinstance(objective, VectorInputs) and not any(splits.image_shape),
        target=(objective.mean, objective.spread) if isinstance(objective, Regression) else None,
    )


def _horizon(settings: Settings, data: DataFacts) -> tuple[Horizon, int]:
    """The run's length, and the steps between evaluations."""
    train, examples = settings.train, data.train
    if train.batch_size > examples:
        available = f"{examples:,} training {data.score.example}s"
        raise InputError(f"train.batch_size: {train.batch_size:,} is more than the {available}")
    per_epoch = examples // train.batch_size
    horizon = Horizon(train.steps or max(1, round((train.epochs or 0) * per_epoch)), per_epoch)
    if horizon.steps > MAX_STEPS:
        raise InputError(f"train.epochs: that is {horizon.steps:,} steps; the limit is {MAX_STEPS:,}")
    every = min(horizon.steps, max(1, round(horizon.resolve(train.eval_every))))
    if horizon.steps > every * MAX_EVALUATIONS:
        raise InputError(f"train.eval_every: the limit is {MAX_EVALUATIONS:,} evaluations a run")
    return horizon, every


class Resolver:
    """Does the slow parts (reading data, building a model, tabulating a schedule) once for all the requests."""

    def __init__(self, registry: Registry, data_folder: Path | None, machine: Machine) -> None:
        self._registry, self._machine = registry, machine
        self._partition = lru_cache(maxsize=1)(lambda data: partition(data, data_folder, registry))
        self._functions = FunctionResolver(registry)
        self._facts = cache(self._read)
        self._objectives: dict[str, Objective] = {}
        self._network = cache(self._examine)
        self._strength = cache(self._tabulate)
        self._departures = cache(lambda recipe: departures_from(recipe, registry))
        self._warn_once = cache(log.warning)

    def splits(self, data: Data) -> Partition | None:
        """None for a function, whose data is its own."""
        return None if data.source == NO_DATA.source else self._partition(data)

    def resolve(self, requests: Sequence[Request]) -> list[Run]:
        """The distinct runs of these requests, each with all of its roles."""
        runs: dict[str, Run] = {}
        now = time.time_ns()
        for index, request in enumerate(requests):
            try:
                function, order = request.settings.function, (now, index)
                own = self._functions.runs(request, function, order) if function else list(self._runs(request, order))
            except InputError as error:
                raise InputError(f"{request.recipe.name}: {error}") from None
            for run in own:
                runs.setdefault(run.id, replace(run, roles=[])).roles.extend(run.roles)
        return list(runs.values())

    def _runs(self, request: Request, order: tuple[int, int]) -> Iterator[Run]:
        settings = request.settings
        folds = self._facts(settings.dataset, settings.normalize)
        self._objectives[folds[0].fingerprint].check(settings.augment, settings.train.label_smoothing)
        # Folds differ a little in size, but they make one row, so all take the same steps under the same schedule.
        horizon, every = _horizon(settings, min(folds, key=lambda data: data.train))
        strength, curve = self._strength(settings.schedule, horizon)
        network = asked = self._network(settings.model, folds[0].fingerprint, tuple(settings.retain.items()))
        if strength.any() and not asked.targets:
            cause = asked.idle or "has no dropout layer for a schedule to act on"
            raise InputError(f"model {settings.model.name} {cause}")
        drops = bool(strength.any()) and min(asked.targets.values()) < 1
        if not drops:
            plain = tuple((group, 1.0) for group in settings.retain)
            network = self._network(_without_size_rule(settings.model), folds[0].fingerprint, plain)

        sized_by = {group: kept for group, kept in network.task.retain.items() if kept < 1} if network.source else None
        train = settings.train
        common: list[object] = [network.source, sized_by, horizon.steps, train.batch_size, every]
        common += [train.precision, settings.augment, settings.normalize]
        if train.label_smoothing:
            common.append(train.label_smoothing)
        optimizer = settings.optimizer.model_dump(mode="json", exclude_none=True)
        optimizer["warmup"] = horizon.resolve(settings.optimizer.warmup)
        own = [REVISION, network.spec.model_dump(), [network.targets, curve] if drops else None, optimizer]
        if network.source or network.loaded:
            own += [FOREIGN_REVISION, network.loaded]

        row = _row(request, folds, asked)
        derived = [key for key in row if key.startswith(("retain.", "model.loaded")) and key not in settings.flat()]
        departures = self._departures(request.recipe.name)(settings.flat())
        role = role_of(
            request,
            row,
            derived,
            strength,
            curve=curve,
            unscheduled=asked.not_covered,
            departures=departures,
            order=order,
        )
        for data in folds[: request.folds]:
            shared = [data.fingerprint, *common]
            shape, identity = digest(shared, network.structure), digest(shared, own)
            for seed in request.seeds:
                run = Run(digest(identity, seed), seed, settings, network, data, horizon, every, strength, shape)
                require_room(run.memory, self._machine, settings.model.name)
                yield replace(run, roles=[role])

    def _tabulate(self, schedule: Spec, horizon: Horizon) -> tuple[NDArray[np.float32], str]:
        function = self._registry.make("schedule", schedule)
        table = tabulate(function, schedule.name, horizon, horizon.steps).astype(np.float32)
        return table, digest(table.data)

    def _read(self, data: Data, normalize: bool) -> list[DataFacts]:
        """Of each fold."""
        facts = []
        for fold in range(data.folds):
            splits = self._partition(data).cut(fold)
            self._objectives[splits.fingerprint] = splits.objective
            facts.append(_facts(splits, fold, data.folds, normalize))
        return facts

    def _examine(self, spec: Spec, fingerprint: str, retain: Retain) -> Network:
        network = examine(spec, self._objectives[fingerprint], dict(retain), self._registry, self._machine)
        for remark in network.remarks:
            self._warn_once(remark)
        return network


def _without_size_rule(model: Spec) -> Spec:
    default = {"size_rule": "n"} if model.options.get("size_rule") == "n-theta" else {}
    return Spec(name=model.name, options=model.options | default)


def _row(request: Request, folds: Sequence[DataFacts], network: Network) -> dict[str, Any]:
    row = {key: value for key, value in request.settings.flat().items() if not key.startswith("retain.")}
    row |= {f"retain.{group}": kept for group, kept in network.groups.items()}
    row |= {axis: value for axis, value in request.cell.items() if axis.startswith("schedule.")}
    content = digest([data.fingerprint for data in folds]) if len(folds) > 1 else folds[0].fingerprint
    digests = {"dataset.content": content, "model.source": network.source, "model.loaded": network.loaded}
    return row | {key: value for key, value in digests.items() if value}

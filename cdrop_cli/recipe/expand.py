"""From a recipe and its overrides to the list of runs that it asks for."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from cdrop_cli.errors import InputError, unknown
from cdrop_cli.metrics import METRICS
from cdrop_cli.options import Spec, normal_name, validate
from cdrop_cli.recipe.files import RecipeFile
from cdrop_cli.recipe.overrides import Document, as_mapping, axis_keys, covers, with_value
from cdrop_cli.recipe.schema import MAX_RUNS, Report, Settings, Sweep
from cdrop_cli.recipe.settings import read_schedule, read_settings
from cdrop_cli.registry import Registry

Overrides = Sequence[tuple[str, Any]]
_NOT_AXES = {"schedule": "schedules", "schedule.name": "schedules", "train.seed": "seeds"}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arm:
    """One schedule in one cell of a recipe's grid, to be run once for each seed."""

    recipe: RecipeFile
    settings: Settings
    label: str
    seeds: tuple[int, ...]
    cell: dict[str, Any]
    """The value of each axis of the grid."""
    metrics: tuple[str, ...]
    overrides: Overrides
    """What turns the recipe into this cell."""


def expand(recipe: RecipeFile, overrides: Overrides, registry: Registry, *, sweep: bool) -> list[Arm]:
    """Validate a recipe. Without `sweep`, the result is the single run that `train` makes."""
    try:
        return list(_arms(recipe, overrides, registry, sweep))
    except InputError as error:
        raise InputError(f"{recipe.name}: {error}") from None


def _arms(recipe: RecipeFile, overrides: Overrides, registry: Registry, sweep: bool) -> Iterator[Arm]:
    overrides = [(key, _from_here(key, value)) for key, value in overrides]
    document = _with_values(recipe.document, overrides)
    plan = validate(Sweep, as_mapping("sweep", document.get("sweep")), "sweep")
    report = validate(Report, as_mapping("report", document.get("report")), "report")
    metrics = tuple(map(normal_name, report.metric))
    for metric in metrics:
        if metric not in METRICS:
            raise InputError(f"report.metric: {unknown('metric', metric, METRICS)}")
    if not sweep:
        settings = read_settings(document, recipe.folder, registry)
        yield Arm(recipe, settings, registry.label(settings.schedule), (settings.train.seed,), {}, metrics, overrides)
        return

    for key, _ in overrides:
        if key == "train.seed" or covers("schedule", key):
            log.warning("--set %s is for `train`; a sweep follows sweep.schedules and sweep.seeds.", key)
    grid = _free_axes(plan.grid, overrides)
    count = prod(map(len, grid.values())) * len(plan.schedules) * len(plan.seeds)
    if count > MAX_RUNS:
        raise InputError(f"the sweep has {count:,} runs; the limit is {MAX_RUNS:,}")
    schedules = list(dict.fromkeys(read_schedule(schedule, registry) for schedule in plan.schedules))
    for values in product(*grid.values()):
        cell = dict(zip(grid, values, strict=True))
        moves = [(key, value) for axis, value in cell.items() for key in axis_keys(axis)]
        tuning = {key.removeprefix("schedule."): value for key, value in moves if covers("schedule", key)}
        moves = [move for move in moves if not covers("schedule", move[0])]
        # A mapping that renames a section drops its options, so an override of one of them is applied again.
        again = [(key, value) for key, value in overrides if any(covers(moved, key) for moved, _ in moves)]
        moves.sort(key=lambda move: "." in move[0] and not move[0].endswith(".name"))
        to_cell = [*overrides, *moves, *again]
        settings = read_settings(_with_values(recipe.document, to_cell), recipe.folder, registry)
        for option in tuning:
            if not any(option in schedule.options for schedule in schedules):
                raise InputError(f"sweep.grid: no schedule of the sweep has the option {option!r}")
        for schedule in schedules:
            tuned = settings.model_copy(update={"schedule": _tuned(schedule, tuning, registry)})
            yield Arm(recipe, tuned, registry.label(schedule), tuple(plan.seeds), cell, metrics, to_cell)


def _with_values(document: Document, values: Overrides) -> Document:
    for key, value in values:
        document = with_value(document, key, value)
    return document


def _from_here(key: str, value: Any) -> Any:
    """A path on the command line starts at the working folder, not at the recipe."""
    if key == "dataset" and isinstance(value, dict) and "path" in value:
        return {**value, "path": _from_here("dataset.path", value["path"])}
    return str(Path(str(value)).expanduser().absolute()) if key == "dataset.path" else value


def _free_axes(grid: dict[str, list[Any]], overrides: Overrides) -> dict[str, list[Any]]:
    """The grid without the keys that an override pins."""
    pins: list[str] = []
    for key, value in overrides:
        renames = isinstance(value, dict) and "name" in value
        if isinstance(value, dict) and not renames:
            pins += [f"{key}.{option}" for option in value]
        elif key.endswith(".name"):
            pins += [key, *(axis for axis in grid if axis == key.removesuffix(".name"))]
        else:
            pins.append(key)
    free = {}
    for axis, values in grid.items():
        for key in axis_keys(axis):
            if key in _NOT_AXES:
                raise InputError(f"sweep.grid: list the values of {key} under sweep.{_NOT_AXES[key]}")
            if covers("sweep", key) or covers("report", key):
                raise InputError(f"sweep.grid: {key} is not a setting of a run")
        if keys := [key for key in axis_keys(axis) if not any(covers(pin, key) for pin in pins)]:
            free[", ".join(keys)] = values
    return free


def _tuned(schedule: Spec, tuning: dict[str, Any], registry: Registry) -> Spec:
    """A grid over a schedule option moves it in the schedules that have it."""
    options = {option: value for option, value in tuning.items() if option in schedule.options}
    return read_schedule({"name": schedule.name, **schedule.options, **options}, registry) if options else schedule

"""From a recipe and its overrides to the list of runs that it asks for."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.base.options import Spec, normal_name, validate
from cdrop_cli.objectives.metrics import METRICS
from cdrop_cli.recipe.files import RecipeFile
from cdrop_cli.recipe.functions import written_out
from cdrop_cli.recipe.grid import Grid
from cdrop_cli.recipe.overrides import Document, Overrides, as_mapping, with_value
from cdrop_cli.recipe.schema import MAX_RUNS, PATHS, ReportSection, Settings, SweepSection
from cdrop_cli.recipe.settings import read_schedule, read_settings
from cdrop_cli.registry.discovery import Registry

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """One schedule in one cell of a recipe's grid, to be run once for each seed and fold."""

    recipe: RecipeFile
    settings: Settings
    label: str
    seeds: tuple[int, ...]
    cell: dict[str, Any]
    """The value of each axis of the grid."""
    metrics: tuple[str, ...]
    overrides: Overrides
    """What turns the recipe into this cell."""
    folds: int = 1
    """How many of the data set's folds are run, from the first."""


def expand(recipe: RecipeFile, overrides: Overrides, registry: Registry, *, sweep: bool) -> list[Request]:
    """Validate a recipe. Without `sweep`, the result is the single run that `train` makes."""
    try:
        return list(_requests(recipe, overrides, registry, sweep))
    except InputError as error:
        raise InputError(f"{recipe.name}: {error}") from None


def _requests(recipe: RecipeFile, overrides: Overrides, registry: Registry, sweep: bool) -> Iterator[Request]:
    overrides = _with_paths_from_here(overrides)
    document = _with_values(recipe.document, overrides)
    plan = validate(SweepSection, as_mapping("sweep", document.get("sweep")), "sweep")
    report = validate(ReportSection, as_mapping("report", document.get("report")), "report")
    metrics = tuple(map(normal_name, report.metric))
    for metric in metrics:
        if metric not in METRICS:
            raise InputError(f"report.metric: {unknown('metric', metric, METRICS)}")
    if not sweep:
        settings = read_settings(document, recipe.folder, registry)
        yield Request(
            recipe, settings, registry.label(settings.schedule), (settings.train.seed,), {}, metrics, overrides
        )
        return

    grid = Grid(plan.grid, overrides)
    runs_a_fold = len(plan.schedules) * len(plan.seeds)
    _within_limit(grid.size * runs_a_fold)
    schedules = _swept_schedules(plan.schedules, grid.schedule_options, registry)
    single = read_schedule(document.get("schedule"), registry)
    if any(key == "train.seed" for key, _ in overrides):
        log.warning("train.seed is for `train`; a sweep follows sweep.seeds.")
    if document.get("schedule") and single not in schedules:
        log.warning("schedule: %s is for `train`; a sweep follows sweep.schedules.", registry.label(single))
    cells = [
        (cell, read_settings(_with_values(recipe.document, cell.overrides), recipe.folder, registry))
        for cell in grid.cells()
    ]
    _within_limit(sum(settings.dataset.folds for _, settings in cells) * runs_a_fold)
    for cell, settings in cells:
        for schedule in schedules:
            tuned = settings.model_copy(update={"schedule": _tuned(schedule, cell.schedule_options, registry)})
            label, seeds = registry.label(schedule), tuple(plan.seeds)
            yield Request(recipe, tuned, label, seeds, cell.values, metrics, cell.overrides, settings.dataset.folds)


def _within_limit(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"the sweep has {runs:,} runs; the limit is {MAX_RUNS:,}")


def _swept_schedules(listed: Sequence[object], gridded: Sequence[str], registry: Registry) -> list[Spec]:
    schedules = list(dict.fromkeys(read_schedule(schedule, registry) for schedule in listed))
    for option in gridded:
        if not any(option in schedule.options for schedule in schedules):
            raise InputError(f"sweep.grid: no schedule of the sweep has the option {option!r}")
        if any(option in as_mapping("schedule", schedule) for schedule in listed):
            raise InputError(f"sweep.grid varies schedule.{option}, so sweep.schedules cannot also set it")
    return schedules


def _with_values(document: Document, values: Overrides) -> Document:
    for key, value in values:
        document = with_value(document, key, value)
    return document


def _with_paths_from_here(overrides: Overrides) -> Overrides:
    return [(key, _from_here(key, value)) for key, value in overrides]


def with_overrides(document: Document, overrides: Overrides) -> Document:
    return _with_values(document, _with_paths_from_here(overrides))


def _from_here(key: str, value: Any) -> Any:
    """A path on the command line starts at the working folder, not at the recipe."""
    if key == "function" and value is not None:
        value = written_out(value)
    if key in ("dataset", "function") and isinstance(value, dict):
        return {option: _from_here(f"{key}.{option}", item) for option, item in value.items()}
    is_path = key in ("function.path", *(f"dataset.{option}" for option in PATHS))
    return str(Path(str(value)).expanduser().absolute()) if is_path and value else value


def _tuned(schedule: Spec, tuning: dict[str, Any], registry: Registry) -> Spec:
    """A grid over a schedule option moves it in the schedules that have it."""
    options = {option: value for option, value in tuning.items() if option in schedule.options}
    return read_schedule({"name": schedule.name, **schedule.options, **options}, registry) if options else schedule

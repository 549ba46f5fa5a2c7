"""Sweeps and their results from Python. The commands are thin callers of what is here."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cdrop_cli.analysis.rows import StoredRun, gather, load_runs
from cdrop_cli.base.errors import InputError
from cdrop_cli.data.starters.naming import is_data, name_for
from cdrop_cli.recipe.expand import expand
from cdrop_cli.recipe.files import RecipeFile, read_recipe
from cdrop_cli.recipe.overrides import Overrides, as_mapping, read_override
from cdrop_cli.recipe.yaml_reader import read_yaml
from cdrop_cli.registry.discovery import Registry, load_registry
from cdrop_cli.render.records import as_document, flat_records

if TYPE_CHECKING:
    from cdrop_cli.data.sources.targets import TaskKind
    from cdrop_cli.tuning.tuner import Tuner
    from cdrop_cli.workers.crew import Crew
    from cdrop_cli.workers.progress import Progress
    from cdrop_cli.workers.sweep import Sweep

PathLike = str | os.PathLike[str]
Recipe = PathLike | Mapping[str, Any] | Callable[[Any], Any]
_TABLE = re.compile(r"\.(csv|tsv|txt|parquet)(\.gz)?$", re.IGNORECASE)
log = logging.getLogger(__name__)


def _plain(value: Any) -> Any:
    """As YAML would give it: paths, tuples, ranges and NumPy's values become text, lists and numbers."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist() if hasattr(value, "tolist") else value


def _overrides(given: Mapping[str, Any] | Iterable[str]) -> Overrides:
    if isinstance(given, Mapping):
        return list(_plain(given).items())
    return [read_override(text) for text in ([given] if isinstance(given, str) else given)]


def _read(recipe: Recipe) -> RecipeFile:
    if callable(recipe):
        recipe = {"function": recipe}
    if isinstance(recipe, Mapping):
        return RecipeFile("recipe", Path.cwd(), _plain(recipe))
    return read_recipe(Path(recipe))


def _crew(
    registry: Registry, data_dir: PathLike | None, device: str, cluster: str | None, tensorboard: PathLike | None
) -> "Crew":
    from cdrop_cli.workers.crew import Crew

    data_folder, curves = (Path(folder).expanduser() if folder else None for folder in (data_dir, tensorboard))
    return Crew(registry, data_folder, device, cluster, curves)


def plan_sweep(
    recipes: Sequence[Recipe],
    overrides: Mapping[str, Any] | Iterable[str] = (),
    *,
    out: PathLike = "runs",
    data_dir: PathLike | None = None,
    device: str = "auto",
    keep_weights: bool = False,
    cluster: str | None = None,
    tensorboard: PathLike | None = None,
    plugins: Iterable[PathLike] = (),
    single: bool = False,
) -> "Sweep":
    """Validate every recipe and resolve its runs. With `single`, a recipe is the one run that `train` makes."""
    registry, changes = load_registry(map(Path, plugins)), _overrides(overrides)
    requests = [request for recipe in recipes for request in expand(_read(recipe), changes, registry, sweep=not single)]
    from cdrop_cli.workers.sweep import Sweep, output_folder

    folder = output_folder(Path(out))
    return Sweep(requests, _crew(registry, data_dir, device, cluster, tensorboard), folder, keep_weights)


def finish_sweep(sweep: "Sweep", show: Callable[["Progress"], None] | None = None) -> list[StoredRun]:
    """Train what is missing, and return this sweep's runs in this sweep's roles."""
    with closing(sweep.crew):
        sweep.train(show or (lambda progress: None))
    return sweep.stored()


def run_sweep(
    recipe: Recipe, overrides: Mapping[str, Any] | Iterable[str] = (), **options: Any
) -> list[dict[str, Any]]:
    """Run a sweep, and return its results as `load_results` does.

    Args:
        recipe: a path, a shipped recipe's name, a recipe as a dictionary, or a function that takes a `Trial`.
        overrides: dotted keys with their values, as for `--set`.
        options: `out`, `data_dir`, `device`, `keep_weights`, `cluster`, `tensorboard` and `plugins`, as for
            `cdrop sweep`.
    """
    return flat_records(gather(finish_sweep(plan_sweep([recipe], overrides, **options))))


def _recipe_for(
    source: Recipe, target: str | None, task: "TaskKind | None", ignore: Sequence[str], features: bool | None
) -> RecipeFile:
    """For data, the recipe that `init` would write."""
    if not isinstance(source, str | os.PathLike) or not is_data(path := Path(source).expanduser()):
        if target or task or ignore or features is not None:
            raise InputError("--target, --task, --ignore and --features describe data, and this is a recipe; use --set")
        return _read(source)
    from cdrop_cli.data.starters.recipes import write_recipe

    found = path.resolve()
    text = write_recipe(found, str(found), name_for(found), features, target, task, ignore)
    return RecipeFile(name_for(found), Path.cwd(), as_mapping("recipe", read_yaml(text.encode())))


def plan_tuning(
    source: Recipe,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    *,
    minutes: float | None = None,
    runs: int | None = None,
    target: str | None = None,
    task: "TaskKind | None" = None,
    ignore: Sequence[str] = (),
    features: bool | None = None,
    out: PathLike = "runs",
    data_dir: PathLike | None = None,
    device: str = "auto",
    keep_weights: bool = False,
    cluster: str | None = None,
    tensorboard: PathLike | None = None,
    plugins: Iterable[PathLike] = (),
) -> "Tuner":
    from cdrop_cli.tuning.budget import Budget

    budget, registry = Budget.of(minutes, runs), load_registry(map(Path, plugins))
    recipe = _recipe_for(source, target, task, ignore, features)
    from cdrop_cli.tuning.problem import Problem
    from cdrop_cli.tuning.tuner import Tuner
    from cdrop_cli.workers.sweep import output_folder

    problem = Problem(recipe, _overrides(overrides), registry)
    folder = output_folder(Path(out))
    return Tuner(problem, budget, _crew(registry, data_dir, device, cluster, tensorboard), folder, keep_weights)


def run_tune(source: Recipe, overrides: Mapping[str, Any] | Iterable[str] = (), **options: Any) -> dict[str, Any]:
    """Do what `cdrop tune` does, and return its JSON as a dictionary.

    Args:
        source: the path of some data, or a recipe as for `run_sweep`.
        options: those of `run_sweep`, and `minutes`, `runs`, `target`, `task`, `ignore` and `features`.
    """
    began, tuner = time.monotonic(), plan_tuning(source, overrides, **options)
    with closing(tuner.crew):
        return as_document(tuner.run(lambda: nullcontext(lambda progress: None), began))


def stored_runs(folders: Sequence[PathLike], better: str | None = None) -> tuple[list[StoredRun], list[str]]:
    """The runs under these folders, `runs/` by default, and what is wrong with those that cannot be read.

    A table among them holds scores made elsewhere, and `better` says which way those go: `higher` by default.
    """
    roots = [Path(folder).expanduser() for folder in folders or ["runs"]]
    tables = [root for root in dict.fromkeys(roots) if _TABLE.search(root.name) and not root.is_dir()]
    if better and not tables:
        raise InputError("--better is for a table of scores; stored runs know which way is better")
    runs, faults = load_runs(root for root in roots if root not in tables)
    for table in tables:
        from cdrop_cli.study.elsewhere import read_scores  # which loads pandas

        runs += read_scores(table, lower_is_better=better == "lower")
    if not runs:
        raise InputError(faults[0] if faults else f"there are no runs in {', '.join(map(str, roots))}")
    return runs, faults


def load_results(*folders: PathLike) -> list[dict[str, Any]]:
    """One flat record per run, ready for a data frame: recipe, schedule, seed, status, metrics and settings."""
    runs, faults = stored_runs(folders)
    for fault in faults:
        log.warning("Left out: %s.", fault)
    return flat_records(gather(runs))

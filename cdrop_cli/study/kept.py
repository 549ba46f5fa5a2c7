"""Which run a user means by a folder or by a recipe. No test score has a say in it."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.base.errors import InputError
from cdrop_cli.recipe.overrides import DEFAULT_NAMES
from cdrop_cli.render.labels import setting_label
from cdrop_cli.store.folder import WEIGHTS, RunFolder, find_runs
from cdrop_cli.store.records import Record, Role
from cdrop_cli.store.searches import TUNED
from cdrop_cli.store.studies import Study, find_studies, study_name

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Candidate:
    folder: RunFolder
    record: Record
    role: Role
    has_weights: bool

    @property
    def validation(self) -> float:
        """Of the weights themselves; higher is better."""
        curves, score = self.record.result.weights_curves or self.record.result.curves, self.record.data.score
        return score.sign * curves.val[curves.best(score)]


def _kept_at(asked_together: Sequence[_Candidate]) -> int:
    """When these runs' weights were last wanted, in nanoseconds; 0 if they have none."""
    asked, kept = asked_together[0].role.order[0], [each for each in asked_together if each.has_weights]
    if len(kept) == len(asked_together):
        return asked
    # A sweep that keeps no weights renews the roles of the runs that it meets, but it makes no model the latest.
    return min(asked, max(((each.folder.path / WEIGHTS).stat().st_mtime_ns for each in kept), default=0))


def _latest(studies: Sequence[Study], name: str) -> tuple[list[_Candidate], int]:
    """The models of the last command that kept any, and when that was."""
    candidates = [
        _Candidate(run.folder, run.record, role, run.has_weights)
        for study in studies
        for run in study.runs
        for role in run.roles
        if run.record and role.recipe == study.name
    ]
    if not any(each.has_weights for each in candidates):
        raise InputError(f"{name} has no kept model; `cdrop tune`, `train` and `sweep --keep-weights` keep one")
    latest = max(grouped(candidates, lambda each: each.role.order[0]), key=_kept_at)
    by_run = {each.folder: each for each in latest if each.has_weights}
    return list(by_run.values()), _kept_at(latest)


def _choose(models: Sequence[_Candidate], name: str) -> tuple[_Candidate, str]:
    """One of them, and why."""
    if len(models) == 1:
        return models[0], "the latest"
    if len({each.role.settings.get("dataset.content") for each in models}) > 1:
        raise InputError(
            f"the last sweep of {name} kept models for different data, so none is the best; "
            f"train the one that you want, or name a run's folder, such as {models[0].folder.path}"
        )
    fold = min(each.record.data.fold for each in models)  # each fold has a validation split of its own
    models = [each for each in models if each.record.data.fold == fold]
    models.sort(key=lambda each: (each.role.order[1], each.record.seed))
    if all(each.record.data.val for each in models):
        return max(models, key=lambda each: each.validation), f"the best of {len(models):,} on validation"
    usual = (each for each in models if each.role.schedule == DEFAULT_NAMES["schedule"])
    return next(usual, models[0]), f"one of {len(models):,}, which have no validation split to rank them"


def _kept_model(studies: Sequence[Study], name: str) -> tuple[RunFolder, Record]:
    models, kept_at = _latest(studies, name)
    chosen, reason = _choose(models, name)
    cell = [setting_label(axis, value) for axis, value in chosen.role.cell.items()]
    what = ", ".join([chosen.role.recipe, chosen.role.schedule, *cell, f"seed {chosen.record.seed}"])
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(kept_at / 1e9))
    log.info("Using %s (%s; kept %s): %s.", chosen.folder.path, what, when, reason)
    return chosen.folder, chosen.record


def _by_recipe(out: Path) -> dict[str, list[Study]]:
    """A recipe's name also stands for the study that `tune` has made of it."""
    studies = find_studies(out)
    by_recipe = {name: [study] for name, study in studies.items()}
    for name, study in studies.items():
        if study.searches and name.endswith(TUNED):
            by_recipe.setdefault(name.removesuffix(TUNED), []).append(study)
    return by_recipe


def open_run(given: str, runs: Path | None = None) -> tuple[RunFolder, Record]:
    """By its folder, or as the kept model of a recipe in `runs`. A folder comes first, unless `runs` is given."""
    path, out = Path(given).expanduser(), (runs or Path("runs")).expanduser()
    for folder in (RunFolder(path), RunFolder(out / given)):
        if folder.exists:
            return folder, folder.record()
    inside = list(find_runs(path)) if path.is_dir() else []
    if len(inside) == 1 and runs is None:
        return inside[0], inside[0].record()
    studies = _by_recipe(out)
    if path.is_dir() and path.as_posix() not in studies:
        holds = f"it holds {len(inside):,} runs" if inside else "it has no run.json"
        raise InputError(
            f"{path} is not one run's folder: {holds}. Name a recipe, with --runs if its runs are not in runs/"
        )
    name = study_name(given, studies, out, "--runs")
    return _kept_model(studies[name], name)

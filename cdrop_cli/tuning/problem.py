"""A recipe as `tune` reads it: one training, with a validation split, whose dropout is left open."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from cdrop_cli.base.errors import InputError
from cdrop_cli.base.options import validate
from cdrop_cli.recipe.expand import Request, expand, with_overrides
from cdrop_cli.recipe.files import RecipeFile
from cdrop_cli.recipe.overrides import Document, Overrides, as_mapping, axis_keys, covers, with_value
from cdrop_cli.recipe.schema import PATHS, SweepSection
from cdrop_cli.recipe.settings import read_schedule
from cdrop_cli.registry.discovery import Registry
from cdrop_cli.store.journal import Candidate
from cdrop_cli.store.searches import TUNED
from cdrop_cli.study.runs import Run
from cdrop_cli.tuning.space import ALWAYS_TRIED, Space, distinct

_VALIDATION = "20%"
_MOST_GROUPS = 5
_USUAL_RETAIN = 0.9
_FIRST_SEARCH_SEED = 1_000_000
log = logging.getLogger(__name__)


class Problem:
    def __init__(self, recipe: RecipeFile, overrides: Overrides, registry: Registry) -> None:
        self._registry = registry
        (own,) = expand(recipe, overrides, registry, sweep=False)
        document = with_overrides(recipe.document, overrides)
        self._plan = validate(SweepSection, as_mapping("sweep", document.get("sweep")), "sweep")
        if len(self._plan.seeds) < 2:
            raise InputError(f"{recipe.name}: sweep.seeds: it takes at least two seeds to confirm what is found")
        self.seeds = self._plan.seeds
        """For confirming. The search uses none of them."""
        self.seeds_were_asked_for = any(covers(key, "sweep.seeds") for key, _ in overrides)
        self._say_what_is_left_out()
        if own.settings.function is None:
            document = _with_one_split(document, own)
        name = recipe.name.removesuffix(TUNED) + TUNED
        self.recipe = replace(recipe, name=name, document=document)
        self._is_a_callable = bool(own.settings.function and own.settings.function.parcel)
        self._own_retain = own.settings.retain

    def _say_what_is_left_out(self) -> None:
        keys = (key for axis in self._plan.grid for key in axis_keys(axis))
        if fixed := [key for key in keys if not covers("retain", key) and not covers("schedule", key)]:
            log.warning("tune varies only dropout, so it takes the recipe's own %s, not the grid's.", ", ".join(fixed))

    def search_seeds(self, count: int) -> list[int]:
        spare = range(_FIRST_SEARCH_SEED, _FIRST_SEARCH_SEED + count + len(self.seeds))
        return [seed for seed in spare if seed not in self.seeds][:count]

    def request(self, candidate: Candidate, seeds: Sequence[int], blind: bool = False) -> Request:
        """The runs of a candidate. Those that are `blind` have no test split."""
        (request,) = expand(self.recipe, _overrides(candidate), self._registry, sweep=False)
        settings = request.settings
        if blind:
            settings = settings.model_copy(update={"dataset": settings.dataset.model_copy(update={"blind": True})})
        return replace(request, settings=settings, seeds=tuple(seeds), cell={"retain": candidate.retain})

    def space(self, plain: Run) -> Space:
        """`plain` is a run of the recipe without dropout, whose row shows the model's groups."""
        row = plain.roles[0].settings
        found = {key.removeprefix("retain."): kept for key, kept in row.items() if key.startswith("retain.")}
        if not (found or plain.settings.function or plain.network.survey.sites):
            raise InputError(f"model {plain.settings.model.name} uses no dropout, so there is nothing to tune")
        # The recipe's patterns come last, because later ones win.
        groups = {group: kept for group, kept in found.items() if group not in self._own_retain} | self._own_retain
        if not 0 < len(groups) <= _MOST_GROUPS:
            groups = self._own_retain or {"*": _USUAL_RETAIN}
        if min(groups.values()) == 1:
            # A borrowed model's dropout may not show at all while its rate is 0.
            hidden = [] if self._own_retain else ["*"]
            groups = dict.fromkeys([*hidden, *groups], _USUAL_RETAIN)
        listed = [read_schedule(each, self._registry) for each in [*ALWAYS_TRIED, *self._plan.schedules]]
        return Space(groups, distinct([spec for spec in listed if spec.name not in ("none", "constant")]))

    def recipe_text(self, candidate: Candidate) -> str | None:
        """A recipe that trains this candidate, from any folder. None for a function that came without its file."""
        if self._is_a_callable:
            return None
        document = with_overrides(self.recipe.document, _overrides(candidate))
        for section in ("dataset", "function"):
            for key, path in as_mapping(section, document.get(section)).items():
                if key in PATHS and path is not None:
                    whole = self.recipe.folder / Path(str(path)).expanduser()
                    document = with_value(document, f"{section}.{key}", str(whole))
        schedules = ["none", "constant"]
        if candidate.schedule not in schedules:
            schedules.append(document["schedule"])
        seeds = len(self.seeds) if self.seeds == list(range(len(self.seeds))) else self.seeds
        document |= {"sweep": {"schedules": schedules, "seeds": seeds}}
        text = yaml.dump(
            document, Dumper=_Spelt, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120
        )
        return f"# What `cdrop tune` chose. `retain` is the probability of KEEPING a unit.\n{text}"


class _Spelt(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _overrides(candidate: Candidate) -> Overrides:
    schedule: Mapping[str, Any] = {"name": candidate.schedule, **candidate.options}
    retain = [("retain", None), ("retain", candidate.retain)] if candidate.retain else []
    return [*retain, ("schedule", schedule)]


def _with_one_split(document: Document, own: Request) -> Document:
    sampling = own.settings.dataset.sampling
    if sampling.folds:
        log.info("One split is held out for testing, in place of folds, which would let test data steer the search.")
        document = with_value(document, "dataset.folds", None)
    return document if sampling.val_size else with_value(document, "dataset.val_size", _VALIDATION)

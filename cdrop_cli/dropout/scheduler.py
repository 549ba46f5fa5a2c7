"""Scheduling the dropout of any PyTorch model from its own training loop."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from cdrop_cli.base.durations import Horizon
from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.dropout.layer import Kind
from cdrop_cli.dropout.ramp import Dial, Ramp
from cdrop_cli.dropout.schedules import Schedule, retain_at, strength_at
from cdrop_cli.dropout.sites import DEPTH_KINDS, Site, some_of, wake
from cdrop_cli.dropout.takeover import Takeover
from cdrop_cli.recipe.settings import read_schedule
from cdrop_cli.registry.discovery import load_registry


@dataclass(frozen=True)
class Assignment:
    """A run's dropout, as a sweep hands it to a user's function. It goes wherever a schedule does."""

    name: str
    strength: Schedule = field(repr=False)
    retain: Mapping[str, float]
    """The recipe's, which wins over the function's own."""
    drops: bool
    """If not, no site drops anything, whatever `targets` and `retain` say."""
    on_step: Callable[["DropoutScheduler"], None] = field(repr=False)
    """Lets the sweep follow the training."""


ScheduleLike = str | Mapping[str, Any] | Schedule | Assignment

_WATCH_EVERY = 64
"""Steps between passes in which every module is watched, for dropout on a path that is not always taken."""


def _as_schedule(schedule: ScheduleLike) -> tuple[str, Schedule]:
    if isinstance(schedule, Assignment):
        return schedule.name, schedule.strength
    if isinstance(schedule, str | Mapping):
        registry = load_registry()
        spec = read_schedule(schedule if isinstance(schedule, str) else dict(schedule), registry)
        return registry.label(spec), registry.make("schedule", spec)
    name = getattr(schedule, "__name__", type(schedule).__name__)
    parameters = inspect.signature(schedule).parameters.values()
    if sum(parameter.default is parameter.empty for parameter in parameters) != 2:
        raise InputError(f"the schedule {name} must take (step, horizon) and return a strength from 0 to 1")
    return name, schedule


def _names(sites: Iterable[Site]) -> list[str]:
    return [site.name for site in sites]


def _require_matches(sites: Sequence[Site], patterns: Sequence[str], argument: str, known: Sequence[str]) -> None:
    for pattern in patterns:
        if not any(site.matches(pattern) for site in sites):
            raise InputError(f"{argument}: {unknown('dropout site', pattern, dict.fromkeys(known))}")


def _ramps_in_use(model: nn.Module) -> list[Ramp]:
    takeover = Takeover.of(model)
    return [ramp for ramp in takeover.droppers.values() if isinstance(ramp, Ramp) and ramp.dial] if takeover else []


class DropoutScheduler:
    """Ramps each dropout site of a model to the rate it was built with. Call `step()` after each optimizer step.

    Calls to dropout functions show only when the model runs, so `retain` and `not_covered` are complete after the first
    forward pass in training mode. A new scheduler for any of the same sites takes over from this one.

    Args:
        schedule: a registered name, `{"name": ..., option: ...}`, or a function `(step, horizon) -> strength`.
        total_steps: the number of optimizer steps in the whole run.
        steps_per_epoch: needed only by durations such as `"10ep"`.
        targets: module-name patterns of the sites to schedule; all of them by default.
        retain: pattern → θ̄, for sites that should ramp to another rate than their own. Later patterns win.
        stochastic_depth: also schedule layers such as torchvision's `StochasticDepth` and timm's `DropPath`.
    """

    def __init__(
        self,
        model: nn.Module,
        schedule: ScheduleLike = "curriculum",
        total_steps: float | None = None,
        *,
        steps_per_epoch: int | None = None,
        targets: str | Sequence[str] | None = None,
        retain: Mapping[str, float] | None = None,
        stochastic_depth: bool = False,
    ) -> None:
        if total_steps is None or not 1 <= total_steps < float("inf"):
            raise InputError(f"the length of the run is unknown ({total_steps}); pass total_steps, in optimizer steps")
        self.horizon = Horizon(int(total_steps), steps_per_epoch)
        self.name, self._schedule = _as_schedule(schedule)
        self.model, self._assignment = model, schedule if isinstance(schedule, Assignment) else None
        if assigned := self._assignment:
            own = {pattern: kept for pattern, kept in (retain or {}).items() if pattern not in assigned.retain}
            targets, retain = (targets, {**own, **assigned.retain}) if assigned.drops else (None, None)
            stochastic_depth = True  # as in any sweep
        self._patterns = None if targets is None else [targets] if isinstance(targets, str) else list(targets)
        self._retain, self._stochastic_depth = dict(retain or {}), stochastic_depth
        if any(not 0 < target <= 1 for target in self._retain.values()):
            raise InputError("retain: each value is the probability of keeping a unit, above 0 and at most 1")
        self._dial = Dial()
        self._ramps: list[Ramp] = []
        self._opted_out: list[Site] = []
        self._beside = self._ramps_that_stay(model)
        self._takeover = Takeover(model, self._ramp, after_forward=self._after_forward)
        self._has_run = False
        self.checks = 0
        """How often `check_step` has been called."""
        self._warned: set[str] = set()
        self._check()
        self.set_step(0)
        self._woken = wake(model, self._retain)
        self._takeover.attach()

    def _schedules(self, site: Site, kind: Kind | None) -> bool:
        is_named = self._patterns is None or any(map(site.matches, self._patterns))
        return is_named and (self._stochastic_depth or kind not in DEPTH_KINDS)

    def _ramps_that_stay(self, model: nn.Module) -> dict[str, Ramp]:
        """Those of the model's earlier schedulers that have no site in common with this one."""
        earlier = _ramps_in_use(model)
        replaced = {ramp.dial for ramp in earlier if self._schedules(ramp.site, ramp.kind)}
        return {ramp.site.name: ramp for ramp in earlier if ramp.dial not in replaced}

    def _ramp(self, site: Site, kind: Kind | None) -> Ramp:
        if site.name in self._beside:
            return self._beside[site.name]
        if not self._schedules(site, kind):
            if kind in DEPTH_KINDS and not self._stochastic_depth:
                self._opted_out.append(site)
            return Ramp(site, kind)
        pattern = site.pattern_in(self._retain)
        self._ramps.append(Ramp(site, kind, self._dial, None if pattern is None else self._retain[pattern]))
        return self._ramps[-1]

    def _targets(self) -> dict[Site, float]:
        """θ̄ for the scheduled sites that are known so far: the layers, and the calls that have been seen."""
        declared = self._takeover.declared
        return {
            site: ramp.target or site.retain
            for ramp in self._ramps
            for site in ([ramp.site] if ramp.site.name in declared else ramp.seen.values())
        }

    def _check(self, whole_pass: bool = False) -> None:
        """Refuse what is certain by now. A module that has not run yet may still call dropout."""
        if self._assignment and not self._assignment.drops:
            return
        takeover, targets = self._takeover, self._targets()
        waiting = (caller for caller in takeover.callers if caller.may_drop and not caller.ran)
        unseen = {dropper.site for caller in waiting for dropper in caller.droppers}
        possible = [*targets, *(ramp.site for ramp in self._ramps if ramp.site in unseen)]
        _require_matches(possible, self._patterns or [], "targets", [*takeover.declared, *_names(takeover.seen)])
        _require_matches(possible, list(self._retain), "retain", _names(targets))
        if not self._has_run and len(possible) > len(targets):
            return
        dropping = [site for site, target in targets.items() if target < 1]
        if not dropping and self._assignment and self._assignment.retain:  # a cell of a grid may keep everything
            return
        if not dropping:
            cause = "every dropout rate is 0; give a rate with retain={'*': 0.9}" if targets else "found no dropout"
        elif whole_pass and self._are_passed_over(dropping, unseen):
            cause = f"the model never calls its dropout, such as {dropping[0].name}"
        else:
            return
        others = f" Not covered: {some_of(self.not_covered)}." if self.not_covered else ""
        raise InputError(f"nothing to schedule: {cause}.{others}")

    def _are_passed_over(self, sites: Sequence[Site], unseen: set[Site]) -> bool:
        """Whether each is a layer of a module that has run without it. Other parts may yet be called from outside."""
        held = {dropper.site for caller in self._takeover.callers if caller.ran for dropper in caller.droppers}
        idle = held - unseen - set(self._takeover.seen)
        return all(site in idle and self._is_training(site) for site in sites)

    def _is_training(self, site: Site) -> bool:
        return self._takeover.declared.get(site.name, self._takeover.model).training

    def _after_forward(self, whole_pass: bool = True) -> None:
        if not self._has_run:
            self._has_run = True
            self._check(whole_pass)

    def set_step(self, step: int) -> None:
        """Set the rates for optimizer step `step`, counted from 0. Past the end they hold their last value."""
        self.strength = strength_at(self._schedule, self.name, min(step, self.horizon.steps), self.horizon)
        self.step_count = step
        parameter = next(self._takeover.model.parameters(), None)
        self._dial.turn(self.strength, torch.device("cpu") if parameter is None else parameter.device)
        if step % _WATCH_EVERY == 0:
            self._takeover.watch_again()
        if self._assignment:
            self._assignment.on_step(self)

    def step(self) -> None:
        self.check_step()
        self.set_step(self.step_count + 1)

    def check_step(self) -> None:
        """After a training step: warn if sites were in eval mode, and so dropped nothing."""
        self.checks += 1
        model, is_first = self.model, self.checks == 1
        if not self._has_run and any(caller.ran or caller.traced or caller.drops for caller in self._takeover.callers):
            self._after_forward(whole_pass=False)  # it was compiled, or did not enter by the model's `forward`
        if self._dial.was_read and not is_first:
            return
        if model.training and all(layer.training for layer in self._takeover.declared.values()):
            return
        sites = [site for site, target in self._targets().items() if target < 1]
        if idle := [site.name for site in sites if not self._is_training(site)]:
            which = f"{len(idle)} of {len(sites)} dropout sites, such as {idle[0]}, are in eval mode and drop nothing"
        elif not sites and self._ramps:
            which = "the model is in eval mode and drops nothing"
        else:
            return
        if which not in self._warned:
            self._warned.add(which)
            warnings.warn(f"{which}; call model.train()", stacklevel=3)

    @property
    def retain(self) -> dict[str, float]:
        """Each site's current θ, the probability of keeping a unit."""
        return {site.name: retain_at(target, self.strength) for site, target in self._targets().items()}

    @property
    def has_reached_a_site(self) -> bool:
        """In an uncompiled pass in training mode."""
        return bool(self._takeover.seen)

    @property
    def not_covered(self) -> list[str]:
        """What else is random in training, each with the reason why no schedule reaches it."""
        depth = [f"{site.name} (stochastic depth, which is opt-in)" for site in self._opted_out if site.retain < 1]
        return depth + self._takeover.other_randomness

    def state_dict(self) -> dict[str, int]:
        return {"step": self.step_count}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.set_step(state["step"])

    def remove(self) -> None:
        """Leave the model as it was built."""
        model = self._takeover.model
        if any(ramp.dial is self._dial for ramp in _ramps_in_use(model)):  # else it has been taken over
            for module, attribute in self._woken:
                setattr(module, attribute, 0.0)
        for ramp in self._ramps:
            ramp.dial = ramp.target = None
        self._ramps = []
        if (takeover := Takeover.of(model)) and not _ramps_in_use(model):
            takeover.release()

    def __repr__(self) -> str:
        lines = [f"DropoutScheduler({self.name}, step {self.step_count:,} of {self.horizon.steps:,})"]
        width = max(map(len, self.retain), default=0)
        for (name, now), target in zip(self.retain.items(), self._targets().values(), strict=True):
            lines.append(f"  {name:{width}}  keeps {now:6.1%}, target {target:6.1%}")
        return "\n".join(lines + [f"  not covered: {other}" for other in self.not_covered])

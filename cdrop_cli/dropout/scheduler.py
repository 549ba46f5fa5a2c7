"""Scheduling the dropout of any PyTorch model from its own training loop."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from cdrop_cli.base.durations import Horizon
from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.dropout.layer import Kind, arranged, drop, is_channels_last, mask_shape, scaled_mask, threshold_and_scale
from cdrop_cli.dropout.schedules import Schedule, retain_at, strength_at
from cdrop_cli.dropout.sites import Site, find_sites, float_readers, not_covered
from cdrop_cli.recipe.settings import read_schedule
from cdrop_cli.registry.discovery import load_registry

# θ is a plain attribute: model.half() would round a buffer, and weight averaging pairs buffers by their position.
_RETAIN = "_cdrop_retain"
_ATTACHED = "_cdrop_scheduled"
# Below this, the layer's own single call, which reads the same rate as a float, beats several cheaper ones.
_FEW_ELEMENTS = 4096

ScheduleLike = str | Mapping[str, Any] | Schedule


def _forward(module: nn.Module, kind: Kind, attribute: str, input: Tensor) -> Tensor:
    compiling = torch.compiler.is_compiling()  # a compiled graph must not read the float, or it would follow it
    if not module.training or (not compiling and getattr(module, attribute) == 0):
        return input
    if not compiling and input.is_cpu and input.numel() < _FEW_ELEMENTS:
        return type(module).forward(module, input)
    retain = getattr(module, _RETAIN).to(input.device)
    shape = mask_shape(kind, input)
    if compiling:
        bits = torch.randint(-(2**15), 2**15, shape, dtype=torch.int16, device=input.device)
        mask = scaled_mask(bits, *threshold_and_scale(retain, input.dtype))
    else:  # one 64-bit draw serves four elements
        words = torch.empty(-(-prod(shape) // 4), dtype=torch.int64, device=input.device).random_(-(2**63), None)
        flat = scaled_mask(words.view(torch.int16)[: prod(shape)], *threshold_and_scale(retain, input.dtype))
        mask = arranged(flat, shape, is_channels_last(input))
    return drop(input, mask, retain, kind)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _uncompiled(module: nn.Module, method: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(type(module), method)(module, *args, **kwargs)


def _replica(module: nn.Module) -> nn.Module:
    """`nn.DataParallel` copies a module's attributes, which would leave the patched methods bound to the original."""
    replica = type(module)._replicate_for_data_parallel(module)
    for name, value in vars(module).items():
        if isinstance(value, partial) and value.func in (_forward, _uncompiled):
            vars(replica)[name] = partial(value.func, replica, *value.args[1:])
    return replica


def _as_schedule(schedule: ScheduleLike) -> tuple[str, Schedule]:
    if isinstance(schedule, str | Mapping):
        registry = load_registry()
        spec = read_schedule(schedule if isinstance(schedule, str) else dict(schedule), registry)
        return registry.label(spec), registry.make("schedule", spec)
    name = getattr(schedule, "__name__", type(schedule).__name__)
    parameters = inspect.signature(schedule).parameters.values()
    if sum(parameter.default is parameter.empty for parameter in parameters) != 2:
        raise InputError(f"the schedule {name} must take (step, horizon) and return a strength from 0 to 1")
    return name, schedule


def _require_matches(sites: list[Site], patterns: Sequence[str], argument: str) -> None:
    for pattern in patterns:
        if not any(site.matches(pattern) for site in sites):
            raise InputError(f"{argument}: {unknown('dropout site', pattern, (site.name for site in sites))}")


class DropoutScheduler:
    """Ramps each dropout site of a model to the rate it was built with. Call `step()` after each optimizer step.

    Args:
        schedule: a registered name, `{"name": ..., option: ...}`, or a function `(step, horizon) -> strength`.
        total_steps: the number of optimizer steps in the whole run.
        steps_per_epoch: needed only by durations such as `"10ep"`.
        targets: module-name patterns of the sites to schedule; all of them by default.
        retain: pattern → θ̄, for sites that should ramp to another rate than their own. Later patterns win.
        stochastic_depth: also schedule torchvision's `StochasticDepth` and timm's `DropPath`.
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
        found = find_sites(model, stochastic_depth)
        self.not_covered = not_covered(model, found)
        self.sites = found
        if targets is not None:
            patterns = [targets] if isinstance(targets, str) else list(targets)
            _require_matches(found, patterns, "targets")
            self.sites = [site for site in found if any(map(site.matches, patterns))]
        self._targets = self._choose_targets(retain or {})
        self.step_count = 0
        self.strength = strength_at(self._schedule, self.name, 0, self.horizon)
        self._built = [getattr(site.module, site.attribute) for site in self.sites]
        self._patches: list[tuple[nn.Module, str, object]] = []
        self._model = model
        self._attach(model)
        self.set_step(0)
        self._checked_mode = False

    def _choose_targets(self, retain: Mapping[str, float]) -> list[float]:
        _require_matches(self.sites, list(retain), "retain")
        if any(not 0 < target <= 1 for target in retain.values()):
            raise InputError("retain: each value is the probability of keeping a unit, above 0 and at most 1")
        if taken := [site.name for site in self.sites if hasattr(site.module, _ATTACHED)]:
            raise InputError(f"{taken[0]} already has a DropoutScheduler; call its remove() first")
        targets = [site.target(retain) for site in self.sites]
        if all(target == 1 for target in targets):
            cause = "every dropout rate is 0; give a rate with retain={'*': 0.9}" if targets else "found no dropout"
            others = f" Not covered: {', '.join(self.not_covered)}." if self.not_covered else ""
            raise InputError(f"nothing to schedule: {cause}.{others}")
        return targets

    def _patch(self, module: nn.Module, name: str, value: object) -> None:
        self._patches.append((module, name, vars(module).get(name)))
        vars(module)[name] = value

    def _attach(self, model: nn.Module) -> None:
        """Patch instances in place, so that their classes, hooks and `state_dict` keys stay as they are."""
        active = [site for site, target in zip(self.sites, self._targets, strict=True) if target < 1]
        for site in active:
            self._patch(site.module, _ATTACHED, True)
            if site.kind is not None:
                self._patch(site.module, _RETAIN, torch.ones((), dtype=torch.float32))
                self._patch(site.module, "forward", partial(_forward, site.module, site.kind, site.attribute))
        # torch.compile bakes a float into its graph and would compile again at every step.
        for module, method in float_readers(model, active):
            self._patch(module, method, partial(_uncompiled, module, method))
        for module in {module for module, _, _ in self._patches}:
            self._patch(module, "_replicate_for_data_parallel", partial(_replica, module))

    def set_step(self, step: int) -> None:
        """Set the rates for optimizer step `step`, counted from 0. Past the end they hold their last value."""
        self.strength = strength_at(self._schedule, self.name, min(step, self.horizon.steps), self.horizon)
        self.step_count = step
        device = next((parameter.device for parameter in self._model.parameters()), None)
        for site, retain in zip(self.sites, self.retain.values(), strict=True):
            setattr(site.module, site.attribute, 1 - retain)
            if (held := getattr(site.module, _RETAIN, None)) is not None:
                vars(site.module)[_RETAIN] = held.to(device).fill_(retain)

    def step(self) -> None:
        self.warn_if_evaluating()
        self.set_step(self.step_count + 1)

    def warn_if_evaluating(self) -> None:
        """Warn, the first time only, if sites are in eval mode and so drop nothing."""
        if not self._checked_mode and (idle := [site.name for site in self.sites if not site.module.training]):
            warnings.warn(
                f"{len(idle)} of {len(self.sites)} dropout sites, such as {idle[0]}, are in eval mode and drop "
                "nothing; call model.train()",
                stacklevel=3,
            )
        self._checked_mode = True

    @property
    def retain(self) -> dict[str, float]:
        """Each site's current θ, the probability of keeping a unit."""
        targets = zip(self.sites, self._targets, strict=False)
        return {site.name: retain_at(target, self.strength) for site, target in targets}

    def state_dict(self) -> dict[str, int]:
        return {"step": self.step_count}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.set_step(state["step"])

    def remove(self) -> None:
        """Leave the model as it was built."""
        for site, rate in zip(self.sites, self._built, strict=False):
            setattr(site.module, site.attribute, rate)
        for module, name, before in reversed(self._patches):
            del vars(module)[name]
            if before is not None:
                vars(module)[name] = before
        self.sites, self._patches = [], []

    def __repr__(self) -> str:
        lines = [f"DropoutScheduler({self.name}, step {self.step_count:,} of {self.horizon.steps:,})"]
        width = max((len(site.name) for site in self.sites), default=0)
        for site, now, target in zip(self.sites, self.retain.values(), self._targets, strict=False):
            lines.append(f"  {site.name:{width}}  keeps {now:6.1%}, target {target:6.1%}  {type(site.module).__name__}")
        return "\n".join(lines + [f"  not covered: {other}" for other in self.not_covered])

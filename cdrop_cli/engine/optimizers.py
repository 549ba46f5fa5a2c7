"""SGD, RMSProp, Adam and AdamW, as four settings of one update rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cdrop_cli.base.durations import Horizon
from cdrop_cli.engine.spec import WINDOW, Training, upload
from cdrop_cli.engine.weights import Weights
from cdrop_cli.recipe.schema import Adam, AdamW, Optimizer, RmsProp, Sgd

EPSILON = 1e-8
_FOR_EVER = 2**40


@dataclass(frozen=True)
class Rule:
    """With gradient g: mean ← `mean_decay`·mean + gain·g, and square ← `square_decay`·square + (1 − `square_decay`)·g².

    An adaptive rule steps along mean / √square with a gain of 1 − `mean_decay`; SGD along the mean, with a gain of 1.
    """

    mean_decay: float
    square_decay: float | None = None
    corrects_bias: bool = False
    weight_decay: float = 0.0
    decoupled: bool = False

    @property
    def is_adaptive(self) -> bool:
        return self.square_decay is not None

    @property
    def keeps_mean(self) -> bool:
        return self.corrects_bias or self.mean_decay > 0


@cache
def rule_of(settings: Optimizer) -> Rule:
    match settings:
        case Sgd():
            return Rule(settings.momentum, weight_decay=settings.weight_decay)
        case RmsProp():
            return Rule(0.0, settings.decay, weight_decay=settings.weight_decay)
        case Adam():
            return Rule(*settings.betas, True, settings.weight_decay, decoupled=isinstance(settings, AdamW))
    raise TypeError(f"no rule for optimizer {settings.name}")


def learning_rates(settings: Optimizer, horizon: Horizon, steps: NDArray[np.int64]) -> NDArray[np.float64]:
    """A linear warm-up, then a constant rate or half a cosine that would reach `final_lr`, or 0, at step T."""
    warmup = horizon.resolve(settings.warmup)
    factor = np.minimum(1, (steps + 1) / max(warmup, 1))
    if settings.lr_schedule == "cosine":
        left = (1 + np.cos(np.pi * np.maximum(0, steps - warmup) / max(horizon.steps - warmup, 1))) / 2
        floor = (settings.final_lr or 0) / settings.lr
        factor *= floor + (1 - floor) * left
    return settings.lr * factor


class Rates(NamedTuple):
    """A rule's coefficients at one step, each with one value a run."""

    lr: Tensor
    age: Tensor
    """The number of updates that bias correction counts."""
    clip: Tensor
    penalty: Tensor
    shrink: Tensor
    mean_decay: Tensor
    mean_gain: Tensor
    keeps_mean: Tensor
    square_decay: Tensor
    square_gain: Tensor
    step_size: Tensor
    root_scale: Tensor
    floor: Tensor


def _rates(settings: Optimizer, horizon: Horizon, steps: NDArray[np.int64]) -> NDArray[np.float32]:
    """Steps × the fields of `Rates`."""
    rule, lr = rule_of(settings), learning_rates(settings, horizon, steps)
    age = steps + 1 if rule.corrects_bias else _FOR_EVER
    square_decay = rule.square_decay or 0.0
    columns = {
        "lr": lr,
        "age": age,
        "clip": settings.clip or np.inf,
        "penalty": 0 if rule.decoupled else rule.weight_decay,
        "shrink": 1 - lr * rule.weight_decay if rule.decoupled else 1,
        "mean_decay": rule.mean_decay,
        "mean_gain": 1 - rule.mean_decay if rule.is_adaptive else 1,
        "keeps_mean": rule.keeps_mean,
        "square_decay": square_decay,
        "square_gain": 1 - square_decay if rule.is_adaptive else 0,
        "step_size": lr / (1 - rule.mean_decay**age),
        "root_scale": (1 - square_decay**age) ** -0.5,
        "floor": EPSILON if rule.is_adaptive else 1,
    }
    return np.stack([np.broadcast_to(columns[name], steps.shape) for name in Rates._fields], 1).astype(np.float32)


class Slot(NamedTuple):
    """A parameter, or a piece of one, with what an update reads and writes beside it."""

    master: Tensor
    narrow: Tensor | None
    mean: Tensor | None
    square: Tensor | None


def clipped(gradients: Sequence[Tensor], rates: Rates) -> list[Tensor]:
    """Each run's gradients, shortened together to a length of at most its `clip`."""
    runs = len(rates.clip)
    lengths = [_length(gradient, runs) for gradient in gradients]
    scale = (rates.clip / (torch.stack(lengths).norm(dim=0) + 1e-6)).clamp(max=1)
    return [gradient * _along_runs(scale, gradient) for gradient in gradients]


def _length(gradient: Tensor, runs: int) -> Tensor:
    by_run = gradient[None] if runs == 1 else gradient
    return torch.linalg.vector_norm(by_run[..., None], dim=list(range(1, by_run.ndim + 1)), dtype=torch.float32)


def _along_runs(values: Tensor, like: Tensor) -> Tensor:
    """One value a run, shaped to multiply a lane's tensor. That of a lone run has no axis of runs."""
    return values.view(values.shape[: like.ndim] + (1,) * (like.ndim - 1))


def update(slots: Sequence[Slot], gradients: Sequence[Tensor], rates: Rates) -> None:
    """The rule in plain operations, which a compiler fuses into one pass over each parameter."""
    for slot, gradient in zip(slots, gradients, strict=True):
        rate = Rates(*(_along_runs(each, slot.master) for each in rates))
        direction = gradient = gradient.float() + rate.penalty * slot.master
        if slot.mean is not None:
            direction = rate.mean_decay * slot.mean + rate.mean_gain * gradient
            slot.mean.copy_(rate.keeps_mean * direction)
        if slot.square is not None:
            slot.square.copy_(rate.square_decay * slot.square + rate.square_gain * gradient * gradient)
            direction = direction / (slot.square.sqrt() * rate.root_scale + rate.floor)
        slot.master.copy_(rate.shrink * slot.master - rate.step_size * direction)
        if slot.narrow is not None:
            slot.narrow.copy_(slot.master)


class Optimizers:
    """The moments and the rates of a lane's runs, which may each have another optimizer."""

    def __init__(self, of_runs: Sequence[Optimizer], weights: Weights, training: Training) -> None:
        self.of_runs, self._training = of_runs, training
        rules = [rule_of(settings) for settings in of_runs]

        def zeros(needed: bool) -> dict[str, Tensor]:
            return {name: torch.zeros_like(master) for name, master in weights.masters.items()} if needed else {}

        self.means = zeros(any(rule.keeps_mean for rule in rules))
        self.squares = zeros(any(rule.is_adaptive for rule in rules))
        self.slots = [
            Slot(master, weights.narrow.get(name), self.means.get(name), self.squares.get(name))
            for name, master in weights.masters.items()
        ]
        self.table = torch.zeros(WINDOW, len(Rates._fields), len(of_runs), device=training.device)

    def fill(self, step: int) -> None:
        """The host's part, once a window."""
        horizon, steps = self._training.horizon, self._training.window_of(step)
        distinct = {settings: _rates(settings, horizon, steps) for settings in dict.fromkeys(self.of_runs)}
        upload(torch.from_numpy(np.stack([distinct[settings] for settings in self.of_runs], axis=2)), self.table)

    def of_run(self, run: int) -> dict[str, Tensor]:
        rule = rule_of(self.of_runs[run])
        kept: list[Mapping[str, Tensor]] = [
            moment for moment, used in ((self.means, rule.keeps_mean), (self.squares, rule.is_adaptive)) if used
        ]
        return {
            f"moment{index}.{name}": rows[run] for index, moment in enumerate(kept) for name, rows in moment.items()
        }


def rates_at(table: Tensor, clock: Tensor) -> Rates:
    return Rates(*table.index_select(0, clock % WINDOW)[0])

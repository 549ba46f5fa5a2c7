"""SGD, RMSProp, Adam and AdamW, each one fused call over the rows of the runs that share its settings."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cdrop_cli.durations import Horizon
from cdrop_cli.recipe.schema import Adam, AdamW, Optimizer, RmsProp, Sgd

EPSILON = 1e-8


def learning_rates(settings: Optimizer, horizon: Horizon) -> NDArray[np.float32]:
    """A linear warm-up, then a constant rate or half a cosine that would reach 0 at step T."""
    step, warmup = np.arange(horizon.steps), horizon.resolve(settings.warmup)
    factor = np.minimum(1, (step + 1) / max(warmup, 1))
    if settings.lr_schedule == "cosine":
        factor *= (1 + np.cos(np.pi * np.maximum(0, step - warmup) / max(horizon.steps - warmup, 1))) / 2
    return (settings.lr * factor).astype(np.float32)


class _Group:
    """Calls the kernels behind torch.optim's `fused=True`; torch.optim itself costs a second of imports."""

    def __init__(self, settings: Optimizer, master: Tensor, gradient: Tensor, horizon: Horizon) -> None:
        self._settings, self._master, self._gradient = settings, master, gradient
        self._rates = torch.from_numpy(learning_rates(settings, horizon)).to(master.device)
        count = 2 if isinstance(settings, Adam) else 0 if isinstance(settings, Sgd) and not settings.momentum else 1
        self.moments = [torch.zeros_like(master) for _ in range(count)]

    def step(self, clock: Tensor) -> None:
        settings, weights, gradients = self._settings, [self._master], [self._gradient]
        shared = {"lr": self._rates.index_select(0, clock)[0], "weight_decay": settings.weight_decay, "maximize": False}
        if isinstance(settings, Sgd):
            plain = {"dampening": 0.0, "nesterov": False, "is_first_step": False}
            torch._fused_sgd_(weights, gradients, self.moments, momentum=settings.momentum, **plain, **shared)  # type: ignore[call-overload]
            return
        if isinstance(settings, RmsProp):
            # Adam with β₁ = 0, whose first moment is the gradient itself, so late that no bias is left to correct.
            first, betas, count = gradients, (0.0, settings.decay), clock + 2**40
        else:
            assert isinstance(settings, Adam)
            first, betas, count = self.moments[:1], settings.betas, clock + 1
        kernel = torch._fused_adamw_ if isinstance(settings, AdamW) else torch._fused_adam_
        shared |= {"beta1": betas[0], "beta2": betas[1], "eps": EPSILON, "amsgrad": False}
        kernel(weights, gradients, first, self.moments[-1:], [], [count.float()[0]], **shared)  # type: ignore[call-overload]


class Optimizers:
    def __init__(self, of_runs: Sequence[Optimizer], master: Tensor, gradient: Tensor, horizon: Horizon) -> None:
        self._groups: list[_Group] = []
        self._moments: list[list[Tensor]] = []
        for settings, alike in groupby(of_runs):
            count = len(list(alike))
            rows = slice(len(self._moments), len(self._moments) + count)
            self._groups.append(group := _Group(settings, master[rows], gradient[rows], horizon))
            self._moments += [[moment[row] for moment in group.moments] for row in range(count)]

    def step(self, clock: Tensor) -> None:
        for group in self._groups:
            group.step(clock)

    def of_run(self, run: int) -> dict[str, Tensor]:
        return {f"moment.{index}": moment for index, moment in enumerate(self._moments[run])}

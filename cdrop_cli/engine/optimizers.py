"""SGD, RMSProp, Adam and AdamW, as fused calls over the runs that share their settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cdrop_cli.durations import Horizon
from cdrop_cli.engine.spec import Training
from cdrop_cli.engine.weights import Lane, Weights, in_memory_order
from cdrop_cli.recipe.schema import Adam, AdamW, Optimizer, RmsProp, Sgd

EPSILON = 1e-8
_CACHED_ELEMENTS = 1 << 17


def learning_rates(settings: Optimizer, horizon: Horizon) -> NDArray[np.float32]:
    """A linear warm-up, then a constant rate or half a cosine that would reach 0 at step T."""
    step, warmup = np.arange(horizon.steps), horizon.resolve(settings.warmup)
    factor = np.minimum(1, (step + 1) / max(warmup, 1))
    if settings.lr_schedule == "cosine":
        factor *= (1 + np.cos(np.pi * np.maximum(0, step - warmup) / max(horizon.steps - warmup, 1))) / 2
    return (settings.lr * factor).astype(np.float32)


def _moment_count(settings: Optimizer) -> int:
    return 2 if isinstance(settings, Adam) else 0 if isinstance(settings, Sgd) and not settings.momentum else 1


def _update(
    settings: Optimizer,
    weights: list[Tensor],
    gradients: list[Tensor],
    moments: list[list[Tensor]],
    lr: Tensor,
    count: Tensor,
) -> None:
    """Update number `count`, by the kernels behind torch.optim's `fused=True`, which takes a second to import."""
    options: dict[str, Any] = {"lr": lr, "weight_decay": settings.weight_decay, "maximize": False}
    if isinstance(settings, Sgd):
        options |= {"momentum": settings.momentum, "dampening": 0.0, "nesterov": False, "is_first_step": False}
        torch._fused_sgd_(weights, gradients, moments[0] if moments else [], **options)
        return
    if isinstance(settings, RmsProp):
        # Adam with β₁ = 0, whose first moment is the gradient itself, so late that no bias is left to correct.
        first, betas, count = gradients, (0.0, settings.decay), count + 2**40
    else:
        assert isinstance(settings, Adam)
        first, betas = moments[0], settings.betas
    options |= {"beta1": betas[0], "beta2": betas[1], "eps": EPSILON, "amsgrad": False}
    kernel = torch._fused_adamw_ if isinstance(settings, AdamW) else torch._fused_adam_
    kernel(weights, gradients, first, moments[-1], [], [count] * len(weights), **options)


@dataclass
class _Batch:
    """Flat pieces of parameters that one call updates."""

    settings: Optimizer
    moments: list[list[Tensor]]
    spans: list[tuple[int, slice]] = field(default_factory=list)
    """Which of the lane's gradients each piece takes, and which part of it."""
    masters: list[Tensor] = field(default_factory=list)
    narrowed: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """Working copy and master, for the pieces that compute in a lower precision."""
    size: int = 0


class Optimizers:
    def __init__(self, of_runs: Sequence[Optimizer], weights: Weights, training: Training) -> None:
        self._weights, device = weights, training.device
        self._counts = [_moment_count(settings) for settings in of_runs]
        self._moments = [
            {name: torch.zeros_like(master) for name, master in weights.masters.items()}
            for _ in range(max(self._counts))
        ]
        distinct = list(dict.fromkeys(of_runs))
        rates = np.stack([learning_rates(settings, training.horizon) for settings in distinct], axis=1)
        self._rates = torch.from_numpy(rates).to(device)
        self._columns = [distinct.index(settings) for settings in of_runs]
        # On a CPU the update is bound by memory, so a piece is widened, updated and narrowed while it is in the cache.
        limit = _CACHED_ELEMENTS * torch.get_num_threads() if device.type == "cpu" else 2**62
        self._batches = [self._cut(lane, of_runs, limit) for lane in weights.lanes]

    def _cut(self, lane: Lane, of_runs: Sequence[Optimizer], limit: int) -> list[tuple[int, _Batch]]:
        runs = range(len(of_runs))[lane.runs] if isinstance(lane.runs, slice) else [lane.runs]
        batches = []
        for column, group in groupby(runs, self._columns.__getitem__):
            rows, batch = list(group), None
            for index, (name, master) in enumerate(self._weights.masters.items()):
                stores = [self._weights.masters, self._weights.working, *self._moments[: self._counts[rows[0]]]]
                flat = [in_memory_order(store[name][rows[0] : rows[-1] + 1], master) for store in stores]
                offset = (rows[0] - runs[0]) * master[0].numel()
                for start in range(0, len(flat[0]), limit):
                    own, working, *moments = (tensor[start : start + limit] for tensor in flat)
                    if batch is None or batch.size + len(own) > limit:
                        batches.append((column, batch := _Batch(of_runs[rows[0]], [[] for _ in moments])))
                    batch.spans.append((index, slice(offset + start, offset + start + len(own))))
                    batch.masters.append(own)
                    batch.narrowed += [(working, own)] * (working.dtype != own.dtype)
                    batch.size += len(own)
                    for pieces, moment in zip(batch.moments, moments, strict=True):
                        pieces.append(moment)
        return batches

    def step(self, lane: int, gradients: Sequence[Tensor], clock: Tensor) -> None:
        """Update one lane's masters and working copies."""
        flat = list(map(in_memory_order, gradients, self._weights.lanes[lane].leaves))
        rates, count = self._rates.index_select(0, clock)[0].unbind(), (clock[0] + 1).float()
        for column, batch in self._batches[lane]:
            pieces = [flat[index][span].to(torch.float32, copy=True) for index, span in batch.spans]
            _update(batch.settings, batch.masters, pieces, batch.moments, rates[column], count)
            for working, master in batch.narrowed:
                working.copy_(master)

    def of_run(self, run: int) -> dict[str, Tensor]:
        moments = enumerate(self._moments[: self._counts[run]])
        return {f"moment{index}.{name}": rows[run] for index, moment in moments for name, rows in moment.items()}

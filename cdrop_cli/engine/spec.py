"""What the engine is given: what a pack's runs share, and what each has of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cdrop_cli.base.durations import Horizon
from cdrop_cli.recipe.schema import Optimizer

WINDOW = 512
"""θ and the optimizer's rates lie on the device in tables of this many steps, whatever the run's length."""


@dataclass(frozen=True)
class Member:
    """One run of a pack."""

    model: nn.Module
    """Holds the initial weights, and is left untouched."""
    seed: int
    strength: NDArray[np.float32]
    """s(t) for every step."""
    targets: Mapping[str, float]
    """θ̄ for each dropout site, by name."""
    optimizer: Optimizer


@dataclass(frozen=True)
class Training:
    horizon: Horizon
    batch_size: int
    device: torch.device
    dtype: torch.dtype = torch.float32
    augment: Sequence[str] = ()
    normalize: bool = False
    channels_last: bool = True
    label_smoothing: float = 0.0
    eval_every: int = 100
    keep_weights: bool = False

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)

    def window_of(self, step: int) -> NDArray[np.int64]:
        """The steps in the tables while this one is taken. Past the end of the run, the last one repeats."""
        return np.minimum(step // WINDOW * WINDOW + np.arange(WINDOW), self.horizon.steps - 1)


def upload(host: Tensor, into: Tensor) -> None:
    """Copy without waiting for the steps that the device still has queued."""
    into.copy_(host.pin_memory() if into.is_cuda else host, non_blocking=into.is_cuda)

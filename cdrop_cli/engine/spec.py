"""What the engine is given: what a pack's runs share, and what each has of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from cdrop_cli.durations import Horizon
from cdrop_cli.recipe.schema import Optimizer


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

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)

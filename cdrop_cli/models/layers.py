"""Layers that compute what torch's own do, faster on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

Activation = Literal["relu", "leaky-relu", "elu", "selu"]


class Elu(nn.Module):
    """scale·x above 0 and scale·alpha·(eˣ − 1) below."""

    def __init__(self, alpha: float = 1.0, scale: float = 1.0) -> None:
        super().__init__()
        self.alpha, self.scale = alpha, scale

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu:  # F.elu calls expm1, which takes a CPU ten times as long as all of this
            above = x.relu()
            below = ((x - above).float().exp() - 1).to(x.dtype)
            y = above + (below if self.alpha == 1 else below * self.alpha)
        else:
            y = F.elu(x, self.alpha)
        return y if self.scale == 1 else y * self.scale


class FlattenPixels(nn.Module):
    """Flatten N×C×H×W pixel by pixel, which needs no copy of a channels-last tensor."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky-relu": nn.LeakyReLU,
    "elu": Elu,
    "selu": partial(Elu, alpha=1.6732632423543772, scale=1.0507009873554805),
}

"""The dropout layers, a mask from 16 random bits an element, and a function that applies it."""

from typing import Literal

import torch
from torch import Tensor, nn

Kind = Literal[
    "element", "alpha", "channel1d", "channel2d", "channel3d", "channel-alpha", "sample", "unscaled-sample", "batch"
]

_LEVELS = 1 << 16
_SELU_FLOOR = -1.7580993408473766
_SAME_WIDTH = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Dropout(nn.Dropout):
    """An ordinary dropout layer that belongs to a group. A recipe's `retain` for that group replaces its own."""

    def __init__(self, group: str, retain: float = 0.5) -> None:
        super().__init__(1 - retain)
        self.group = group

    def extra_repr(self) -> str:
        return f"{self.group}, retain={1 - self.p:g}"


class DropPath(Dropout):
    """Stochastic depth: drops a residual branch for whole examples."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not self.p:
            return input
        return input * input.new_empty(mask_shape("sample", input)).bernoulli_(1 - self.p).div_(1 - self.p)


def mask_shape(kind: Kind, x: Tensor) -> tuple[int, ...]:
    """The shape of the mask that torch's layer of this kind draws for `x`."""
    independent = {
        "element": x.ndim,
        "alpha": x.ndim,
        "channel1d": 2 if x.ndim == 3 else 1,
        "channel2d": 2,
        "channel3d": 2 if x.ndim == 5 else 1,
        "channel-alpha": 2,
        "sample": 1,
        "unscaled-sample": 1,
        "batch": 0,
    }[kind]
    return (*x.shape[:independent], *[1] * (x.ndim - independent))


def is_channels_last(x: Tensor) -> bool:
    return x.ndim == 4 and not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)


def arranged(flat: Tensor, shape: tuple[int, ...], channels_last: bool) -> Tensor:
    """The last axis of `flat` as `shape`, in the memory order of the tensor that it will multiply."""
    if not channels_last:
        return flat.view(*flat.shape[:-1], *shape)
    batch, channels, height, width = shape
    return flat.view(*flat.shape[:-1], batch, height, width, channels).movedim(-1, -3)


def threshold_and_scale(retain: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """For an fp32 θ: the largest int16 that keeps a unit, and 1/θ. Integers compare exactly; bf16 rounds 0.999 to 1."""
    kept_levels = (retain * _LEVELS).round().clamp(1, _LEVELS)
    return (kept_levels - (_LEVELS // 2 + 1)).to(torch.int16), retain.reciprocal().to(dtype)


def scaled_mask(bits: Tensor, threshold: Tensor, scale: Tensor, for_compiler: bool = False) -> Tensor:
    """`scale` where the int16 `bits` keep a unit, and 0 elsewhere."""
    if for_compiler or torch.compiler.is_compiling() or not bits.is_cpu:
        return (bits <= threshold) * scale
    # A CPU is several times slower through bool. 0 or 1 times the bit pattern of `scale` is 0.0 or `scale`.
    integer = _SAME_WIDTH[scale.element_size()]
    kept = torch.le(bits, threshold, out=torch.empty(bits.shape, dtype=torch.int16))
    return kept.to(integer).mul_(scale.view(integer)).view(scale.dtype)


def drop(x: Tensor, mask: Tensor, retain: Tensor, kind: Kind) -> Tensor:
    """Apply a scaled mask. Alpha dropout moves dropped units to SELU's floor and restores mean and variance."""
    if kind == "unscaled-sample":
        return x * (mask != 0)
    if not kind.endswith("alpha"):
        return x * mask
    gain = (retain * (1 + _SELU_FLOOR**2 * (1 - retain))).rsqrt()
    return (gain * (torch.where(mask != 0, x, _SELU_FLOOR) - _SELU_FLOOR * (1 - retain))).to(x.dtype)

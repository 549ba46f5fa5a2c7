"""Operations rewritten for the compiler. They compute the same values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_FEW_CHANNELS = 3
_TILE = 16


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """On an image's one or three channels, cuDNN is slower than patches times kernels, padded to a whole tile."""
    is_plain = groups == 1 and np.max(dilation) == 1 and not isinstance(padding, str) and input.ndim == 4
    if not is_plain or weight.shape[1] > _FEW_CHANNELS or input.requires_grad:
        return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
    (down, across), (top, left) = (np.broadcast_to(pair, 2).tolist() for pair in (stride, padding))
    pixels = F.pad(input.permute(0, 2, 3, 1), (0, 0, left, left, top, top))
    patches = pixels.unfold(1, weight.shape[2], down).unfold(2, weight.shape[3], across).movedim(3, 5).flatten(3)
    extra = (0, -patches.shape[-1] % _TILE)
    kernels = weight.permute(0, 2, 3, 1).flatten(1)
    maps = F.linear(F.pad(patches, extra), F.pad(kernels, extra), bias).permute(0, 3, 1, 2)
    # A model that was given the plain layout may rely on it.
    return maps if weight.stride(1) == 1 else maps.contiguous()


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """torch's kernel updates the running averages without declaring it, so a compiler would drop the update."""
    x = input.float().movedim(1, -1)
    if training:
        variance, mean = torch.var_mean(x, list(range(x.ndim - 1)), correction=0)
        if running_mean is not None and running_var is not None:
            count = x.numel() // x.shape[-1]
            running_mean.copy_(running_mean.lerp(mean.detach(), momentum))
            running_var.copy_(running_var.lerp(variance.detach() * (count / (count - 1)), momentum))
    else:
        assert running_mean is not None and running_var is not None
        variance, mean = running_var, running_mean
    y = (x - mean) * (variance + eps).rsqrt()
    y = y if weight is None else y * weight
    y = y if bias is None else y + bias
    return y.movedim(-1, 1).to(input.dtype)


def _widened(tensor: Tensor) -> Tensor:
    """Inductor has no vector code for int16 on a CPU. `as_strided` makes it convert in a loop of its own."""
    if tensor.dtype != torch.int16 or not tensor.is_cpu:
        return tensor
    wide = tensor.to(torch.int32)
    return wide.as_strided(wide.shape, wide.stride())


def _view(tensor: Tensor, *shape: Any, **named: Any) -> Tensor:
    viewed = tensor.view(*shape, **named)
    return viewed if viewed.dtype == tensor.dtype else _widened(viewed)


def _at_most(tensor: Tensor, limit: Any) -> Tensor:
    return tensor <= (_widened(limit) if isinstance(limit, Tensor) else limit)


_REWRITES: dict[object, Callable[..., Tensor]] = {
    F.conv2d: _convolution,
    F.batch_norm: _batch_norm,
    Tensor.view: _view,
    Tensor.le: _at_most,
}


class Lowered(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return _REWRITES.get(func, func)(*args, **kwargs or {})

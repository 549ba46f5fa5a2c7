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
_ALIGNED = 8


def _stored(tensor: Tensor) -> Tensor:
    """Inductor works an expression out again wherever it is read, unless `as_strided` makes it store the values."""
    return tensor.as_strided(tensor.shape, tensor.stride())


def _on_patches(input: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any) -> Tensor:
    """On an image's one or three channels, cuDNN is slower than patches times kernels, padded to a whole tile."""
    (down, across), (top, left) = (np.broadcast_to(pair, 2).tolist() for pair in (stride, padding))
    pixels = _stored(F.pad(input.permute(0, 2, 3, 1), (0, 0, left, left, top, top)))
    patches = pixels.unfold(1, weight.shape[2], down).unfold(2, weight.shape[3], across).movedim(3, 5).flatten(3)
    extra = (0, -patches.shape[-1] % _TILE)
    kernels = weight.permute(0, 2, 3, 1).flatten(1)
    maps = F.linear(F.pad(patches, extra), F.pad(kernels, extra), bias).permute(0, 3, 1, 2)
    # A model that was given the plain layout may rely on it.
    return maps if weight.stride(1) == 1 else maps.contiguous()


def _more_channels(images: Tensor, extra: int, extra_rows: int = 0) -> Tensor:
    return F.pad(images.permute(0, 2, 3, 1), (0, extra, 0, 0, 0, 0, 0, extra_rows)).permute(0, 3, 1, 2)


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """cuDNN wants channels in eights, and would pad them in kernels of its own."""
    if groups != 1 or np.max(dilation) != 1 or isinstance(padding, str) or input.ndim != 4:
        return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
    outputs, inputs = weight.shape[:2]
    is_first = inputs <= _FEW_CHANNELS and not input.requires_grad
    more_outputs, more_inputs = -outputs % _ALIGNED, 0 if is_first else -inputs % _ALIGNED
    if (more_outputs or more_inputs) and weight.stride(1) == 1:
        input, weight = _more_channels(input, more_inputs), _more_channels(weight, more_inputs, more_outputs)
        bias = None if bias is None else F.pad(bias, (0, more_outputs))
    maps = (_on_patches if is_first else F.conv2d)(input, weight, bias, stride, padding)
    return maps if maps.shape[1] == outputs else maps[:, :outputs].movedim(1, -1).contiguous().movedim(-1, 1)


def _max_pool(input: Tensor, *options: Any, **named: Any) -> Tensor:
    """The backward pass reads each of the pooled gradients several times."""
    pooled = F.max_pool2d(input, *options, **named)
    if isinstance(pooled, Tensor) and pooled.requires_grad:
        pooled.register_hook(_stored)
    return pooled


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
    """Inductor has no vector code for int16 on a CPU, so that is converted in a loop of its own."""
    return _stored(tensor.to(torch.int32)) if tensor.dtype == torch.int16 and tensor.is_cpu else tensor


def _view(tensor: Tensor, *shape: Any, **named: Any) -> Tensor:
    viewed = tensor.view(*shape, **named)
    return viewed if viewed.dtype == tensor.dtype else _widened(viewed)


def _at_most(tensor: Tensor, limit: Any) -> Tensor:
    return tensor <= (_widened(limit) if isinstance(limit, Tensor) else limit)


_REWRITES: dict[object, Callable[..., Tensor]] = {
    F.conv2d: _convolution,
    F.max_pool2d: _max_pool,
    F.batch_norm: _batch_norm,
    Tensor.view: _view,
    Tensor.le: _at_most,
}


class Lowered(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return _REWRITES.get(func, func)(*args, **kwargs or {})

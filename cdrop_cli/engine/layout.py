"""Which models must keep the plain memory layout."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cdrop_cli.models.build import GLOBAL_GENERATOR

_AVX2_FLOATS = 8


def _is_faulty(input: Tensor, weight: Tensor, bias: object = None, stride: Any = 1, *_: Any, **__: Any) -> bool:
    return weight.shape[2:] == (1, 1) and weight.shape[1] < _AVX2_FLOATS and np.max(stride) > 1


class _Convolutions(TorchFunctionMode):
    faulty = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is torch.conv2d and _is_faulty(*args, **kwargs or {}):
            self.faulty = True
        return func(*args, **kwargs or {})


def has_faulty_channels_last_kernel(model: nn.Module, inputs: Tensor) -> bool:
    """On AVX2, torch 2.14's weight gradient of a strided 1×1 convolution on few channels writes out of bounds.

    The answer is the same on every machine, because the layout decides which bit of a mask meets which unit.
    """
    with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]), torch.no_grad(), _Convolutions() as seen:
        model.train()(inputs)
    return seen.faulty

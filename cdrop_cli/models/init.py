"""Initial weights."""

from math import erf, sqrt
from typing import Literal

import torch
from torch import nn

Init = Literal["he-normal", "fan-in-normal", "fan-in-uniform", "glorot-normal", "glorot-uniform", "truncated-normal"]


@torch.no_grad()
def initialize(model: nn.Module, init: Init) -> None:
    """Draw the weights of every dense and convolutional layer. Biases are 0, or 0.01 for `truncated-normal`."""
    for layer in model.modules():
        if not isinstance(layer, nn.Linear | nn.Conv2d) or layer.weight.is_meta:
            continue
        weight = layer.weight
        fan_in, fan_out = weight[0].numel(), weight[:, 0].numel()
        family, _, shape = init.rpartition("-")
        if family == "truncated":  # σ = 0.01, cut at ±2σ, through the inverse of the normal distribution function
            weight.uniform_(-erf(sqrt(2)), erf(sqrt(2))).erfinv_().mul_(0.01 * sqrt(2))
        else:
            variance = {"he": 2 / fan_in, "fan-in": 1 / fan_in, "glorot": 2 / (fan_in + fan_out)}[family]
            if shape == "normal":
                weight.normal_(0, sqrt(variance))
            else:
                weight.uniform_(-sqrt(3 * variance), sqrt(3 * variance))
        if layer.bias is not None:
            layer.bias.fill_(0.01 if family == "truncated" else 0)

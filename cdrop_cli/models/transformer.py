"""Transformer blocks, and a vision transformer."""

from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from cdrop_cli.base.errors import InputError
from cdrop_cli.dropout.layer import Dropout, DropPath
from cdrop_cli.models.task import Task

_RETAIN = {"input": 1.0, "attention": 0.9, "fc": 0.9, "path": 1.0}


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, retain: float, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.dropout = Dropout("attention", retain)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (part.transpose(1, 2) for part in self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2))
        rate = self.dropout.p if self.training else 0.0
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=rate, is_causal=self.causal)
        return self.out(mixed.transpose(1, 2).flatten(2))


class TransformerBlock(nn.Module):
    """Two pre-norm residual branches, each ending in dropout and stochastic depth."""

    def __init__(self, width: int, heads: int, hidden: int, retain: Mapping[str, float], causal: bool = False) -> None:
        super().__init__()

        def branch(*layers: nn.Module) -> nn.Sequential:
            ending = Dropout("fc", retain["fc"]), DropPath("path", retain["path"])
            return nn.Sequential(nn.LayerNorm(width), *layers, *ending)

        self.attention = branch(SelfAttention(width, heads, retain["attention"], causal))
        self.feed_forward = branch(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.feed_forward(x)


class VisionTransformer(nn.Module):
    def __init__(self, task: Task, depth: int, width: int, heads: int, patch: int, hidden: int) -> None:
        super().__init__()
        channels, *sides = task.shape
        retain = _RETAIN | dict(task.retain)
        self.patch, self.margins = patch, [-side % patch for side in sides]
        down, across = (-(-side // patch) for side in sides)
        self.embed = nn.Linear(patch * patch * channels, width)
        self.positions = nn.Parameter(0.02 * torch.randn(down * across, width))
        self.dropout = Dropout("input", retain["input"])
        self.blocks = nn.Sequential(*(TransformerBlock(width, heads, hidden, retain) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, task.classes)

    def forward(self, images: Tensor) -> Tensor:
        if any(self.margins):
            images = F.pad(images, (0, self.margins[1], 0, self.margins[0]))
        squares = images.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch))
        patches = squares.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)
        tokens = self.dropout(self.embed(patches) + self.positions)
        return self.head(self.norm(self.blocks(tokens)).mean(1))


def vit(
    task: Task,
    depth: Annotated[int, Field(ge=1, le=100)] = 4,
    width: Annotated[int, Field(ge=1, le=100_000)] = 128,
    heads: Annotated[int, Field(ge=1)] = 4,
    patch: Annotated[int, Field(ge=1)] = 4,
    ratio: Annotated[float, Field(gt=0, le=100)] = 2,
) -> nn.Module:
    """A vision transformer on squares of `patch` pixels. Its feed-forward layers are `ratio` times as wide."""
    if width % heads:
        raise InputError(f"model vit: width {width} is not a multiple of {heads} heads")
    if patch > max(task.image_shape()[1:]):
        raise InputError(f"model vit: patch {patch} is larger than the {task.shape[1]}×{task.shape[2]} inputs")
    return VisionTransformer(task, depth, width, heads, patch, max(1, round(ratio * width)))

"""`scaled_dot_product_attention` in the open, so that its weights can take a mask from outside."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, prod

import torch
from torch import Tensor
from torch.nn import functional as F

SHORT_KEYS = 128
"""Up to here, attention's weights take no more memory than the activations around them."""
BLOCK_ELEMENTS = 1 << 22


def is_long(shape: tuple[int, ...]) -> bool:
    """Whether attention weights of this shape are worth computing twice, so as not to hold them."""
    return shape[-1] > SHORT_KEYS and prod(shape) > BLOCK_ELEMENTS


@dataclass(frozen=True)
class Attention:
    """The arguments of one call."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the weights."""
        pairs = zip(self.query.shape[:-2], self.key.shape[:-2], strict=False)
        batch = map(max, pairs) if self.query.ndim == self.key.ndim else self.query.shape[:-2]
        return (*batch, self.query.shape[-2], self.key.shape[-2])

    def fused(self, rate: float, kernel: Callable[..., Tensor] = F.scaled_dot_product_attention) -> Tensor:
        """By torch's own kernel, which draws its own mask."""
        tensors = (self.query, self.key, self.value, self.attn_mask)
        return kernel(*tensors, rate, self.is_causal, scale=self.scale, enable_gqa=self.enable_gqa)

    def operands(self) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Scaled queries, keys and values for every head, and what is added to the scores, all in one dtype."""
        device = self.query.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.query.dtype
        query, key, value, bias = self.query.to(dtype), self.key.to(dtype), self.value.to(dtype), self.attn_mask
        if self.enable_gqa:
            key = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
            value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
        if bias is not None:
            bias = (torch.where(bias, 0.0, -inf) if bias.dtype == torch.bool else bias).to(dtype)
        return query * (query.shape[-1] ** -0.5 if self.scale is None else self.scale), key, value, bias

    def explicit(self, drop: Callable[[Tensor], Tensor]) -> Tensor:
        query, key, value, bias = self.operands()
        return drop(weights_of(query, key, bias, self.is_causal)) @ value


def weights_of(query: Tensor, key: Tensor, bias: Tensor | None, is_causal: bool, first_row: int = 0) -> Tensor:
    """For queries that begin at `first_row` of their sequence."""
    scores = query @ key.mT
    if is_causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(first_row + 1)
        scores = scores.masked_fill(future, -inf)
    if bias is None:
        return scores.softmax(-1).to(query.dtype)
    blind = (bias == -inf).all(-1, keepdim=True)  # torch gives a query that may see nothing zeros, not NaN
    return (scores + bias.masked_fill(blind, 0)).softmax(-1).masked_fill(blind, 0).to(query.dtype)

"""Dropout on long sequences. A mask is drawn where it is used, and drawn again for the backward pass."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cdrop_cli.dropout.attention import BLOCK_ELEMENTS, Attention, weights_of
from cdrop_cli.dropout.layer import scaled_mask
from cdrop_cli.engine.randomness import bits_from


class Deferred(NamedTuple):
    """All that it takes to draw one call's mask."""

    counter: Tensor
    threshold: Tensor
    scale: Tensor

    def mask(self, shape: tuple[int, ...], first_word: int = 0) -> Tensor:
        bits = bits_from(self.counter, first_word, prod(shape))
        return scaled_mask(bits, self.threshold, self.scale, for_compiler=True).view(shape)  # the form that vmap takes

    def drop(self, x: Tensor) -> Tensor:
        return _Drop.apply(x, *self)


class _Drop(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, counter: Tensor, threshold: Tensor, scale: Tensor) -> Tensor:
        return x * Deferred(counter, threshold, scale).mask(x.shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient * Deferred(*ctx.saved_tensors).mask(gradient.shape), None, None, None


def _blocks(
    query: Tensor, key: Tensor, bias: Tensor | None, is_causal: bool, source: Deferred | None
) -> Iterator[tuple[slice, Tensor, Tensor | int]]:
    """A few queries at a time: their rows, their weights and their mask."""
    row_elements = prod(query.shape[:-2]) * key.shape[-2]
    height = max(1, BLOCK_ELEMENTS // row_elements)
    for index, first in enumerate(range(0, query.shape[-2], height)):
        rows = slice(first, first + height)
        weights = weights_of(query[..., rows, :], key, None if bias is None else bias[..., rows, :], is_causal, first)
        yield rows, weights, source.mask(weights.shape, index * -(-height * row_elements // 4)) if source else 1


class _BlockedAttention(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(is_causal: bool, *tensors: Any) -> Tensor:
        query, key, value, bias, *source = tensors
        blocks = _blocks(query, key, bias, is_causal, Deferred(*source) if source else None)
        return torch.cat([(weights * mask) @ value for _, weights, mask in blocks], -2)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.is_causal = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, bias, *source = ctx.saved_tensors
        to_query, to_bias = [], []
        wide = torch.promote_types(key.dtype, torch.float32)
        to_key, to_value = torch.zeros_like(key, dtype=wide), torch.zeros_like(value, dtype=wide)
        for rows, weights, mask in _blocks(query, key, bias, ctx.is_causal, Deferred(*source) if source else None):
            kept, to_output = weights * mask, gradient[..., rows, :]
            to_value = to_value + kept.mT @ to_output
            to_scores = kept * (to_output @ value.mT)
            to_scores = to_scores - weights * to_scores.sum(-1, keepdim=True)
            to_query.append(to_scores @ key)
            to_key = to_key + to_scores.mT @ query[..., rows, :]
            if ctx.needs_input_grad[4]:
                to_bias.append(to_scores.sum_to_size(bias[..., rows, :].shape))
        gradients = (torch.cat(to_query, -2), to_key.to(key.dtype), to_value.to(value.dtype))
        return None, *gradients, torch.cat(to_bias, -2) if to_bias else None, *(None for _ in source)


def attend_in_blocks(attention: Attention, source: Deferred | None) -> Tensor:
    """Holds neither weights nor mask beyond one block of queries. Without a source, nothing is dropped."""
    *batch, queries, keys = attention.shape
    *operands, bias = attention.operands()
    expanded = (operand.expand(*batch, -1, -1) for operand in operands if operand is not None)
    bias = None if bias is None else bias.expand(*bias.shape[:-2], queries, keys)
    return _BlockedAttention.apply(attention.is_causal, *expanded, bias, *source or ())

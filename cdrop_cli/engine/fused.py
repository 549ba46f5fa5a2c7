"""The update by torch's fused kernels, which an uncompiled step needs to be fast."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cdrop_cli.engine.internals import Kernel
from cdrop_cli.engine.optimizers import EPSILON, Optimizers, Rates, Rule, Slot, rule_of

# On a CPU the update is bound by memory, so a bundle is widened, updated and narrowed while it is in the cache.
_CACHED_ELEMENTS = 1 << 17


class _Piece(NamedTuple):
    """A stretch of one parameter's memory."""

    parameter: int
    start: int
    stop: int


@dataclass(frozen=True)
class _Bundle:
    """The pieces that one call of a kernel updates. They belong to `run` and to the runs after it that are alike."""

    run: int
    rule: Rule
    pieces: list[_Piece]


def _pieces(sizes: Sequence[int], runs: range, limit: int) -> Iterator[_Piece]:
    for parameter, size in enumerate(sizes):
        for start in range(runs.start * size, runs.stop * size, limit):
            yield _Piece(parameter, start, min(start + limit, runs.stop * size))


def _bundled(pieces: Iterator[_Piece], limit: int) -> Iterator[list[_Piece]]:
    bundle: list[_Piece] = []
    for piece in pieces:
        if sum(each.stop - each.start for each in (*bundle, piece)) > limit:
            yield bundle
            bundle = []
        bundle.append(piece)
    yield bundle


class FusedUpdate:
    """Stands in for `optimizers.update`, on the `slots` that it has cut."""

    def __init__(self, optimizers: Optimizers, stacked: bool, kernels: Mapping[str, Kernel]) -> None:
        self._kernels = kernels
        masters = [slot.master for slot in optimizers.slots]
        sizes = [master[0].numel() for master in masters]
        limit = _CACHED_ELEMENTS * torch.get_num_threads() if masters[0].is_cpu else 2**62
        self._bundles = []
        for settings, alike in groupby(range(len(optimizers.of_runs)), optimizers.of_runs.__getitem__):
            runs = list(alike)
            pieces = _pieces(sizes, range(runs[0], runs[-1] + 1), limit)
            self._bundles += [_Bundle(runs[0], rule_of(settings), bundle) for bundle in _bundled(pieces, limit)]

        self._memory_orders = [_memory_order(master if stacked else master[0]) for master in masters]
        flat = [[_flat(tensor) for tensor in slot] for slot in optimizers.slots]
        self.slots = [
            [Slot(*(_cut(tensor, piece) for tensor in flat[piece.parameter])) for piece in bundle.pieces]  # type: ignore[arg-type]
            for bundle in self._bundles
        ]

    def __call__(self, slots: Sequence[Sequence[Slot]], gradients: Sequence[Tensor], rates: Rates) -> None:
        flat = [each.permute(order).reshape(-1) for each, order in zip(gradients, self._memory_orders, strict=True)]
        for bundle, own in zip(self._bundles, slots, strict=True):
            wide = [flat[parameter][start:stop].float() for parameter, start, stop in bundle.pieces]
            self._apply(bundle.rule, own, wide, rates.lr[bundle.run], rates.age[bundle.run])
            for slot in own:
                if slot.narrow is not None:
                    slot.narrow.copy_(slot.master)

    def _apply(self, rule: Rule, slots: Sequence[Slot], gradients: list[Tensor], lr: Tensor, age: Tensor) -> None:
        masters, _, means, squares = map(list, zip(*slots, strict=True))
        options: dict[str, Any] = {"lr": lr, "weight_decay": rule.weight_decay, "maximize": False}
        if not rule.is_adaptive:
            options |= {"momentum": rule.mean_decay, "dampening": 0.0, "nesterov": False, "is_first_step": False}
            self._kernels["sgd"](masters, gradients, means if rule.keeps_mean else [], **options)
            return
        if not rule.keeps_mean:  # RMSProp is Adam with a mean that it overwrites at every step
            means = [gradient.clone() for gradient in gradients]
        options |= {"beta1": rule.mean_decay, "beta2": rule.square_decay, "eps": EPSILON, "amsgrad": False}
        kernel = self._kernels["adamw" if rule.decoupled else "adam"]
        kernel(masters, gradients, means, squares, [], [age] * len(masters), **options)


def _memory_order(tensor: Tensor) -> list[int]:
    return sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)


def _flat(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.permute(_memory_order(tensor)).view(-1)


def _cut(tensor: Tensor | None, piece: _Piece) -> Tensor | None:
    return None if tensor is None else tensor[piece.start : piece.stop]

"""One lane's training step and its evaluation, as functions of tensors.

They read and write nothing but their arguments and never look at a value, so they can be traced and captured.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cdrop_cli.engine.batches import Batches, BatchSource, Chunk
from cdrop_cli.engine.forward import Forward, Tensors
from cdrop_cli.engine.masks import Masks, MaskSource
from cdrop_cli.engine.optimizers import Rates, clipped, rates_at
from cdrop_cli.engine.spec import Training
from cdrop_cli.objectives.objective import Objective


class State(NamedTuple):
    """What a step changes."""

    weights: Tensors
    """What the model computes with."""
    slots: Any
    """What the update writes: masters, moments and working copies."""
    loss_sum: Tensor
    clock: Tensor


class Sources(NamedTuple):
    """What a step only reads."""

    batches: BatchSource
    masks: MaskSource
    rates: Tensor


@dataclass(frozen=True)
class Step:
    objective: Objective
    training: Training
    batches: Batches
    masks: Masks
    forward: Forward
    trained: Sequence[str]
    update: Callable[[Any, Sequence[Tensor], Rates], None]
    clips: bool
    for_compiler: bool = False

    def train(self, state: State, sources: Sources) -> None:
        inputs, targets = self.batches.at(sources.batches, state.clock)
        masks = self.masks.at(sources.masks, state.clock, self.for_compiler)
        leaves = {name: state.weights[name].detach().requires_grad_() for name in self.trained}
        with torch.enable_grad(), self.training.autocast():
            outputs = self.forward.training(state.weights | leaves, inputs, masks)
        with torch.enable_grad():
            loss = self._losses(outputs, targets).mean(1)
            gradients = torch.autograd.grad(loss.sum(), list(leaves.values()), materialize_grads=True)
        rates = rates_at(sources.rates, state.clock)
        self.update(state.slots, clipped(gradients, rates) if self.clips else gradients, rates)
        state.loss_sum.add_(loss.detach())
        state.clock.add_(1)

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if smoothing := self.training.label_smoothing:
            return self.objective.smoothed_losses(outputs, targets, smoothing)
        return self.objective.losses(outputs, targets)

    def answer(self, weights: Tensors, stored: Tensor) -> Tensor:
        """Every run's outputs for these examples, without dropout."""
        with torch.no_grad(), self.training.autocast():
            return self.forward.evaluating(weights, self.batches.read(stored))


def measure(answer: Callable[[Tensor], Tensor], objective: Objective, chunks: Sequence[Chunk], into: Tensor) -> None:
    """Write each run's score and loss on each example of a split: `into` is 2 × runs × examples."""
    for place, stored, targets in chunks:
        outputs = answer(stored)
        targets = targets.expand(len(outputs), *targets.shape)
        into[0, :, place] = objective.scores(outputs, targets)
        into[1, :, place] = objective.losses(outputs, targets)

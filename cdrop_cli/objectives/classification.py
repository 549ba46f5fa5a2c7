"""Naming each example's class: trained by cross-entropy, scored by accuracy."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from cdrop_cli.objectives.objective import Array, Objective
from cdrop_cli.objectives.score import ACCURACY


class Classification(Objective):
    score = ACCURACY

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (len(self.classes),)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.smoothed_losses(outputs, targets, 0.0)

    def smoothed_losses(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        each = partial(F.cross_entropy, reduction="none", label_smoothing=smoothing)
        if outputs.is_cpu:  # a few classes do not fill a CPU's vectors, and the batch does
            return each(outputs.float().movedim(2, 1), targets)
        return each(outputs.flatten(0, 1).float(), targets.flatten()).view(targets.shape)

    def scores(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.float().argmax(2) == targets) * 100.0

    def by_class(self, scores: Array, targets: Array) -> list[float | None]:
        sums, counts = (np.bincount(targets, weights, len(self.classes)).tolist() for weights in (scores, None))
        return [total / count if count else None for total, count in zip(sums, counts, strict=True)]

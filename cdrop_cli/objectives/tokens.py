"""Predicting each next token of a window: trained and scored by cross-entropy, in nats a token."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from cdrop_cli.base.errors import InputError
from cdrop_cli.objectives.objective import Array, Form, Moments, Objective
from cdrop_cli.objectives.score import Score

NATS = Score(
    name="cross-entropy",
    unit="nats",
    difference_unit="nats",
    lower_is_better=True,
    decimals=4,
    grain=0,
    example="window",
    loss="cross-entropy",
)


class NextToken(Objective):
    """An input is `context` indices into `classes`, and its target is the token that follows each of them.

    A training input may be stored with more of the text that follows it. Each step then takes a window from anywhere
    in it, so that training meets every offset while the text is held only about twice.
    """

    score = NATS
    cut_draws = 1

    def __init__(self, context: int, classes: Sequence[str]) -> None:
        self.classes, self.vocabulary = list(classes), len(classes)
        self._context = context

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self._context,)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._context, self.vocabulary

    def blank_inputs(self, count: int, channels_last: bool) -> Tensor:
        return torch.zeros(count, self._context, dtype=torch.int64)

    def moments(self, stored: Array) -> Moments:
        raise InputError("normalize needs images or numbers, not text")

    def reader(self, form: Form) -> Callable[[Tensor], Tensor]:
        return lambda stored: stored[..., : self._context].to(torch.int64, copy=True)

    def cut(self, stored: Tensor, targets: Tensor, bits: Tensor) -> tuple[Tensor, Tensor]:
        if not (offsets := stored.shape[1] - self._context):
            return stored, targets
        starts = (bits.long() + 2**15) * offsets >> 16
        window = stored.gather(1, starts + torch.arange(self._context + 1, device=stored.device))
        return window[:, :-1], window[:, 1:]

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.smoothed_losses(outputs, targets, 0.0)

    def smoothed_losses(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        logits, tokens = outputs.flatten(0, 2).float(), targets.flatten().long()
        return F.cross_entropy(logits, tokens, reduction="none", label_smoothing=smoothing).view(targets.shape).mean(2)

    def scores(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.losses(outputs, targets)

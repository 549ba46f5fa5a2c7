"""Rows of numbers as inputs: embeddings, the frozen features of images, and the encoded rows of a table."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cdrop_cli.objectives.classification import Classification
from cdrop_cli.objectives.images import channel_moments, scaler
from cdrop_cli.objectives.objective import Array, Form, Moments, Objective
from cdrop_cli.objectives.regression import Regression


class _Vectors(Objective):
    """Stored as floats. A model gets each row as the channels of a single pixel, so one written for images fits."""

    _width: int

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._width, 1, 1

    def blank_inputs(self, count: int, channels_last: bool) -> Tensor:
        return torch.zeros(count, *self.input_shape)

    def moments(self, stored: Array) -> Moments:
        return channel_moments(stored, 1)

    def reader(self, form: Form) -> Callable[[Tensor], Tensor]:
        scaled = scaler((self._width,), 1, form)
        return lambda stored: scaled(stored)[..., None, None]


class VectorClassification(_Vectors, Classification):
    def __init__(self, width: int, classes: Sequence[str], example: str) -> None:
        super().__init__(classes)
        self._width, self.score = width, self.score.model_copy(update={"example": example})


class VectorRegression(_Vectors, Regression):
    def __init__(self, width: int, mean: float, spread: float, example: str) -> None:
        super().__init__(mean, spread, example)
        self._width = width

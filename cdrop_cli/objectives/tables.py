"""Rows of numbers as inputs: embeddings, the frozen features of images, and the encoded rows of a table."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from cdrop_cli.objectives.classification import Classification
from cdrop_cli.objectives.images import channel_moments, scaler
from cdrop_cli.objectives.objective import Array, Form, Moments, Objective
from cdrop_cli.objectives.regression import Regression


class VectorInputs(Objective):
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


class VectorClassification(VectorInputs, Classification):
    def __init__(self, width: int, classes: Sequence[str], example: str) -> None:
        super().__init__(classes)
        self._width, self.score = width, self.score.model_copy(update={"example": example})


class VectorRegression(VectorInputs, Regression):
    def __init__(self, width: int, mean: float, spread: float, example: str) -> None:
        super().__init__(mean, spread, example)
        self._width = width


class OneHot(nn.Module):
    """From `plain` numbers and then an index for each column of categories, to those numbers and one-hot vectors."""

    sources: Tensor
    indices: Tensor

    def __init__(self, plain: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.plain, self.width = plain, plain + sum(sizes)
        pairs = [(plain + column, index) for column, size in enumerate(sizes) for index in range(size)]
        self.register_buffer("sources", torch.tensor([source for source, _ in pairs], dtype=torch.int64))
        self.register_buffer("indices", torch.tensor([index for _, index in pairs], dtype=torch.float32))

    def forward(self, stored: Tensor) -> Tensor:
        rows = stored.reshape(-1, stored.shape[-1])
        hot = rows.index_select(1, self.sources) == self.indices
        return torch.cat([rows[:, : self.plain], hot.to(rows.dtype)], 1).view(*stored.shape[:-1], self.width)


class _Table(VectorInputs):
    """Stored with an index for each category, so that many categories cost memory only batch by batch."""

    _expand: OneHot

    def moments(self, stored: Array) -> Moments:
        """A table's numbers are standardized already, so `normalize` leaves them as they are."""
        return [0.0], [1.0]

    def reader(self, form: Form) -> Callable[[Tensor], Tensor]:
        expand = deepcopy(self._expand).to(form.device)
        return lambda stored: expand(stored).to(form.dtype)[..., None, None]


class TableClassification(_Table, VectorClassification):
    def __init__(self, expand: OneHot, classes: Sequence[str]) -> None:
        super().__init__(expand.width, classes, "row")
        self._expand = expand


class TableRegression(_Table, VectorRegression):
    def __init__(self, expand: OneHot, mean: float, spread: float) -> None:
        super().__init__(expand.width, mean, spread, "row")
        self._expand = expand

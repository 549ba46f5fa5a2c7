"""Images as the inputs of a classification or a regression."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cdrop_cli.objectives.classification import Classification
from cdrop_cli.objectives.objective import Array, Form, Moments, Objective
from cdrop_cli.objectives.regression import Regression

_WHITE = 255


def channel_moments(stored: Array, unit: float) -> Moments:
    """Over all but the last axis, of the values divided by `unit`."""
    values = stored.reshape(-1, stored.shape[-1])
    sums = np.zeros((2, values.shape[1]))
    for chunk in np.array_split(values, 1 + values.size // 2**22):
        wide = chunk.T.astype(np.float64, order="C")
        sums += wide.sum(1), np.square(wide).sum(1)
    mean, square = sums / len(values)
    std = np.sqrt(np.maximum(square - mean**2, 0)) / unit
    return (mean / unit).tolist(), np.where(std > 1e-6, std, 1).tolist()


def scaler(shape: tuple[int, ...], unit: float, form: Form) -> Callable[[Tensor], Tensor]:
    if form.moments is None:
        return lambda stored: stored.to(form.dtype, copy=True).div_(unit)
    mean, std = torch.tensor(form.moments)
    # As whole examples: broadcasting over a last axis of 3 is slow.
    scale, shift = (term.expand(shape).contiguous().to(form.device) for term in (1 / (std * unit), -mean / std))
    return lambda stored: torch.addcmul(shift, stored.float(), scale).to(form.dtype)


class ShiftAndMirror:
    """A random shift of up to an eighth of the side over a black border, and a mirror image half of the time."""

    draws = 3

    def __init__(self, kinds: Sequence[str], shape: tuple[int, ...], device: torch.device) -> None:
        height, width, channels = shape
        self._pad = max(1, min(height, width) // 8) if "crop" in kinds else 0
        padded = (height + 2 * self._pad, width + 2 * self._pad, channels)
        places = torch.arange(padded[0] * padded[1] * channels, device=device).view(padded)
        self._strides = places.stride()
        corner = places[:height, :width]
        self._windows = torch.stack([corner, corner.flip(1) if "flip" in kinds else corner]).flatten(1)

    def __call__(self, stored: Tensor, bits: Tensor) -> Tensor:
        down, across, mirror = (bits.long() + 2**15).unbind(1)
        shifts = 2 * self._pad + 1
        start = (down * shifts >> 16) * self._strides[0] + (across * shifts >> 16) * self._strides[1]
        places = self._windows.index_select(0, mirror >> 15).add_(start[:, None])
        return F.pad(stored, (0, 0, *[self._pad] * 4)).flatten(1).gather(1, places).view_as(stored)


class _Images(Objective):
    """Stored as uint8 height × width × channels; the model gets channels × height × width, from 0 to 1."""

    _shape: tuple[int, ...]

    @property
    def input_shape(self) -> tuple[int, ...]:
        height, width, channels = self._shape
        return channels, height, width

    def blank_inputs(self, count: int, channels_last: bool) -> Tensor:
        return self.reader(Form(torch.device("cpu"), torch.float32, channels_last))(torch.zeros(count, *self._shape))

    def moments(self, stored: Array) -> Moments:
        return channel_moments(stored, _WHITE)

    def reader(self, form: Form) -> Callable[[Tensor], Tensor]:
        scaled = scaler(self._shape, _WHITE, form)

        def read(stored: Tensor) -> Tensor:
            images = scaled(stored).movedim(-1, -3)
            return images if form.channels_last else images.clone(memory_format=torch.contiguous_format)

        return read

    def augmenter(self, kinds: Sequence[str], device: torch.device) -> ShiftAndMirror:
        return ShiftAndMirror(kinds, self._shape, device)


class ImageClassification(_Images, Classification):
    def __init__(self, shape: tuple[int, ...], classes: Sequence[str]) -> None:
        super().__init__(classes)
        self._shape = shape


class ImageRegression(_Images, Regression):
    def __init__(self, shape: tuple[int, ...], mean: float, spread: float) -> None:
        super().__init__(mean, spread, "image")
        self._shape = shape

"""Data on the device, and the batch for a step."""

from collections.abc import Iterator, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from cdrop_cli.data.prepare import Splits
from cdrop_cli.engine.randomness import Bits, Seeds, epoch_order
from cdrop_cli.engine.spec import Training

Split = Literal["train", "val", "test"]


class Augment:
    """A random shift of up to an eighth of the side over a black border, and a mirror image half of the time."""

    def __init__(self, kinds: Sequence[str], shape: tuple[int, ...], seeds: Seeds, training: Training) -> None:
        height, width, channels = shape
        self._pad = max(1, min(height, width) // 8) if "crop" in kinds else 0
        self._bits = Bits(seeds.distinct, {"augment": 3 * training.batch_size}, training.device)
        padded = (height + 2 * self._pad, width + 2 * self._pad, channels)
        places = torch.arange(padded[0] * padded[1] * channels, device=training.device).view(padded)
        self._strides = places.stride()
        corner = places[:height, :width]
        self._windows = torch.stack([corner, corner.flip(1) if "flip" in kinds else corner]).flatten(1)

    def __call__(self, images: Tensor, clock: Tensor) -> Tensor:
        down, across, mirror = (self._bits.at(clock)[0].reshape(-1, 3).long() + 2**15).unbind(1)
        shifts = 2 * self._pad + 1
        start = (down * shifts >> 16) * self._strides[0] + (across * shifts >> 16) * self._strides[1]
        places = self._windows.index_select(0, mirror >> 15).add_(start[:, None])
        return F.pad(images, (0, 0, *[self._pad] * 4)).flatten(1).gather(1, places).view_as(images)


class Batches:
    """An epoch is the full batches of a fresh permutation; the few images left over differ from epoch to epoch."""

    def __init__(self, data: Splits, seeds: Seeds, training: Training) -> None:
        self._seeds, self._training, self._white = seeds, training, data.white
        device, shape = training.device, data.train.inputs.shape[1:]
        self._splits = {
            name: (torch.from_numpy(examples.inputs).to(device), torch.from_numpy(examples.labels).to(device))
            for name, examples in (("train", data.train), ("val", data.val), ("test", data.test))
        }
        self._steps_per_epoch = len(data.train) // training.batch_size
        self._order = torch.empty(len(seeds.distinct), len(data.train), dtype=torch.int64, device=device)
        self._epoch = -1
        self._offsets = torch.arange(training.batch_size, device=device)
        self._augment = Augment(training.augment, shape, seeds, training) if training.augment else None
        self._affine = None
        if training.normalize:  # as whole images: broadcasting over a last axis of 3 is slow
            mean, std = (torch.from_numpy(moment).float() for moment in data.moments)
            self._affine = [
                term.expand(shape).contiguous().to(device) for term in (1 / (std * data.white), -mean / std)
            ]

    def shuffle_for(self, step: int) -> None:
        """The host's part, once an epoch."""
        if (epoch := step // self._steps_per_epoch) != self._epoch:
            self._epoch = epoch
            for row, seed in zip(self._order, self._seeds.distinct, strict=True):
                row.copy_(epoch_order(seed, epoch, len(row)))

    def at(self, clock: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs, runs × batch × C × H × W, and labels, runs × batch."""
        inputs, labels = self._splits["train"]
        size = self._training.batch_size
        chosen = self._order.index_select(1, clock % self._steps_per_epoch * size + self._offsets)
        images = inputs.index_select(0, chosen.view(-1))
        if self._augment:
            images = self._augment(images, clock)
        images = self._seeds.per_run(self._scaled(images).unflatten(0, chosen.shape))
        return self._laid_out(images), self._seeds.per_run(labels.index_select(0, chosen.view(-1)).view_as(chosen))

    def chunks(self, split: Split, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Every image of a split once, without augmentation."""
        inputs, labels = self._splits[split]
        for images, truth in zip(inputs.split(size), labels.split(size), strict=True):
            yield self._laid_out(self._scaled(images)), truth

    def _laid_out(self, images: Tensor) -> Tensor:
        images = images.movedim(-1, -3)
        return images if self._training.channels_last else images.clone(memory_format=torch.contiguous_format)

    def _scaled(self, images: Tensor) -> Tensor:
        if self._affine:
            scale, shift = self._affine
            return torch.addcmul(shift, images.float(), scale).to(self._training.dtype)
        return images.to(self._training.dtype, copy=True).div_(self._white)

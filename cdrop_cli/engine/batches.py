"""Data on the device, and the batch for a step."""

from math import ceil
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cdrop_cli.data.prepare import Splits
from cdrop_cli.engine.randomness import Bits, Seeds, epoch_order, per_run
from cdrop_cli.engine.spec import Training, upload
from cdrop_cli.objectives.objective import Form

Split = Literal["train", "val", "test"]
_ALIGNMENT = 16


class BatchSource(NamedTuple):
    """What a lane's batches are cut from."""

    stored: Tensor
    targets: Tensor
    order: Tensor
    """Seeds × batches × batch size: this epoch's permutations."""
    counters: Tensor
    """For cutting and augmentation."""
    seed_rows: Tensor | None


class Chunk(NamedTuple):
    place: slice
    stored: Tensor
    targets: Tensor


def _per_run_as_laid_out(inputs: Tensor, rows: Tensor | None) -> Tensor:
    """`index_select` alone would undo a channels-last layout."""
    order = [0, *sorted(range(1, inputs.ndim), key=inputs.stride().__getitem__, reverse=True)]
    return per_run(inputs.permute(order), rows).permute([order.index(axis) for axis in range(inputs.ndim)])


class Batches:
    """An epoch is the full batches of a fresh permutation; the few examples left over differ from epoch to epoch."""

    def __init__(self, data: Splits, training: Training) -> None:
        data.objective.check(training.augment, training.label_smoothing)
        self._device, self._size = training.device, training.batch_size
        self._splits = {
            name: (torch.from_numpy(part.inputs).to(self._device), torch.from_numpy(part.labels).to(self._device))
            for name, part in (("train", data.train), ("val", data.val), ("test", data.test))
        }
        self.steps_per_epoch = len(data.train) // self._size
        moments = data.moments if training.normalize else None
        self.read = data.objective.reader(Form(self._device, training.dtype, training.channels_last, moments))
        self._augment = data.objective.augmenter(training.augment, self._device) if training.augment else None
        self._cut = data.objective.cut
        draws = {"cut": data.objective.cut_draws, "augment": self._augment.draws if self._augment else 0}
        self._counts = {purpose: each * self._size for purpose, each in draws.items() if each}
        self._bits = Bits(self._counts)

    def source(self, seeds: Seeds) -> BatchSource:
        order = torch.zeros(len(seeds.distinct), self.steps_per_epoch, self._size, dtype=torch.int64)
        counters = self._bits.counters(seeds.distinct, self._device)
        return BatchSource(*self._splits["train"], order.to(self._device), counters, seeds.rows)

    def shuffle(self, source: BatchSource, seeds: Seeds, epoch: int) -> None:
        """The host's part, once an epoch."""
        orders = torch.stack([epoch_order(seed, epoch, len(source.targets)) for seed in seeds.distinct])
        upload(orders[:, : source.order[0].numel()].reshape(source.order.shape), source.order)

    def at(self, source: BatchSource, clock: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs and targets, each runs × batch × …"""
        chosen = source.order.index_select(1, clock % self.steps_per_epoch).view(-1)
        stored, targets = source.stored.index_select(0, chosen), source.targets.index_select(0, chosen)
        drawn = self._bits.at(source.counters, clock) if self._counts else []
        bits = {purpose: each.reshape(len(chosen), -1) for purpose, each in zip(self._counts, drawn, strict=True)}
        if "cut" in bits:
            stored, targets = self._cut(stored, targets, bits["cut"])
        if self._augment:
            stored = self._augment(stored, bits["augment"])
        inputs = _per_run_as_laid_out(self.read(stored.unflatten(0, (-1, self._size))), source.seed_rows)
        return inputs, per_run(targets.unflatten(0, (-1, self._size)), source.seed_rows)

    def chunks(self, split: Split, most: int) -> list[Chunk]:
        """A split in pieces of one size, so that one compiled graph fits all. The last two may overlap."""
        stored, targets = self._splits[split]
        if not (total := len(targets)):
            return []
        size = ceil(total / ceil(total / most))
        size = min(total, size + -size % _ALIGNMENT)
        places = [slice(min(start, total - size), start + size) for start in range(0, total, size)]
        return [Chunk(place, stored[place], targets[place]) for place in places]

"""θ(t) as a table, and each step's dropout masks, drawn outside the model."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cdrop_cli.dropout.layer import arranged, scaled_mask, threshold_and_scale
from cdrop_cli.dropout.schedules import retain_at
from cdrop_cli.engine.randomness import Bits, Seeds, per_run
from cdrop_cli.engine.spec import WINDOW, Member, Training, upload
from cdrop_cli.engine.survey import Call

Feed = dict[str, list[tuple[Tensor, Tensor]]]
"""For each site that drops, and each of its calls: the scaled masks and θ. Every tensor's first axis is the runs."""


class Doses(NamedTuple):
    """Steps × calls × runs."""

    retain: Tensor
    threshold: Tensor
    scale: Tensor


class MaskSource(NamedTuple):
    """What a lane's masks are made from."""

    doses: Doses
    counters: Tensor
    seed_rows: Tensor | None


class Masks:
    def __init__(self, members: Sequence[Member], calls: Sequence[Call], training: Training) -> None:
        self._members, self._training = members, training
        dropping = [member for member in members if member.strength.any()]
        # A site that drops nothing in any run of the lane costs nothing.
        self.calls = [call for call in calls if any(member.targets[call.site] < 1 for member in dropping)]
        targets = [[member.targets[call.site] for member in members] for call in self.calls]
        self._targets = torch.tensor(targets, dtype=torch.float32).view(len(self.calls), len(members))
        names = [call.site for call in self.calls]
        purposes = [f"mask {name} {names[:index].count(name)}" for index, name in enumerate(names)]
        self._bits = Bits({purpose: prod(call.shape) for purpose, call in zip(purposes, self.calls, strict=True)})

    def _doses(self, step: int) -> Doses:
        steps = self._training.window_of(step)
        strength = torch.from_numpy(np.stack([member.strength[steps] for member in self._members], axis=1))
        retain = retain_at(self._targets, strength[:, None])
        return Doses(retain, *threshold_and_scale(retain[..., None], self._training.dtype))

    def source(self, seeds: Seeds) -> MaskSource:
        device = self._training.device
        doses = Doses(*(table.to(device) for table in self._doses(0)))
        return MaskSource(doses, self._bits.counters(seeds.distinct, device), seeds.rows)

    def fill(self, source: MaskSource, step: int) -> None:
        """The host's part, once a window."""
        for values, table in zip(self._doses(step), source.doses, strict=True):
            upload(values, table)

    def at(self, source: MaskSource, clock: Tensor, for_compiler: bool = False) -> Feed:
        feed: Feed = {}
        if not self.calls:
            return feed
        now = clock % WINDOW
        doses = (table.index_select(0, now)[0] for table in source.doses)
        for call, bits, retain, threshold, scale in zip(
            self.calls, self._bits.at(source.counters, clock), *doses, strict=True
        ):
            mask = scaled_mask(per_run(bits, source.seed_rows), threshold, scale, for_compiler)
            feed.setdefault(call.site, []).append((arranged(mask, call.shape, call.channels_last), retain))
        return feed

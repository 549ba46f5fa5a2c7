"""θ(t) as a tensor, and each step's dropout masks, drawn outside the model."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from cdrop_cli.dropout.layer import arranged, scaled_mask, threshold_and_scale
from cdrop_cli.engine.randomness import Bits, Seeds
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.engine.survey import Call
from cdrop_cli.schedules import retain_at


class Masks:
    def __init__(self, members: Sequence[Member], calls: Sequence[Call], seeds: Seeds, training: Training) -> None:
        dropping = [member for member in members if member.strength.any()]
        # A site that drops nothing in any run of the pack costs nothing.
        self.calls = [call for call in calls if any(member.targets[call.site] < 1 for member in dropping)]
        self._seeds, self._dtype = seeds, training.dtype
        device = training.device

        tables = {id(member.strength): member.strength for member in members}
        self._strengths = torch.from_numpy(np.stack(list(tables.values()), axis=1)).to(device)
        self._columns = torch.tensor([list(tables).index(id(member.strength)) for member in members], device=device)
        targets = [[member.targets[call.site] for member in members] for call in self.calls]
        self._targets = torch.tensor(targets, dtype=torch.float32, device=device)

        names = [call.site for call in self.calls]
        counts = {
            f"mask {call.site} {names[:index].count(call.site)}": prod(call.shape)
            for index, call in enumerate(self.calls)
        }
        self._bits = Bits(seeds.distinct, counts, device)

    def at(self, clock: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each call: its scaled masks, runs × shape, and its θ, one per run."""
        if not self.calls:
            return []
        strength = self._strengths.index_select(0, clock).index_select(1, self._columns)
        retain = retain_at(self._targets, strength)
        thresholds, scales = threshold_and_scale(retain[..., None], self._dtype)
        masks = map(scaled_mask, map(self._seeds.per_run, self._bits.at(clock)), thresholds, scales)
        return [
            (arranged(mask, call.shape, call.channels_last), theta)
            for call, mask, theta in zip(self.calls, masks, retain, strict=True)
        ]

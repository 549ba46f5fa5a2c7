"""θ(t) as a table, and each step's dropout masks, drawn outside the model."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cdrop_cli.dropout.layer import arranged, scaled_mask, threshold_and_scale
from cdrop_cli.dropout.schedules import retain_at
from cdrop_cli.engine.deferred import Deferred
from cdrop_cli.engine.randomness import Bits, Seeds, at_step, per_run
from cdrop_cli.engine.spec import WINDOW, Member, Training, upload
from cdrop_cli.engine.survey import Call


class Drawn(NamedTuple):
    mask: Tensor
    """Scaled by 1/θ."""
    retain: Tensor


Feed = dict[str, list[Drawn | Deferred]]
"""For each site, the mask of each of its calls, or none if it drops nothing. Every tensor's first axis is the runs."""


class Doses(NamedTuple):
    """Steps × calls × runs."""

    retain: Tensor
    threshold: Tensor
    scale: Tensor


class MaskSource(NamedTuple):
    """What a lane's masks are made from."""

    doses: Doses
    counters: Tensor
    first_counters: Tensor | None
    """Seeds × deferred calls."""
    seed_rows: Tensor | None


class Masks:
    def __init__(self, members: Sequence[Member], calls: Sequence[Call], training: Training) -> None:
        self._members, self._training = members, training
        dropping = [member for member in members if member.strength.any()]
        # A site that drops nothing in any run of the lane costs nothing.
        self.calls = [call for call in calls if any(member.targets.get(call.site, 1) < 1 for member in dropping)]
        targets = [[member.targets.get(call.site, 1) for member in members] for call in self.calls]
        self._targets = torch.tensor(targets, dtype=torch.float32).view(len(self.calls), len(members))
        names = [call.site for call in self.calls]
        purposes = [f"mask {name} {names[:index].count(name)}" for index, name in enumerate(names)]
        pairs = list(zip(purposes, self.calls, strict=True))
        self._bits = Bits({purpose: prod(call.shape) for purpose, call in pairs if not call.deferred})
        self._first_words = Bits({purpose: 1 for purpose, call in pairs if call.deferred})
        self._sites = list(dict.fromkeys(call.site for call in calls))

    def _doses(self, step: int) -> Doses:
        steps = self._training.window_of(step)
        strength = torch.from_numpy(np.stack([member.strength[steps] for member in self._members], axis=1))
        retain = retain_at(self._targets, strength[:, None])
        return Doses(retain, *threshold_and_scale(retain[..., None], self._training.dtype))

    def source(self, seeds: Seeds) -> MaskSource:
        device = self._training.device
        doses = Doses(*(table.to(device) for table in self._doses(0)))
        first = self._first_words.counters(seeds.distinct, device)
        return MaskSource(
            doses, self._bits.counters(seeds.distinct, device), first if first.numel() else None, seeds.rows
        )

    def fill(self, source: MaskSource, step: int) -> None:
        """The host's part, once a window."""
        for values, table in zip(self._doses(step), source.doses, strict=True):
            upload(values, table)

    def at(self, source: MaskSource, clock: Tensor, for_compiler: bool = False) -> Feed:
        feed: Feed = {site: [] for site in self._sites}
        if not self.calls:
            return feed
        now = clock % WINDOW
        doses = (table.index_select(0, now)[0] for table in source.doses)
        bits = iter(self._bits.at(source.counters, clock) if source.counters.numel() else ())
        if source.first_counters is not None:
            counters = iter(per_run(at_step(source.first_counters, clock), source.seed_rows).unbind(1))
        for call, retain, threshold, scale in zip(self.calls, *doses, strict=True):
            if call.deferred:
                feed[call.site].append(Deferred(next(counters), threshold, scale))
            else:
                mask = scaled_mask(per_run(next(bits), source.seed_rows), threshold, scale, for_compiler)
                feed[call.site].append(Drawn(arranged(mask, call.shape, call.channels_last), retain))
        return feed

"""How a site drops under `DropoutScheduler`: by a float when eager, and by a tensor inside a compiled graph."""

import torch
from torch import Tensor

from cdrop_cli.dropout import calls
from cdrop_cli.dropout.attention import Attention
from cdrop_cli.dropout.calls import Dropper, Settled, drop_at_random
from cdrop_cli.dropout.layer import Kind, drop, mask_shape, scaled_mask, threshold_and_scale
from cdrop_cli.dropout.sites import Site

_MOST_EXPLICIT_KEYS = 512
"""Past this, attention keeps torch's fused kernel, at the price of a break in the graph."""


class Dial:
    """The current strength. A graph that read the float would be compiled again at every step."""

    def __init__(self) -> None:
        self.strength = 0.0
        self.was_read = False
        """Since it was last turned, by an uncompiled pass in training mode."""
        # Not a buffer: model.half() would round it, and weight averaging pairs buffers by their position.
        self.tensor = torch.zeros((), dtype=torch.float32)

    def turn(self, strength: float, device: torch.device) -> None:
        self.strength, self.was_read = strength, False
        self.tensor = self.tensor.to(device).fill_(strength)


# Bookkeeping runs while a graph is traced, and is no part of it.
torch.compiler.assume_constant_result(calls.place_of)
torch.compiler.assume_constant_result(calls.note_draw)
torch.compiler.assume_constant_result(calls.note_trace)


class Ramp(Dropper):
    """Without a dial, the site keeps its fixed rate. Without a `target`, it ramps to the rate that it asks for."""

    def __init__(self, site: Site, kind: Kind | None, dial: Dial | None = None, target: float | None = None) -> None:
        super().__init__(site)
        self.kind, self.dial, self.target = kind, dial, target

    def _full(self, rate: float) -> float:
        return rate if self.target is None else 1 - self.target

    def _now(self, rate: float) -> float:
        self.note(rate)
        if not self.dial:
            return rate
        self.dial.was_read = True
        return self._full(rate) * self.dial.strength

    def drop(self, x: Tensor, kind: Kind, rate: float) -> Tensor:
        if not torch.compiler.is_compiling():
            return drop_at_random(x, kind, self._now(rate))
        if not (full := self._full(rate)):
            return x
        retain = 1 - full * (self.dial.tensor.to(x.device) if self.dial else torch.ones((), device=x.device))
        # Called as an operator, it does not pass for the model's own randomness.
        bits = torch.ops.aten.randint.low(-(2**15), 2**15, mask_shape(kind, x), dtype=torch.int16, device=x.device)
        return drop(x, scaled_mask(bits, *threshold_and_scale(retain, x.dtype)), retain, kind)

    def attend(self, attention: Attention) -> Tensor:
        rate = attention.dropout_p
        if not torch.compiler.is_compiling():
            return attention.fused(Settled(self._now(rate)))
        if not (full := self._full(rate)) or not self.dial:
            return attention.fused(full, torch.ops.aten.scaled_dot_product_attention.default)
        if attention.key.shape[-2] > _MOST_EXPLICIT_KEYS:
            return _attend_uncompiled(self, attention)
        return attention.explicit(lambda weights: self.drop(weights, "element", rate))

    def recurrent_rate(self, rate: float) -> float:
        return self._now(rate)


_attend_uncompiled = torch.compiler.disable(Ramp.attend)

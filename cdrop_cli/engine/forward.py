"""Calling an ordinary module with a lane's weights and with masks from outside."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cdrop_cli.dropout.attention import Attention, is_long
from cdrop_cli.dropout.calls import Dropper, Settled, drop_at_random
from cdrop_cli.dropout.layer import Kind, drop
from cdrop_cli.dropout.sites import Site
from cdrop_cli.dropout.takeover import Takeover
from cdrop_cli.engine.deferred import Deferred, attend_in_blocks
from cdrop_cli.engine.masks import Drawn, Feed
from cdrop_cli.engine.randomness import key
from cdrop_cli.engine.spec import Member
from cdrop_cli.models.build import seeded

Tensors = dict[str, Tensor]
"""Stand-ins for a model's parameters and buffers."""


@dataclass
class _Pass:
    """The forward pass that is under way."""

    stacked: bool
    masks: dict[str, Iterator[Drawn | Deferred] | None] | None = None
    """What is left of the feed; None in evaluation."""
    host: tuple[Member, float] | None = None
    """The run and its strength, where torch's generator is seeded for it."""


class _Fed(Dropper):
    def __init__(self, now: _Pass, site: Site, kind: Kind | None) -> None:
        super().__init__(site)
        self._now = now

    def _next(self, rate: float) -> Drawn | Deferred | float:
        """This call's mask, or else the rate at which torch must draw one."""
        if self._now.masks is None:
            return 0.0
        site = self.note(rate)
        masks = self._now.masks.get(site.name, iter(()))
        if masks is None:
            return 0.0
        if fed := next(masks, None):
            return fed
        if self._now.host:
            member, strength = self._now.host
            return (1 - member.targets.get(site.name, site.retain)) * strength
        if not rate:
            return 0.0
        raise RuntimeError(
            f"dropout {site.name} is called more often than at first; "
            "a model with activation checkpointing or a varying path cannot be swept"
        )

    def drop(self, x: Tensor, kind: Kind, rate: float) -> Tensor:
        fed = self._next(rate)
        if isinstance(fed, Drawn):
            return drop(x, fed.mask, fed.retain, kind)
        return fed.drop(x) if isinstance(fed, Deferred) else drop_at_random(x, kind, fed)

    def attend(self, attention: Attention) -> Tensor:
        fed = self._next(attention.dropout_p)
        if isinstance(fed, Drawn):
            return attention.explicit(fed.mask.mul)
        if isinstance(fed, Deferred):
            return attend_in_blocks(attention, fed)
        if not self._now.stacked:
            return attention.fused(Settled(fed))
        # Under vmap, torch's fused kernels take one run at a time.
        return attend_in_blocks(attention, None) if is_long(attention.shape) else attention.explicit(lambda kept: kept)

    def recurrent_rate(self, rate: float) -> float:
        fed = self._next(rate)
        assert isinstance(fed, float)
        return fed


def _in_fp32(layer: nn.Module, x: Tensor) -> Tensor:
    return type(layer).forward(layer, x.float()).to(x.dtype)


class Forward:
    """A model as a function. If it is `stacked`, each of its tensors has a first axis of runs."""

    def __init__(self, model: nn.Module, device: torch.device, stacked: bool) -> None:
        self._tied = len(dict(model.named_parameters())) < len(dict(model.named_parameters(remove_duplicate=False)))
        hollow = {id(each): nn.Parameter(each.new_empty(0), each.requires_grad) for each in model.parameters()}
        self._model = copy.deepcopy(model, hollow).to(device).train()
        self._stacked = stacked
        self._buffers = [name for name, _ in model.named_buffers()]
        self._now = _Pass(stacked)
        Takeover(self._model, partial(_Fed, self._now), every_call=True).attach()
        for module in self._model.modules():
            if stacked and isinstance(module, nn.modules.batchnorm._BatchNorm):  # vmap's takes nothing else
                module.forward = partial(_in_fp32, module)  # type: ignore[method-assign]

    def _dropping(self, feed: Feed, tensors: Tensors, inputs: Tensor, parts: list[Tensor]) -> Tensor:
        """`parts` stand for the feed's tensors, in order: vmap is quicker over a flat list."""
        own = iter(parts)
        self._now.masks = {
            site: iter([type(fed)(*islice(own, len(fed))) for fed in calls]) if calls else None
            for site, calls in feed.items()
        }
        try:
            return self._one(tensors, inputs)
        finally:
            self._now.masks = None

    def _one(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        given = dict(tensors)
        outputs = functional_call(self._model, given, (inputs,), tie_weights=self._tied)
        for name in self._buffers:
            if given[name] is not tensors[name]:  # the model assigned to its buffer instead of updating it
                tensors[name].copy_(given[name].detach())
        return outputs

    def _set_mode(self, training: bool) -> None:
        if self._model.training != training:
            self._model.train(training)

    def training(self, tensors: Tensors, inputs: Tensor, feed: Feed) -> Tensor:
        """Outputs, runs × batch × …, for each run's own batch."""
        self._set_mode(training=True)
        parts = [part for calls in feed.values() for fed in calls for part in fed]
        if self._stacked:
            return torch.vmap(lambda *given: self._dropping(feed, *given))(tensors, inputs, parts)
        return self._dropping(feed, tensors, inputs[0], [part[0] for part in parts])[None]

    def evaluating(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        """Outputs, runs × batch × …, for one batch and without dropout."""
        self._set_mode(training=False)
        if self._stacked:
            return torch.vmap(self._one, in_dims=(0, None))(tensors, inputs)
        return self._one(tensors, inputs)[None]

    @contextmanager
    def on_host(self, member: Member, step: int) -> Iterator[None]:
        """Around a step of a model that draws from a global generator."""
        self._now.host = member, float(member.strength[step])
        with seeded(seed := key(member.seed, f"step {step}")):
            torch.manual_seed(seed)  # the devices' generators too
            yield

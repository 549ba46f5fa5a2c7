"""Calling an ordinary module with a lane's weights and with masks from outside."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cdrop_cli.dropout.layer import Kind, drop
from cdrop_cli.dropout.schedules import retain_at
from cdrop_cli.dropout.sites import find_sites
from cdrop_cli.engine.masks import Feed
from cdrop_cli.engine.randomness import key
from cdrop_cli.engine.spec import Member
from cdrop_cli.models.build import GLOBAL_GENERATOR

Tensors = dict[str, Tensor]
"""Stand-ins for a model's parameters and buffers."""


def _drop(site: str, kind: Kind, feed: Feed, x: Tensor) -> Tensor:
    if site not in feed:
        return x
    if not feed[site]:
        raise RuntimeError(
            f"dropout {site} is called more often than at first; "
            "a model with activation checkpointing or a varying path cannot be swept"
        )
    return drop(x, *feed[site].pop(0), kind)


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
        self._sites = find_sites(self._model)
        self._feed: Feed = {}
        for site in self._sites:
            if site.kind:
                site.module.forward = partial(_drop, site.name, site.kind, self._feed)
        for module in self._model.modules():
            if stacked and isinstance(module, nn.modules.batchnorm._BatchNorm):  # vmap's takes nothing else
                module.forward = partial(_in_fp32, module)  # type: ignore[method-assign]

    def _one(self, tensors: Tensors, inputs: Tensor, feed: Feed) -> Tensor:
        self._feed.update({site: list(calls) for site, calls in feed.items()})
        given = dict(tensors)
        try:
            outputs = functional_call(self._model, given, (inputs,), tie_weights=self._tied)
        finally:
            self._feed.clear()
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
        if self._stacked:
            return torch.vmap(self._one)(tensors, inputs, feed)
        own = {site: [(mask[0], retain[0]) for mask, retain in calls] for site, calls in feed.items()}
        return self._one(tensors, inputs[0], own)[None]

    def evaluating(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        """Outputs, runs × batch × …, for one batch and without dropout."""
        self._set_mode(training=False)
        if self._stacked:
            return torch.vmap(self._one, in_dims=(0, None, None))(tensors, inputs, {})
        return self._one(tensors, inputs, {})[None]

    @contextmanager
    def on_host(self, member: Member, step: int) -> Iterator[None]:
        """Around a step of a model with rates held as floats or with randomness of its own."""
        for site in self._sites:
            setattr(site.module, site.attribute, 1 - retain_at(member.targets[site.name], float(member.strength[step])))
        with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
            torch.manual_seed(key(member.seed, f"step {step}"))
            yield

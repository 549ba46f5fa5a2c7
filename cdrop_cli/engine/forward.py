"""Calling an ordinary module with a lane's weights and with masks from outside."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cdrop_cli.dropout.layer import Kind, drop
from cdrop_cli.dropout.sites import find_sites
from cdrop_cli.engine.survey import Call
from cdrop_cli.engine.weights import Lane

Feed = Sequence[tuple[Tensor, Tensor]]


class Forward:
    def __init__(self, model: nn.Module, calls: Sequence[Call]) -> None:
        self.model = model
        self._feed: Iterator[tuple[Tensor, Tensor]] = iter(())
        self._dropping = {call.site for call in calls}
        self._tied = len(dict(model.named_parameters())) < len(dict(model.named_parameters(remove_duplicate=False)))
        self._stacked = False
        self._buffers = [name for name, _ in model.named_buffers()]
        for parameter in model.parameters():  # lanes bring their own
            parameter.data = parameter.data.new_empty(0)
        for site in find_sites(model):
            if site.kind:
                site.module.forward = partial(self._drop, site.name, site.kind, site.module)
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.forward = partial(self._batch_norm, module)  # type: ignore[method-assign]

    def _drop(self, site: str, kind: Kind, layer: nn.Module, x: Tensor) -> Tensor:
        if not layer.training or site not in self._dropping:
            return x
        mask, retain = next(self._feed, (None, None))
        if mask is None or retain is None:
            raise RuntimeError(
                f"dropout {site} is called more often than at first; "
                "a model with activation checkpointing or a varying path cannot be swept"
            )
        return drop(x, mask, retain, kind)

    def _batch_norm(self, layer: nn.Module, x: Tensor) -> Tensor:
        """vmap's batch norm takes fp32 only."""
        return type(layer).forward(layer, x.float() if self._stacked else x).to(x.dtype)

    def _one(self, tensors: dict[str, Tensor], images: Tensor, feed: Feed) -> Tensor:
        self._feed = iter(feed)
        given = dict(tensors)
        logits = functional_call(self.model, given, (images,), tie_weights=self._tied)
        for name in self._buffers:
            if given[name] is not tensors[name]:  # the model assigned to its buffer instead of updating it
                tensors[name].copy_(given[name].detach())
        return logits

    def __call__(self, lane: Lane, images: Tensor, feed: Feed = ()) -> Tensor:
        """Logits, runs × batch × classes. `images` are the lane's own, or one batch for all of its runs."""
        self._stacked = isinstance(lane.runs, slice)
        if not self._stacked:
            return self._one(lane.tensors, images, feed)[None]
        return torch.vmap(self._one, in_dims=(0, 0 if images.ndim == 5 else None, 0))(lane.tensors, images, feed)

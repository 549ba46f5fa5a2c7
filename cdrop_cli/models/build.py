"""Building any registered model from a seed."""

import threading

import torch
from torch import nn

from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.base.options import Spec
from cdrop_cli.models.task import Task
from cdrop_cli.registry.discovery import Registry

GLOBAL_GENERATOR = threading.RLock()
"""Held while torch's global generator is seeded and used: a cluster's worker may train packs in several threads."""


def build(spec: Spec, task: Task, seed: int, registry: Registry) -> nn.Module:
    """The model with initial weights that depend on `seed` alone. The caller's random state is left as it was."""
    with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = registry.make("model", spec, task)
        if not isinstance(model, nn.Module):
            raise InputError(f"model {spec.name}: the factory returned a {type(model).__name__}, not an nn.Module")
        if any(map(nn.parameter.is_lazy, model.parameters())):
            try:
                model.eval()(torch.zeros(2, *task.shape))
            except Exception as error:
                raise InputError(
                    f"model {spec.name} fails on inputs of shape {task.shape}: {describe(error)}"
                ) from error
    return model.train()


def count_parameters(spec: Spec, task: Task, registry: Registry) -> int | None:
    """The model's size, found without allocating it. None if its factory needs real tensors."""
    try:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in build(spec, task, 0, registry).parameters())
    except InputError:
        return None

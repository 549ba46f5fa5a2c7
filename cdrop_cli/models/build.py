"""Building any registered model from a seed."""

import random
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.base.options import Spec
from cdrop_cli.dropout.sites import wake
from cdrop_cli.models.task import Task
from cdrop_cli.registry.discovery import Registry

GLOBAL_GENERATOR = threading.RLock()
"""Held while torch's global generator is seeded and used: a cluster's worker may train packs in several threads."""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch on the CPU, and put them back afterwards."""
    with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        python, numpy = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def build(spec: Spec, task: Task, seed: int, registry: Registry) -> nn.Module:
    """The model with initial weights that depend on `seed` alone. The caller's random state is left as it was."""
    with seeded(seed):
        model = registry.make("model", spec, task)
        if not isinstance(model, nn.Module):
            raise InputError(f"model {spec.name}: the factory returned a {type(model).__name__}, not an nn.Module")
        if any(map(nn.parameter.is_lazy, model.parameters())):
            try:
                model.eval()(torch.zeros(2, *task.shape, dtype=torch.int64 if task.vocabulary else None))
            except Exception as error:
                raise InputError(
                    f"model {spec.name} fails on inputs of shape {task.shape}: {describe(error)}"
                ) from error
    wake(model, task.retain)
    _detach_derived_weights(model)
    return model.train()


def _detach_derived_weights(model: nn.Module) -> None:
    """The older `weight_norm` keeps the weight that it last computed, and a tensor with a history cannot be copied."""
    for attributes in map(vars, model.modules()):
        derived = [name for name, value in attributes.items() if isinstance(value, torch.Tensor) and not value.is_leaf]
        attributes.update({name: attributes[name].detach() for name in derived})


def count_parameters(spec: Spec, task: Task, registry: Registry) -> int | None:
    """The model's size, found without allocating it. None if its factory needs real tensors."""
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):  # loading weights warns of each tensor
            return sum(parameter.numel() for parameter in build(spec, task, 0, registry).parameters())
    except InputError:
        return None

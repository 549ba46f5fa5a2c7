"""Telling which of a model's initial weights come from a file, so that editing the file trains new runs."""

import torch

from cdrop_cli.base.digests import digest
from cdrop_cli.base.options import Spec
from cdrop_cli.models.build import build
from cdrop_cli.models.task import Task
from cdrop_cli.registry.discovery import Registry


def loaded_digest(spec: Spec, task: Task, registry: Registry) -> str | None:
    """A digest of the weights that no seed changes. Drawn ones are left out: their last bits vary between machines."""
    if registry.find("model", spec.name).source is None and not spec.options.get("pretrained"):
        return None
    first, second = (build(spec, task, seed, registry).state_dict() for seed in (0, 1))
    fixed = [
        tensor
        for name, tensor in first.items()
        if torch.equal(tensor, second[name]) and tensor.numel() and (tensor != tensor.flatten()[0]).any()
    ]
    return digest(*(tensor.float().contiguous().numpy().data for tensor in fixed)) if fixed else None

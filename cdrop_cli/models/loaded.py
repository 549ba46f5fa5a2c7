"""Telling what a model takes from files, so that editing one of them trains new runs."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cdrop_cli.base.digests import digest
from cdrop_cli.base.options import Spec
from cdrop_cli.models.build import build
from cdrop_cli.models.task import Task
from cdrop_cli.registry.discovery import Registry

_INEXACT = {"cos", "erf", "erfinv", "exp", "linspace", "log", "logspace", "normal", "pow", "randn", "rpow", "sin"}
"""Functions that fill tables, and whose last bits vary between processors."""


class _OtherProcessor(TorchFunctionMode):
    """Shifts what the inexact functions give, so that a table computed with them does not pass for a loaded one."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.__name__.strip("_") in _INEXACT and isinstance(result, Tensor) and result.is_floating_point():
            result.detach().mul_(1 + 2**-7)
        return result


def loaded_digest(spec: Spec, task: Task, registry: Registry) -> str | None:
    """A digest of the files that a plugin reads for this model, and of the weights that no seed or processor changes.

    The weights stand in for files that are opened outside Python, as safetensors does it. None if there are neither.
    """
    if registry.find("model", spec.name).source is None and not spec.options.get("pretrained"):
        return None
    first = _digests(build(spec, task, 0, registry))
    with _OtherProcessor():
        model = build(spec, task, 1, registry)
    second = _digests(model)
    fixed = {name: value for name, value in first.items() if second.get(name) == value}
    files = registry.digests_of_reads(spec, task)
    return digest(files, fixed) if files or fixed else None


def _digests(model: nn.Module) -> dict[str, str]:
    """By name, of the tensors that are not plain zeros or ones."""
    digests = {}
    for name, tensor in _tensors(model):
        values = tensor.flatten()
        if (values == values[:1]).all():  # a constant, whose size may follow `retain` or the classes
            values = values[:1]
            if values.tolist() in ([], [0], [1]):
                continue
        # A copy as bytes, because NumPy takes neither every type nor every kind of view.
        digests[name] = digest(values.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().data)
    return digests


def _tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Not the `state_dict`, which leaves out some buffers and all plain attributes, and can hold any object."""
    for prefix, module in model.named_modules():
        held = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False), *vars(module).items()]
        for name, value in held:
            if isinstance(value, Tensor) and not value.is_meta:
                yield (
                    f"{prefix}.{name}",
                    (value.dequantize() if value.is_quantized else value).detach().cpu().to_dense(),
                )

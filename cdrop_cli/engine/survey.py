"""Learning what a model needs by running it once."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from cdrop_cli.base.errors import InputError
from cdrop_cli.dropout.layer import Kind, is_channels_last, mask_shape
from cdrop_cli.dropout.sites import Site, find_sites, float_readers
from cdrop_cli.engine.layout import has_faulty_channels_last_kernel
from cdrop_cli.models.build import GLOBAL_GENERATOR
from cdrop_cli.objectives.objective import Objective


@dataclass(frozen=True)
class Call:
    """One use of a dropout layer in a forward pass. A layer may be used several times."""

    site: str
    kind: Kind
    shape: tuple[int, ...]
    channels_last: bool


@dataclass(frozen=True)
class Survey:
    calls: tuple[Call, ...]
    parameters: int
    activations: int
    """Elements that the layers put out, per example."""
    convolutional: bool
    needs_host: bool
    """It holds a rate as a float or draws random numbers of its own, so it can be neither stacked nor captured."""
    channels_last: bool


def survey(model: nn.Module, inputs: Tensor, objective: Objective, channels_last: bool) -> Survey:
    """Run a training-mode forward pass. The model's dropout layers are left as the identity."""
    calls, outputs = [], []

    def record(site: Site, kind: Kind, x: Tensor) -> Tensor:
        shape = mask_shape(kind, x)
        calls.append(Call(site.name, kind, shape, shape == x.shape and is_channels_last(x)))
        return x

    sites = find_sites(model)
    for site in sites:
        if site.kind:
            site.module.forward = partial(record, site, site.kind)
    hooks = [
        module.register_forward_hook(lambda _, __, y: outputs.append(y.numel() if isinstance(y, Tensor) else 0))
        for module in model.modules()
        if not list(module.children())
    ]
    with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]), torch.no_grad():
        before = _random_state(inputs.device)
        logits = model.train()(inputs)
        draws = not torch.equal(before, _random_state(inputs.device))
    for hook in hooks:
        hook.remove()
    wanted = (len(inputs), *objective.output_shape)
    if not isinstance(logits, Tensor) or logits.shape != wanted:
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(f"it must return logits of shape {wanted}, not {got}")
    return Survey(
        calls=tuple(calls),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        activations=(inputs.numel() + sum(outputs)) // len(inputs),
        convolutional=any(parameter.ndim > 2 for parameter in model.parameters()),
        needs_host=draws or any(site.kind is None for site in sites) or bool(float_readers(model, sites)),
        channels_last=channels_last,
    )


def first_survey(model: nn.Module, objective: Objective) -> Survey:
    """Channels-last is much faster, but a model that flattens with `view` cannot take it."""
    if not has_faulty_channels_last_kernel(model, objective.blank_inputs(2, channels_last=False)):
        with suppress(RuntimeError):
            fast = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            return survey(fast, objective.blank_inputs(2, channels_last=True), objective, channels_last=True)
        for parameter in model.parameters():
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    return survey(model, objective.blank_inputs(2, channels_last=False), objective, channels_last=False)


def _random_state(device: torch.device) -> Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)

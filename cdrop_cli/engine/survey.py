"""Learning what a model needs by running it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cdrop_cli.base.errors import InputError
from cdrop_cli.dropout.attention import SHORT_KEYS, Attention, is_long
from cdrop_cli.dropout.calls import Dropper, Settled
from cdrop_cli.dropout.layer import Kind, is_channels_last, mask_shape
from cdrop_cli.dropout.sites import Site
from cdrop_cli.dropout.takeover import Takeover
from cdrop_cli.dropout.taps import other_generators
from cdrop_cli.models.build import seeded
from cdrop_cli.objectives.objective import Objective

_AVX2_FLOATS = 8
_CONVOLUTIONS = (torch.conv1d, torch.conv2d, torch.conv3d)
_TRANSPOSED = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)


@dataclass(frozen=True)
class Call:
    """One use of a site in a forward pass. A site may be used several times."""

    site: str
    kind: Kind
    shape: tuple[int, ...]
    channels_last: bool
    deferred: bool = False
    """Its mask covers a long sequence's attention, and is too large to hold."""


@dataclass(frozen=True)
class Survey:
    calls: tuple[Call, ...]
    parameters: int
    activations: int
    """Elements that the layers put out, per example."""
    convolutional: bool
    needs_host: bool
    """It draws from a global generator, so it can be neither stacked nor captured."""
    channels_last: bool
    sites: tuple[Site, ...] = ()
    """Those that it uses."""
    recurrent: tuple[str, ...] = ()
    """The sites inside recurrent kernels, which take a rate and no mask."""
    other_randomness: tuple[str, ...] = ()
    """What is still random at strength 0."""


@dataclass
class _Log:
    """What one pass met."""

    disturb: Callable[[str, Tensor], Tensor] = lambda site, x: x
    """Stands in for dropping."""
    calls: list[Call] = field(default_factory=list)
    recurrent: list[str] = field(default_factory=list)
    elements: int = 0


class _Recorder(Dropper):
    def __init__(self, log: _Log, site: Site, kind: Kind | None) -> None:
        super().__init__(site)
        self._log = log

    def drop(self, x: Tensor, kind: Kind, rate: float) -> Tensor:
        name, shape = self.note(rate).name, mask_shape(kind, x)
        channels_last = shape == x.shape and is_channels_last(x)
        is_attention = kind == "element" and x.ndim > 2 and shape[-1] == shape[-2] and not channels_last
        self._log.calls.append(Call(name, kind, shape, channels_last, is_attention and is_long(shape)))
        return self._log.disturb(name, x)

    def attend(self, attention: Attention) -> Tensor:
        name, shape = self.note(attention.dropout_p).name, attention.shape
        self._log.calls.append(Call(name, "element", shape, False, is_long(shape)))
        self._log.elements += 2 * prod(shape[:-1]) * min(shape[-1], SHORT_KEYS)
        return self._log.disturb(name, attention.fused(Settled(0)))

    def recurrent_rate(self, rate: float) -> float:
        self._log.recurrent.append(self.note(rate).name)
        return 0.0


class _Convolutions(TorchFunctionMode):
    sliding = False
    """One that cuts an image into patches is a dense layer, and does not count."""
    faulty = False
    """On AVX2, torch 2.14's channels-last weight gradient of a strided 1×1 one on few channels writes out of bounds."""

    def _note(self, input: Tensor, weight: Tensor, bias: object = None, stride: Any = 1, *_: Any, **__: Any) -> None:
        window = np.array(weight.shape[2:])
        self.sliding |= bool((window != stride).any() or window.max() == 1)
        self.faulty |= bool(weight.shape[2:] == (1, 1) and weight.shape[1] < _AVX2_FLOATS and np.max(stride) > 1)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func in _CONVOLUTIONS:
            self._note(*args, **kwargs or {})
        self.sliding |= func in _TRANSPOSED
        return func(*args, **kwargs or {})


@contextmanager
def _recording(model: nn.Module, log: _Log) -> Iterator[Takeover]:
    """The model in training mode at strength 0. It is seeded, so that a random path is always the same one."""
    takeover = Takeover(model.train(), partial(_Recorder, log)).attach()
    try:
        with seeded(0):
            yield takeover
    finally:
        takeover.release()


def _random_state(device: torch.device) -> object:
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return torch.cat(states).numpy().tobytes(), other_generators()


def survey(model: nn.Module, inputs: Tensor, objective: Objective, channels_last: bool) -> Survey:
    """Run a training-mode forward pass at strength 0."""
    log = _Log(elements=inputs.numel())

    def count(module: nn.Module, given: object, output: object) -> None:
        log.elements += output.numel() if isinstance(output, Tensor) else 0

    hooks = [module.register_forward_hook(count) for module in model.modules() if not list(module.children())]
    try:
        with _recording(model, log) as takeover, torch.no_grad():
            before = _random_state(inputs.device)
            with _Convolutions() as convolutions:
                logits = model(inputs)
            draws = before != _random_state(inputs.device)
    finally:
        for hook in hooks:
            hook.remove()
    wanted = (len(inputs), *objective.output_shape)
    if not isinstance(logits, Tensor) or logits.shape != wanted:
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(f"it must return logits of shape {wanted}, not {got}")
    other = takeover.other_randomness or [f"{type(model).__name__} (the model draws random numbers of its own)"]
    return Survey(
        calls=tuple(log.calls),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        activations=log.elements // len(inputs),
        convolutional=convolutions.sliding,
        needs_host=draws or bool(log.recurrent),
        channels_last=channels_last,
        sites=tuple(takeover.seen),
        recurrent=tuple(dict.fromkeys(log.recurrent)),
        other_randomness=tuple(other) if draws else (),
    )


def first_survey(model: nn.Module, objective: Objective) -> Survey:
    """Channels-last is much faster, but a model that flattens with `view` cannot take it.

    The layout is the same on every machine, because it decides which bit of a mask meets which unit.
    """
    with _Convolutions() as convolutions:
        plain = survey(model, objective.blank_inputs(2, channels_last=False), objective, channels_last=False)
    if convolutions.faulty:
        return plain
    with suppress(RuntimeError):
        fast = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return survey(fast, objective.blank_inputs(2, channels_last=True), objective, channels_last=True)
    for parameter in model.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    return plain


def reaches_output(model: nn.Module, objective: Objective, found: Survey, sites: Collection[str]) -> bool:
    """Whether what these sites do matters to the model's output."""
    if set(sites) & set(found.recurrent):
        return True
    inputs, lever = objective.blank_inputs(2, found.channels_last), torch.ones((), requires_grad=True)

    def output(log: _Log) -> Tensor:
        with _recording(model, log):
            return model(inputs.clone())

    with torch.no_grad():
        undisturbed = output(_Log())
    disturbed = output(_Log(lambda site, x: x + lever * torch.rand_like(x) if site in sites else x))
    if not torch.allclose(disturbed, undisturbed, equal_nan=True):
        return True
    # Behind a layer that starts at zero, only the way back shows the connection.
    return disturbed.requires_grad and torch.autograd.grad(disturbed.sum(), lever, allow_unused=True)[0] is not None

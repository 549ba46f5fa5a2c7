"""The networks of both studies: convolution blocks, if any, then dense layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from torch import nn

from cdrop_cli.base.errors import InputError
from cdrop_cli.dropout.layer import Dropout
from cdrop_cli.models.gpt import gpt
from cdrop_cli.models.init import Init, initialize
from cdrop_cli.models.layers import ACTIVATIONS, Activation, FlattenPixels
from cdrop_cli.models.task import Task
from cdrop_cli.models.transformer import vit
from cdrop_cli.models.zoo import timm
from cdrop_cli.registry.hooks import Factory

MAX_DEPTH = 100
BatchNorm = Literal["none", "before", "after"]
SizeRule = Literal["n", "n-theta"]
Width = Annotated[int, Field(ge=1, le=1_000_000)]
Widths = Annotated[
    tuple[Width, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, int) else value),
    Field(min_length=1, max_length=MAX_DEPTH),
]


@dataclass(frozen=True)
class _Plan:
    maps: Sequence[int] = ()
    dense: Sequence[int] = ()
    padding: int = 2
    window: int = 2


def _network(
    task: Task, plan: _Plan, activation: Activation, init: Init, batch_norm: BatchNorm, size_rule: SizeRule
) -> nn.Sequential:
    retain = {"input": 0.9 if plan.maps else 0.8, "conv": 0.75, "fc": 0.5, **task.retain}

    def sized(units: int, group: str) -> int:
        return int(units / retain[group] + 0.5) if size_rule == "n-theta" else units

    def nonlinearity(norm: Callable[..., nn.Module], units: int) -> list[nn.Module]:
        layers = [ACTIVATIONS[activation]()]
        if batch_norm != "none":
            layers.insert(int(batch_norm == "after"), norm(units, momentum=0.01))
        return layers

    channels, height, width = task.image_shape()
    layers: list[nn.Module] = [Dropout("input", retain["input"])]
    for maps in (sized(maps, "conv") for maps in plan.maps):
        height, width = ((side + 2 * plan.padding - 4) // 2 for side in (height, width))
        if min(height, width) < 1:
            raise InputError(f"{task.shape[1]}×{task.shape[2]} inputs are too small for {len(plan.maps)} convolutions")
        rest = nonlinearity(nn.BatchNorm2d, maps)
        # Every activation rises, so pooling ahead of it gives the same values from a quarter of the work.
        # Batch norm has to see the whole map.
        rest.insert(0 if batch_norm == "none" else len(rest), nn.MaxPool2d(plan.window, 2, ceil_mode=plan.window == 3))
        layers += [nn.Conv2d(channels, maps, 5, padding=plan.padding), *rest, Dropout("conv", retain["conv"])]
        channels = maps
    layers.append(FlattenPixels())
    inputs = channels * height * width
    for units in (sized(units, "fc") for units in plan.dense):
        layers += [nn.Linear(inputs, units), *nonlinearity(nn.BatchNorm1d, units), Dropout("fc", retain["fc"])]
        inputs = units
    model = nn.Sequential(*layers, nn.Linear(inputs, task.classes))
    initialize(model, init)
    return model


def mlp(
    task: Task,
    depth: Annotated[int, Field(ge=0, le=MAX_DEPTH)] = 2,
    width: Width = 2000,
    activation: Activation = "relu",
    init: Init = "he-normal",
    batch_norm: BatchNorm = "none",
    size_rule: SizeRule = "n",
) -> nn.Module:
    """`depth` hidden dense layers of `width` units."""
    return _network(task, _Plan(dense=[width] * depth), activation, init, batch_norm, size_rule)


def small_cnn(
    task: Task,
    maps: Widths = (10, 10),
    activation: Activation = "relu",
    init: Init = "he-normal",
    batch_norm: BatchNorm = "none",
    size_rule: SizeRule = "n",
) -> nn.Module:
    """Unpadded 5×5 convolutions with 2×2 pooling, then the output layer."""
    return _network(task, _Plan(maps=maps, padding=0), activation, init, batch_norm, size_rule)


def _fixed(plan: _Plan) -> Factory:
    def factory(
        task: Task,
        activation: Activation = "relu",
        init: Init = "he-normal",
        batch_norm: BatchNorm = "none",
        size_rule: SizeRule = "n",
    ) -> nn.Module:
        return _network(task, plan, activation, init, batch_norm, size_rule)

    maps, dense = (", ".join(map(str, sizes)) for sizes in (plan.maps, plan.dense))
    factory.__doc__ = f"5×5 convolutions of {maps} maps with {plan.window}×{plan.window} pooling; dense {dense}."
    return factory


MODELS: dict[str, Factory] = {
    "mlp": mlp,
    "cnn1": _fixed(_Plan(maps=(32, 48), dense=(2048, 1024))),
    "cnn2": _fixed(_Plan(maps=(96, 128, 256), dense=(2048, 2048), window=3)),
    "small-cnn": small_cnn,
    "vit": vit,
    "gpt": gpt,
    "timm": timm,
}

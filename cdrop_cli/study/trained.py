"""Using a trained run."""

import copy
import logging
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor, nn

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.features import Backbone
from cdrop_cli.data.tables.encoding import Encoding
from cdrop_cli.dropout.silence import silence
from cdrop_cli.models.build import build, seeded
from cdrop_cli.models.task import Task
from cdrop_cli.objectives.levels import Levels
from cdrop_cli.objectives.tables import OneHot
from cdrop_cli.registry.discovery import load_registry
from cdrop_cli.store.folder import WEIGHTS, RunFolder
from cdrop_cli.store.records import Record
from cdrop_cli.study.kept import open_run

PathLike = str | os.PathLike[str]
log = logging.getLogger(__name__)


class Normalize(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Stretch(nn.Module):
    """Brightens dim images as training did, down to its rounding to 8 bits."""

    def __init__(self, levels: Levels) -> None:
        super().__init__()
        self.black, self.span = levels.black / levels.unit, (levels.white - levels.black) / levels.unit

    def forward(self, images: Tensor) -> Tensor:
        return (((images - self.black) / self.span).clamp(0, 1) * 255).round() / 255


class TargetUnits(nn.Module):
    """From the standardized target that a regression learns, back to the target's units."""

    def __init__(self, mean: float, spread: float) -> None:
        super().__init__()
        self.mean, self.spread = mean, spread

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.spread + self.mean


def encode(encoding: Encoding, table: Any) -> Tensor:
    """The rows of a file or of a pandas data frame, as the model of a table's run takes them."""
    from cdrop_cli.data.tables.reading import Sheet, read_sheet

    is_file = isinstance(table, str | os.PathLike)
    sheet = read_sheet(Path(table).expanduser(), encoding.names) if is_file else Sheet(table, "the data frame")
    return torch.from_numpy(encoding.apply(sheet.cells, len(sheet)))


def _may_drop_in_eval_mode(model: nn.Module, task: Task) -> bool:
    """`F.dropout(x, 0.5)` does, and so does a layer that is built in `forward`."""
    trial = copy.deepcopy(model).eval()  # a pass may change its buffers
    with seeded(0), torch.no_grad():
        before = torch.get_rng_state()
        try:
            trial(torch.zeros(2, *task.shape, dtype=torch.int64 if task.vocabulary else None))
        except Exception:  # a plugin's objective may give it inputs of another kind
            return True
        return not torch.equal(before, torch.get_rng_state())


def loading(folder: Path) -> str:
    """The code that gives a model a run's weights."""
    return f"model.load_state_dict(safetensors.torch.load_file({str(folder / WEIGHTS)!r}))"


def open_buildable(run: str, runs: Path | None) -> tuple[RunFolder, Record]:
    """A run whose model cdrop can build."""
    folder, record = open_run(run, runs)
    if record.maker == "function":
        folder.weights(record)  # their absence is the first thing to say
        raise InputError(
            f"only your function can build this run's model; give it the weights with {loading(folder.path)}"
        )
    return folder, record


def layers_of(folder: RunFolder, record: Record, plugins: Iterable[PathLike]) -> list[nn.Module]:
    """From the inputs of training, with 8-bit images over 255, to logits or to a regression's target."""
    weights, registry = folder.weights(record), load_registry(map(Path, plugins))
    if registry.find("model", record.model.name).source != record.model_source:
        log.warning("The code of model %s has changed since this run was trained.", record.model.name)
    data = record.data
    outputs = data.output_shape[-1] if data.output_shape else len(data.classes)
    task = Task(data.input_shape, outputs, record.task_retain, data.vocabulary)
    model = build(record.model, task, 0, registry)
    try:
        model.load_state_dict(load(weights))
    except RuntimeError:
        raise InputError(f"the weights in {folder.path} do not fit model {record.model.name} as it is now") from None
    if _may_drop_in_eval_mode(model, task):
        silence(model)
    layers = [model]
    if data.moments and not data.encoding and (data.takes_vectors or any(data.image_shape)):
        layers.insert(0, Normalize(*data.moments))
    if features := record.settings["dataset"]["features"]:
        layers.insert(0, Backbone(features))
    if data.takes_vectors:
        layers.insert(0, nn.Unflatten(1, data.input_shape))
    if data.encoding:
        layers.insert(0, OneHot(data.encoding.plain, data.encoding.sizes))
    if data.target:
        layers.append(TargetUnits(*data.target))
    return layers


def load_model(run: PathLike, plugins: Iterable[PathLike] = (), *, runs: PathLike | None = None) -> nn.Module:
    """A run's model in eval mode. It gives logits, which `.classes` names, or a regression's target, N×1.

    It takes N×C×H×W images between 0 and 1, N×D vectors, N×T tokens, or what `.encode` makes of a table.

    Args:
        run: a run's folder, or a recipe's name or file for the model that it kept last.
        plugins: the plugin files that the model needs.
        runs: where a recipe's runs are stored, if not in `runs`.
    """
    folder, record = open_buildable(os.fspath(run), None if runs is None else Path(runs))
    layers = layers_of(folder, record, plugins)
    if record.data.levels.stretched:
        layers.insert(0, Stretch(record.data.levels))
    model = nn.Sequential(*layers) if len(layers) > 1 else layers[0]
    model.classes = record.data.classes  # type: ignore[assignment]
    if record.data.encoding:
        model.encode = partial(encode, record.data.encoding)  # type: ignore[assignment]
    return model.eval()

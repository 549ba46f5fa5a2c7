"""Using a trained run."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.features import Backbone
from cdrop_cli.data.sources.pictures.images import read_image
from cdrop_cli.models.build import build
from cdrop_cli.models.task import Task
from cdrop_cli.objectives.levels import Levels
from cdrop_cli.registry.discovery import load_registry
from cdrop_cli.store.folder import RunFolder, find_runs
from cdrop_cli.store.records import Record

PathLike = str | os.PathLike[str]
_BATCH = 32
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


def _open(run: PathLike) -> tuple[RunFolder, Record]:
    path = Path(run).expanduser()
    found = list(find_runs(path)) if path.is_dir() else []
    if len(found) != 1:
        holds = f"it holds {len(found):,} runs" if found else "it has no run.json"
        raise InputError(f"{path} is not one run's folder: {holds}. `cdrop train` prints the folder that it makes")
    return found[0], found[0].record()


def _layers(folder: RunFolder, record: Record, plugins: Iterable[PathLike]) -> list[nn.Module]:
    """From the 8-bit images of training, over 255, to logits."""
    weights, registry = folder.weights(record), load_registry(map(Path, plugins))
    if registry.find("model", record.model.name).source != record.model_source:
        log.warning("The code of model %s has changed since this run was trained.", record.model.name)
    task = Task(record.data.input_shape, len(record.data.classes), record.task_retain)
    model = build(record.model, task, 0, registry)
    try:
        model.load_state_dict(load(weights))
    except RuntimeError:
        raise InputError(f"the weights in {folder.path} do not fit model {record.model.name} as it is now") from None
    layers = [model]
    if record.data.moments:
        layers.insert(0, Normalize(*record.data.moments))
    if features := record.settings["dataset"]["features"]:
        layers.insert(0, Backbone(features))
    return layers


def load_model(run: PathLike, plugins: Iterable[PathLike] = ()) -> nn.Module:
    """A run's model in eval mode, from N×C×H×W images between 0 and 1 to logits. `.classes` names its outputs."""
    folder, record = _open(run)
    layers = _layers(folder, record, plugins)
    if record.data.levels.stretched:
        layers.insert(0, Stretch(record.data.levels))
    model = nn.Sequential(*layers) if len(layers) > 1 else layers[0]
    model.classes = record.data.classes  # type: ignore[assignment]
    return model.eval()


def predict(
    run: PathLike, images: Sequence[Path], plugins: Iterable[PathLike] = ()
) -> Iterator[list[tuple[str, float]]]:
    """For each image, every class with its probability, the likeliest first."""
    folder, record = _open(run)
    data, model = record.data, nn.Sequential(*_layers(folder, record, plugins)).eval()
    if not any(data.image_shape):
        raise InputError("`predict` reads images and tables, and this run takes neither; use cdrop_cli.load_model")
    if data.image_shape[2] not in (1, 3):
        raise InputError(f"this run takes {data.image_shape[2]} channels, so it cannot read image files")
    for start in range(0, len(images), _BATCH):
        pixels = np.stack([read_image(path, data.image_shape, data.levels) for path in images[start : start + _BATCH]])
        with torch.inference_mode():
            probabilities = model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).softmax(1).tolist()
        for row in probabilities:
            yield sorted(zip(data.classes, row, strict=True), key=lambda pair: -pair[1])

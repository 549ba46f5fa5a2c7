"""Looking at a user's data and writing a recipe that suits it."""

import json
from collections import Counter
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import checked
from cdrop_cli.data.sources.folder import find_images
from cdrop_cli.data.sources.images import open_image
from cdrop_cli.data.sources.npz import npz

_PHOTO_SIDE = 96
_LARGEST_SCRATCH_SIDE = 32
_SAMPLE = 40


@dataclass(frozen=True)
class Findings:
    kind: str
    counts: list[int]
    """Training images in each class."""
    has_test: bool
    side: int
    colour: bool


def _look_at_folder(path: Path) -> Findings:
    train, test = find_images(path)
    files = [file for images in train.values() for file in images]
    sample: list[Image.Image] = [open_image(file, _PHOTO_SIDE) for file in files[:: max(1, len(files) // _SAMPLE)]]
    colour = any(np.ptp(np.asarray(image), axis=2).max() > 8 for image in sample)
    side = int(median(min(image.size) for image in sample))
    return Findings("folder", [len(images) for images in train.values()], test is not None, side, colour)


def _look_at_npz(path: Path) -> Findings:
    train, test = checked(npz(path.parent, path))
    counts = list(Counter(train.labels.tolist()).values())
    return Findings("npz", counts, test is not None, min(train.inputs.shape[1:3]), train.inputs.shape[3] > 1)


def write_recipe(data: Path, path_in_recipe: str, name: str, features: bool | None) -> str:
    """A commented recipe. Left open, `features` is on for photos if timm is installed."""
    found = _look_at_folder(data) if data.is_dir() else _look_at_npz(data)
    total = sum(found.counts)
    training = int(total * (1 if found.has_test else 0.8) * 0.8)
    if training < 2 * len(found.counts):
        raise InputError(f"{total} images in {len(found.counts)} classes are too few to train, validate and test on")
    is_photos = found.side >= _PHOTO_SIDE
    use_features = is_photos and find_spec("timm") is not None if features is None else features
    side = max(8, min(found.side, _LARGEST_SCRATCH_SIDE))

    dataset = [f"name: {found.kind}", f"path: {json.dumps(path_in_recipe, ensure_ascii=False)}"]
    if use_features:
        dataset.append(
            "features: resnet18  # frozen and computed once; any timm model. --no-features starts from scratch"
        )
    elif is_photos:
        dataset.append('# features: resnet18  # far better on photos: pip install ".[features]", then init --features')
    if found.kind == "folder" and not use_features:
        dataset += [
            f"image_size: {side}  # every image is stretched to this square",
            f"colour: {'rgb' if found.colour else 'grey'}",
        ]
    dataset += ["test_size: 20%  # held out: nothing is chosen on it"] * (not found.has_test)
    dataset.append("val_size: 20%  # out of the training images; picks the best step and the best schedule")

    if use_features or found.side < 16:
        model, retain = "{name: mlp, depth: 1, width: 256}", "{input: 0.8, fc: 0.5}"
    else:
        model, retain = "{name: cnn1}", "{input: 0.9, conv: 0.75, fc: 0.5}"
    batch = min(64, 1 << max(1, (training // 4).bit_length() - 1))
    epochs = max(10, min(60, round(2000 * batch / training)))
    lines = [
        f"# cdrop sweep {name}",
        f"# {total:,} images in {len(found.counts)} classes of {min(found.counts):,} to {max(found.counts):,} each.",
        "dataset:",
        *(f"  {line}" for line in dataset),
        "normalize: true  # each channel, by the training images' mean and spread",
        f"model: {model}  # `cdrop list models` shows the others",
        f"retain: {retain}  # the probability of KEEPING a unit, at full strength",
        f"optimizer: {{name: adam, lr: {'1e-3' if 'mlp' in model else '3e-4'}, betas: [0.9, 0.999]}}",
        f"train: {{epochs: {epochs}, batch_size: {batch}, eval_every: 1ep}}",
        "sweep:",
        "  schedules: [none, constant, anti, curriculum]",
        f"  seeds: {10 if 'mlp' in model else 5}  # more seeds detect smaller differences",
        "  # grid: {retain.fc: [0.3, 0.5, 0.7, 0.9]}  # then `cdrop report --tuned` compares each schedule at its best",
    ]
    return "\n".join(lines) + "\n"

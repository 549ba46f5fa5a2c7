"""Looking at a user's data and writing a recipe that suits it."""

import json
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import checked_parts
from cdrop_cli.data.sources.npz import npz
from cdrop_cli.data.sources.pictures.clutter import NotExamples
from cdrop_cli.data.sources.pictures.images import open_image
from cdrop_cli.data.sources.pictures.listing import Files, Listing

_PHOTO_SIDE = 96
_LARGEST_SCRATCH_SIDE = 32
_SAMPLE = 40
_FOLDS = 5
_FEW = 5_000
"""Below this many images, a fifth of them is a test split that leaves about ±3 points or more."""


@dataclass(frozen=True)
class Findings:
    kind: str
    counts: list[int]
    """Training images in each class."""
    has_val: bool
    has_test: bool
    side: int
    colour: bool
    channels: int = 3
    exclude: list[str] = field(default_factory=list)


def _examples_in(path: Path) -> tuple[dict[str, Files], list[str]]:
    """The files of each split, and the patterns that keep masks and thumbnails out of them."""
    exclude: list[str] = []
    while True:
        try:
            return Listing(path, exclude).splits(), exclude
        except NotExamples as found:
            if found.pattern in exclude:
                raise
            exclude.append(found.pattern)


def _look_at_folder(path: Path) -> Findings:
    splits, exclude = _examples_in(path)
    files = [file for images in splits["train"].values() for file in images]
    sample = (np.asarray(open_image(file, _PHOTO_SIDE)) for file in files[:: max(1, len(files) // _SAMPLE)])
    looks = [(min(image.shape[:2]), np.ptp(image, axis=2).max() > image.max() / 32) for image in sample]
    sides, coloured = zip(*looks, strict=True)
    counts = [len(images) for images in splits["train"].values()]
    return Findings(
        "folder", counts, "val" in splits, "test" in splits, int(median(sides)), any(coloured), exclude=exclude
    )


def _look_at_npz(path: Path) -> Findings:
    parts, _ = checked_parts(npz(path.parent, path))
    _, height, width, channels = parts["training"].inputs.shape
    counts = np.bincount(parts["training"].labels).tolist()
    return Findings("npz", counts, "validation" in parts, "test" in parts, min(height, width), channels > 1, channels)


def _split_lines(found: Findings) -> list[str]:
    lines = []
    if found.exclude:
        lines.append(f"exclude: {json.dumps(found.exclude)}  # these look like masks or thumbnails of other files")
    if found.kind == "folder":
        lines.append(r"# group: 'patient\d+'  # keeps a patient or a scene on one side; `folder` if each has its own")
    if not found.has_test and sum(found.counts) < _FEW:
        lines.append(f"folds: {_FOLDS}  # tests every image once; test_size: 20% is quicker, but less sure")
    elif not found.has_test:
        lines.append("test_size: 20%  # held out: nothing is chosen on it")
    if not found.has_val:
        lines.append("val_size: 20%  # out of the training images; picks the best step and the best schedule")
    return lines


def write_recipe(data: Path, path_in_recipe: str, name: str, features: bool | None) -> str:
    """A commented recipe. Left open, `features` is on for photos if timm is installed."""
    found = _look_at_folder(data) if data.is_dir() else _look_at_npz(data)
    total = sum(found.counts)
    training = int(total * (1 if found.has_test else 0.8) * (1 if found.has_val else 0.8))
    if training < 2 * len(found.counts):
        raise InputError(f"{total} images in {len(found.counts)} classes are too few to train, validate and test on")
    is_photos = found.side >= _PHOTO_SIDE and found.channels in (1, 3)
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
    dataset += _split_lines(found)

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

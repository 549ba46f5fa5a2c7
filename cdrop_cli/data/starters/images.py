"""A recipe for images."""

import json
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Examples
from cdrop_cli.data.sources.pictures.clutter import NotExamples
from cdrop_cli.data.sources.pictures.images import open_image
from cdrop_cli.data.sources.pictures.listing import Files, Listing
from cdrop_cli.data.sources.targets import TaskKind
from cdrop_cli.data.starters import lines

_PHOTO_SIDE = 96
_LARGEST_SCRATCH_SIDE = 32
_SAMPLE = 40


@dataclass(frozen=True)
class Findings:
    kind: str
    total: int
    counts: list[int]
    """Training images in each class. Empty for a regression."""
    has_val: bool
    has_test: bool
    side: int
    colour: bool
    channels: int = 3
    exclude: list[str] = field(default_factory=list)
    task: TaskKind | None = None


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


def look_at_folder(path: Path) -> Findings:
    splits, exclude = _examples_in(path)
    files = [file for images in splits["train"].values() for file in images]
    sample = (np.asarray(open_image(file, _PHOTO_SIDE)) for file in files[:: max(1, len(files) // _SAMPLE)])
    looks = [(min(image.shape[:2]), np.ptp(image, axis=2).max() > image.max() / 32) for image in sample]
    sides, coloured = zip(*looks, strict=True)
    counts = [len(images) for images in splits["train"].values()]
    return Findings(
        "folder",
        sum(counts),
        counts,
        "val" in splits,
        "test" in splits,
        int(median(sides)),
        any(coloured),
        exclude=exclude,
    )


def look_at_arrays(parts: dict[str, Examples], has_classes: bool, task: TaskKind | None) -> Findings:
    total, height, width, channels = parts["training"].inputs.shape
    counts = np.bincount(parts["training"].labels).tolist() if has_classes else []
    splits = "validation" in parts, "test" in parts
    return Findings("npz", total, counts, *splits, min(height, width), channels > 1, channels, task=task)


def _split_lines(found: Findings) -> list[str]:
    own = [f"task: {found.task}"] if found.task else []
    if found.exclude:
        own.append(f"exclude: {json.dumps(found.exclude)}  # these look like masks or thumbnails of other files")
    if found.kind == "folder":
        own.append(r"# group: 'patient\d+'  # keeps a patient or a scene on one side; `folder` if each has its own")
    return own + lines.split_lines(found.total, found.has_val, found.has_test, "image")


def images_recipe(found: Findings, path_in_recipe: str, name: str, features: bool | None) -> str:
    training = lines.training_size(found.total, found.has_val, found.has_test)
    if training < 2 * max(2, len(found.counts)):
        classes = f" in {len(found.counts)} classes" if found.counts else ""
        raise InputError(f"{found.total} images{classes} are too few to train, validate and test on")
    is_photos = found.side >= _PHOTO_SIDE and found.channels in (1, 3)
    use_features = is_photos and find_spec("timm") is not None if features is None else features
    side = max(8, min(found.side, _LARGEST_SCRATCH_SIDE))

    dataset = [f"name: {found.kind}", f"path: {lines.quoted(path_in_recipe)}"]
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
    batch = lines.batch_size(training, 64)
    epochs = max(10, min(60, round(2000 * batch / training)))
    training_lines = [
        "normalize: true  # each channel, by the training images' mean and spread",
        *lines.model_lines(model, retain),
        f"optimizer: {{name: adam, lr: {'1e-3' if 'mlp' in model else '3e-4'}, betas: [0.9, 0.999]}}",
        f"train: {{epochs: {epochs}, batch_size: {batch}, eval_every: 1ep}}",
    ]
    summary = lines.summary_of(found.total, "image", found.counts)
    return lines.recipe_text(name, summary, dataset, training_lines, seeds=10 if "mlp" in model else 5)
